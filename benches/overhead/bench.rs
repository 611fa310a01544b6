//! Runs tools in turn on one vendor, round after round.

use crate::load::Program;
use crate::numbers::Spread;
use crate::predecessor::Predecessor;
use crate::subject::{Run, Subject};
use crate::support::host::Vendor;
use crate::tool::Tool;
use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet};

pub struct Options {
    pub tools: Vec<Tool>,
    pub rounds: usize,
    /// The one rate that the `rate` section tries, instead of searching.
    pub rate: Option<u64>,
}

pub struct Bench<'a> {
    pub vendor: Vendor,
    pub options: &'a Options,
    predecessor: OnceCell<Result<Predecessor, String>>,
    faults: Cell<u32>,
}

impl<'a> Bench<'a> {
    pub fn new(vendor: Vendor, options: &'a Options) -> Self {
        Self { vendor, options, predecessor: OnceCell::new(), faults: Cell::new(0) }
    }

    fn predecessor(&self) -> Result<&Predecessor, String> {
        let get = || Predecessor::get(self.vendor).map_err(|why| format!("cannot be had: {why}"));
        self.predecessor.get_or_init(get).as_ref().map_err(String::clone)
    }

    pub fn faults(&self) -> u32 {
        self.faults.get()
    }

    /// What goes wrong with the predecessor is a figure.
    pub fn blame(&self, tool: Tool) {
        self.faults.set(self.faults.get() + u32::from(!tool.is_predecessor()));
    }

    /// Those of `tools` that were asked for.
    pub fn chosen(&self, tools: &[Tool]) -> Vec<Tool> {
        tools.iter().copied().filter(|tool| self.options.tools.contains(tool)).collect()
    }

    pub fn start(&self, tool: Tool, program: &dyn Program) -> Result<Subject, String> {
        let predecessor = tool.is_predecessor().then(|| self.predecessor()).transpose()?;
        Subject::start(self.vendor, tool, program, predecessor)
    }

    pub fn run(&self, tool: Tool, program: &dyn Program) -> Result<Run, String> {
        let mut subject = self.start(tool, program)?;
        let run = subject.run()?;
        subject.check(run)
    }

    /// Measures the chosen of `tools`, and their bases. One that fails is left out from then on.
    pub fn interleave<T>(
        &self,
        tools: &[Tool],
        rounds: impl Fn(Tool) -> usize,
        mut measure: impl FnMut(Tool) -> Result<T, String>,
    ) -> Rounds<T> {
        let tools: BTreeSet<_> =
            self.chosen(tools).into_iter().flat_map(|tool| [tool.base(), tool]).collect();
        let mut all: BTreeMap<_, _> = tools.into_iter().map(|tool| (tool, Ok(vec![]))).collect();
        for round in 0..rounds(Tool::Floor) {
            for (&tool, outcome) in all.iter_mut().filter(|(tool, _)| round < rounds(**tool)) {
                let Ok(runs) = outcome else { continue };
                match measure(tool) {
                    Ok(run) => runs.push(run),
                    Err(why) => {
                        assert!(!tool.is_base(), "{}: {why}", tool.label());
                        self.blame(tool);
                        *outcome = Err(why);
                    }
                }
            }
        }
        Rounds(all)
    }

    /// An incomplete trace is a fault.
    pub fn checked(&self, tool: Tool, run: Run) -> Run {
        if run.kept.is_some_and(|kept| !kept.is_complete) {
            self.blame(tool);
        }
        run
    }

    pub fn compare_fully(&self, tools: &[Tool], program: &dyn Program) -> Rounds<Run> {
        let measure = |tool| Ok(self.checked(tool, self.run(tool, program)?));
        self.interleave(tools, |_| self.options.rounds, measure)
    }

    /// The predecessor's runs are long, so it takes part in only the first third of the rounds.
    pub fn compare(&self, tools: &[Tool], program: &dyn Program) -> Rounds<Run> {
        let measure = |tool| Ok(self.checked(tool, self.run(tool, program)?));
        let share = |tool: Tool| if tool.is_predecessor() { 3 } else { 1 };
        self.interleave(tools, |tool| self.options.rounds.div_ceil(share(tool)), measure)
    }
}

/// Each tool's figures by round, or why it has none.
pub struct Rounds<T>(pub BTreeMap<Tool, Result<Vec<T>, String>>);

impl<T> Rounds<T> {
    pub fn of(&self, tool: Tool) -> &[T] {
        self.0.get(&tool).and_then(|outcome| outcome.as_deref().ok()).unwrap_or_default()
    }

    pub fn spread(&self, tool: Tool, figure: impl Fn(&T) -> f64) -> Spread {
        self.of(tool).iter().map(figure).collect()
    }

    /// Pairs each run with its base's in the same round.
    pub fn against_base(&self, tool: Tool, figure: impl Fn(&T, &T) -> f64) -> Spread {
        self.of(tool)
            .iter()
            .zip(self.of(tool.base()))
            .map(|(run, base)| figure(run, base))
            .collect()
    }

    pub fn added(&self, tool: Tool, figure: impl Fn(&T) -> f64) -> Spread {
        self.against_base(tool, |run, base| figure(run) - figure(base))
    }

    /// A base's own figure, and for any other tool what it adds.
    pub fn cell(&self, tool: Tool, figure: impl Fn(&T) -> f64) -> String {
        if tool.is_base() {
            self.spread(tool, figure).to_string()
        } else {
            format!("{:+}", self.added(tool, figure))
        }
    }
}

impl Rounds<Run> {
    /// The state of the worst trace.
    pub fn traces(&self, tool: Tool) -> String {
        let all = self.of(tool).iter().filter_map(|run| run.kept);
        let worst = all.min_by_key(|kept| (kept.is_complete, kept.share.to_bits()));
        worst.map(|kept| kept.describe(tool)).unwrap_or_default()
    }
}
