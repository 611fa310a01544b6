//! Samples one thread, and joins its samples into activities.

use super::procfs::{SmallFile, Stat};
use super::python::Python;
use super::python::interpreter::{Moment, Reading};
use super::usage::{Interval, Usage};
use super::waits::{Wait, Waits};
use gputrail_analysis::host_facts::{Activity, Fact, Stack, State};
use gputrail_model::time::MILLISECOND;
use std::path::Path;

/// What a thread was seen to do is presumed to go on until its next sample, but no longer than this.
const PRESUMED: u64 = 50 * MILLISECOND;

/// What the threads of a process share in one round of samples.
pub struct Round<'a> {
    pub now: u64,
    pub python: Option<&'a mut Python>,
    pub moment: Moment,
    pub facts: &'a mut Vec<Fact>,
}

pub struct Thread {
    /// The track of its process.
    process: u64,
    tid: u32,
    stat_file: SmallFile,
    waits: Waits,
    pub usage: Usage,
    /// As of its last sample.
    pub stat: Stat,
    activity: Option<Activity>,
    /// Whether its stack has been read since it last ran.
    has_fresh_stack: bool,
    gil_switches: u64,
}

impl Thread {
    /// `tid` is as its process has it. None if the thread has ended.
    pub fn new(directory: &Path, process: u64, tid: u32) -> Option<Self> {
        let mut stat_file = SmallFile::new(directory.join("stat"));
        Some(Self {
            process,
            tid,
            stat: stat_file.read(Stat::parse)?,
            stat_file,
            waits: Waits::new(directory),
            usage: Usage::new(directory),
            activity: None,
            has_fresh_stack: false,
            gil_switches: 0,
        })
    }

    pub fn is_starved(&self) -> bool {
        self.activity.as_ref().is_some_and(|activity| activity.state == State::Starved)
    }

    pub fn has_been_sampled(&self) -> bool {
        self.activity.is_some()
    }

    /// Records that it still does what it did, for a thread that is known not to have run.
    pub fn carry_on(&mut self, now: u64, facts: &mut Vec<Fact>) {
        if let Some(activity) = &mut self.activity {
            activity.last_seen = now;
            activity.end = now;
        }
        self.publish(facts);
    }

    fn publish(&self, facts: &mut Vec<Fact>) {
        if let Some(activity) = self.activity.clone() {
            facts.push(Fact::Activity { process: self.process, tid: self.tid, activity });
        }
    }

    /// False once the thread has ended. Only one that `is_leading` is checked for having been woken and
    /// given no CPU, which takes a second file.
    pub fn sample(&mut self, round: &mut Round, is_leading: bool) -> bool {
        let interpreter = round.python.as_ref().and_then(|python| python.interpreter.as_ref());
        let lacks_stack =
            !self.has_fresh_stack && interpreter.is_some_and(|python| python.has_thread(self.tid));
        let schedule = self.usage.read_schedule();
        let is_still =
            self.usage.is_unchanged(schedule) && !self.stat.is_runnable() && !lacks_stack;
        if is_still && !is_leading {
            self.carry_on(round.now, round.facts);
            return true;
        }
        let Some(stat) = self.stat_file.read(Stat::parse).filter(|stat| !stat.has_ended()) else {
            return false;
        };
        if is_still && stat.state == self.stat.state {
            self.carry_on(round.now, round.facts);
            return true;
        }
        let length = self.activity.as_ref().map_or(0, |last| round.now - last.last_seen);
        let interval = self.usage.advance(schedule, [&self.stat, &stat], length);
        self.stat = stat;
        // The wait is read first, since it is the sooner gone.
        let wait = (!self.stat.is_runnable() && !self.stat.is_stopped()).then(|| self.waits.read());
        let (stack, polls) = self.read_stack(round);
        let state = self.state(round, wait, &interval, &stack, polls);
        self.record(round, &interval, state, stack);
        self.gil_switches = round.moment.switches;
        true
    }

    fn read_stack(&mut self, round: &mut Round) -> (Stack, bool) {
        self.has_fresh_stack = false;
        let Some(Python { interpreter: Some(interpreter), torn, .. }) = round.python.as_deref_mut()
        else {
            return Default::default();
        };
        match interpreter.stack(self.tid) {
            Reading::Stack { stack, polls } => {
                *torn = 0;
                self.has_fresh_stack = true;
                return (stack, polls);
            }
            Reading::Torn => *torn += 1,
            Reading::NotPython => {}
        }
        Default::default()
    }

    fn state(
        &mut self,
        round: &Round,
        wait: Option<Wait>,
        interval: &Interval,
        stack: &Stack,
        polls: bool,
    ) -> State {
        let Moment { holder, is_locked, collector, .. } = round.moment;
        let rival = holder.filter(|&holder| holder != self.tid);
        let interpreter = round.python.as_ref().and_then(|python| python.interpreter.as_ref());
        let is_gil = |address| interpreter.is_some_and(|python| python.gil().contains(&address));
        // A thread that waits for the GIL wakes every 5 ms to ask for it again.
        let asked_for_gil = self
            .activity
            .as_ref()
            .is_some_and(|last| matches!(last.state, State::Gil(_)) && last.stack == *stack);
        match (wait, rival) {
            _ if self.stat.is_stopped() => State::Stopped,
            _ if collector == Some(self.tid) => State::Collecting,
            (Some(Wait::Futex(address)), Some(holder)) if is_gil(address) => State::Gil(holder),
            (Some(Wait::Futex(address)), None) if is_gil(address) => State::Running,
            (Some(Wait::Futex(_)), _) => State::Lock,
            (Some(Wait::Other(state)), _) => state,
            (_, Some(holder)) if is_locked && asked_for_gil => State::Gil(holder),
            _ if polls => State::Polling,
            _ if interval.was_starved || !interval.has_run => State::Starved,
            _ => self.usage.work_in_kernel().unwrap_or(State::Running),
        }
    }

    fn record(&mut self, round: &mut Round, interval: &Interval, state: State, stack: Stack) {
        let now = round.now;
        if interval.was_starved {
            self.mark_starved_until(now, (state == State::Starved).then_some(&stack), round.facts);
        }
        let is_unbroken = match state {
            State::Gil(_) => round.moment.switches == self.gil_switches,
            State::Starved | State::Stopped => true,
            _ => state.is_busy() || !interval.has_run,
        };
        match &mut self.activity {
            Some(last) if is_unbroken && last.state == state && last.stack == stack => {
                return self.carry_on(now, round.facts);
            }
            Some(last) => last.end = now.min(last.last_seen + PRESUMED),
            None => {}
        }
        self.publish(round.facts);
        self.activity = Some(Activity { start: now, last_seen: now, end: now, state, stack });
        self.publish(round.facts);
    }

    /// This is known only afterwards. A cgroup's limit may have held the sampler up as well.
    /// `waiting_in` is the thread's stack, if it is still starved.
    fn mark_starved_until(&mut self, now: u64, waiting_in: Option<&Stack>, facts: &mut Vec<Fact>) {
        let Some(last) = &mut self.activity else { return };
        match last.state {
            // These say more, however little of the CPU they get.
            State::Collecting | State::Gil(_) | State::Stopped | State::Polling => return,
            State::Starved => {}
            _ => {
                last.start = last.last_seen;
                last.state = State::Starved;
                if let Some(stack) = waiting_in {
                    last.stack = stack.clone();
                }
            }
        }
        self.carry_on(now, facts);
    }
}
