//! One program under one tool: started, run, and its trace checked.

use crate::load::Program;
use crate::predecessor::Predecessor;
use crate::process::Process;
use crate::support::daemon::{Daemon, Session, everything};
use crate::support::host::{INJECTION_VARIABLES, Vendor, compile_library};
use crate::support::trace::Trace;
use crate::support::{gputrail, text, wait_until};
use crate::tool::Tool;
use serde_json::Value;
use std::time::Duration;

/// A flush every second. The predecessor writes kernels only then, and is given all the time that it
/// needs. With `write_into_file` the daemon would ignore `flush_period_ms`. A buffer that discards
/// would stop at its end, however much of it had been read.
const SESSION: &str = "buffers { size_kb: 524288 fill_policy: RING_BUFFER } write_into_file: true \
    file_write_period_ms: 1000 write_flush_mode: WRITE_FLUSH_ENABLED flush_timeout_ms: 30000 \
    data_source_stop_timeout_ms: 30000";
/// The daemon takes nothing from us while it writes, and writes about a million packets a second.
const SESSION_WRITTEN_AT_END: &str = "buffers { size_kb: 2000000 } write_into_file: true \
    file_write_period_ms: 600000 flush_timeout_ms: 30000 data_source_stop_timeout_ms: 30000";
/// Lets one more flush pass: the predecessor would lose a buffer that CUPTI completes late at stop.
const LINGER: Duration = Duration::from_millis(1100);
/// Its sources start on a thread of its own, just after the daemon is told that they have.
const PREDECESSOR_START: Duration = Duration::from_millis(50);

const WORK: [&str; 3] = ["kernels", "copies", "memsets"];
const COUNTS: &str = "select (select count(*) from work), (select count(*) from call),
    (select count(*) from tx), (select ifnull(sum(count), 0) from loss)";

pub struct Subject {
    tool: Tool,
    hidden_calls: u64,
    leaves_out_calls: bool,
    pub process: Process,
    /// The program's first line.
    pub opened: Value,
    session: Option<Session>,
    _daemon: Option<Daemon>,
}

/// One run's figures.
pub struct Run {
    /// The program's second line.
    printed: Value,
    /// Of the whole process, less what its launching threads spent on keeping the pace.
    cpu_ns: f64,
    pub peak_mib: f64,
    pub kept: Option<Kept>,
}

/// What a trace holds.
#[derive(Clone, Copy)]
pub struct Kept {
    pub is_complete: bool,
    pub events: u64,
    /// Of the events that it should hold.
    pub share: f64,
    pub bytes: u64,
}

impl Kept {
    pub fn describe(self, tool: Tool) -> String {
        match () {
            _ if self.is_complete => "complete".into(),
            _ if tool.is_predecessor() => self.percent(),
            _ => format!("**INCOMPLETE: {}**", self.percent()),
        }
    }

    /// Rounded down, so that no loss hides.
    pub fn percent(self) -> String {
        format!("kept {}%", (self.share * 1000.0).floor() / 10.0)
    }
}

impl Run {
    /// 0 for what the program does not count.
    pub fn get(&self, key: &str) -> f64 {
        self.printed[key].as_f64().unwrap_or(0.0)
    }

    /// For each launch, node or range of a `Load`.
    pub fn process_ns(&self) -> f64 {
        self.cpu_ns / (self.get("kernels") + self.get("ranges"))
    }

    /// For each piece of work or call.
    pub fn event_ns(&self) -> f64 {
        self.cpu_ns / WORK.iter().chain(&["api_calls"]).map(|key| self.get(key)).sum::<f64>()
    }
}

impl Subject {
    pub fn start(
        vendor: Vendor,
        tool: Tool,
        program: &dyn Program,
        predecessor: Option<&Predecessor>,
    ) -> Result<Self, String> {
        let host = program.host(vendor, tool);
        // The longest runs make more calls than the sdk's default budget allows.
        let host = host.env("GPUTRAIL_SDK_MEMORY", "16GiB");
        let mut daemon = match tool {
            Tool::Daemon | Tool::Predecessor => Some(Daemon::started().ok_or("traced is missing")?),
            _ => None,
        };
        let session = if program.outruns_daemon() { SESSION_WRITTEN_AT_END } else { SESSION };
        let config = format!("{session} {}", everything(vendor));
        let mut host = match tool {
            Tool::None => host.untraced(),
            Tool::Floor => INJECTION_VARIABLES
                .iter()
                .fold(host, |host, name| host.env(name, compile_library("floor.c"))),
            Tool::Dormant => host.dormant(),
            Tool::File => host,
            Tool::Daemon => host
                .dormant()
                .env("__TRACE_STARTUP", format!("{},gpu.track_event", vendor.work_source())),
            Tool::LookBack => {
                let is_set = host.command.get_envs().any(|(name, _)| name == "GPUTRAIL_LOOKBACK");
                let host = if is_set {
                    host
                } else {
                    host.env("GPUTRAIL_LOOKBACK", "30s").env("GPUTRAIL_LOOKBACK_MEMORY", "1GiB")
                };
                let directory = host.directory.path().to_owned();
                host.env("GPUTRAIL_OUTPUT", directory)
            }
            Tool::Predecessor | Tool::PredecessorDormant => {
                predecessor.ok_or("it is not built")?.inject(host)
            }
        };
        if let Some(daemon) = &daemon {
            host = daemon.serve(host).without(&["INJECTION_VERBOSE"]);
        }
        let mut session =
            daemon.as_mut().filter(|_| tool == Tool::Daemon).map(|daemon| daemon.record(&config));
        let mut process = Process::start(host);
        let opened = process.read()?;
        // A session that is there at its load has it enable kinds before it has registered buffers.
        if let (Tool::Predecessor, Some(daemon)) = (tool, &mut daemon) {
            wait_until("the predecessor connects", || daemon.query().contains("gpu.track_event"));
            session = Some(daemon.record(&config));
            std::thread::sleep(PREDECESSOR_START);
        }
        let hidden_calls = program.hidden_calls();
        let leaves_out_calls = tool == Tool::LookBack && program.has_minor_calls();
        Ok(Self { tool, hidden_calls, leaves_out_calls, process, opened, session, _daemon: daemon })
    }

    /// Runs the load and waits until the tool has dealt with it.
    pub fn run(&mut self) -> Result<Run, String> {
        let before = self.process.settled_cpu();
        self.process.go();
        let printed = self.process.read()?;
        if self.tool == Tool::Predecessor {
            std::thread::sleep(LINGER);
        }
        let cpu = self.process.settled_cpu() - before;
        let mut run = Run { printed, cpu_ns: 0.0, peak_mib: self.process.peak_mib(), kept: None };
        run.cpu_ns = cpu.as_nanos() as f64 - run.get("pacing_ns");
        Ok(run)
    }

    /// Stops the session or takes the snapshot. A file is whole only once the program has ended, and
    /// each trace lasts as long as `self`.
    pub fn save(&mut self) -> Result<Option<Trace>, String> {
        let (id, session) = (self.process.id(), self.session.take());
        let path = self.process.directory().join(format!("{id}.pftrace"));
        if self.tool == Tool::LookBack {
            let mut snapshot = gputrail();
            let saved = snapshot.args(["snapshot", &id.to_string(), "-o"]).arg(&path).output();
            let saved = saved.unwrap();
            if !saved.status.success() {
                let said = text(&saved.stderr);
                return Err(format!("no snapshot: {}", said.lines().next().unwrap_or_default()));
            }
        }
        let trace = session.map_or(Trace(path), Session::stop);
        Ok(self.tool.records().then_some(trace))
    }

    /// Ends the program, and compares its trace with what it said that it did.
    pub fn check(&mut self, mut run: Run) -> Result<Run, String> {
        let before = self.process.cpu();
        let Some(trace) = self.save()? else { return self.process.end().map(|()| run) };
        if self.tool == Tool::Predecessor {
            // Much of its work waits for the session's stop.
            run.cpu_ns += (self.process.cpu() - before).as_nanos() as f64;
        }
        self.process.end()?;
        let bytes = trace.0.metadata().map_err(|error| format!("no trace: {error}"))?.len();
        let work = WORK.iter().map(|key| run.get(key) as u64).sum();
        let mut made =
            [work, run.get("api_calls") as u64 - self.hidden_calls, run.get("ranges") as u64];
        // `gputrail report` is faster, but counts no ranges, and is not the judge of another tool.
        let [work, calls, ranges, lost] = if made[2] > 0 || self.tool.is_predecessor() {
            let row = trace.table(COUNTS).ok_or("the trace processor is missing")?;
            let counts: Vec<u64> = row.split('|').map(|count| count.parse().unwrap()).collect();
            counts.try_into().unwrap()
        } else {
            let [kernels, copies, memsets, calls, lost] =
                trace.reported(["kernels", "copies", "memsets", "api_calls", "lost"]);
            [kernels + copies + memsets, calls, 0, lost]
        };
        if self.leaves_out_calls {
            made[1] = made[1].min(calls);
        }
        let found = [work, calls, ranges];
        let wanted = [0, 1, 2].map(|kind| found[kind].min(made[kind]));
        // The predecessor shows some calls that we hide.
        let judged = if self.tool.is_predecessor() { wanted } else { found };
        run.kept = Some(Kept {
            is_complete: judged == made && lost == 0,
            events: found.iter().sum(),
            share: wanted.iter().sum::<u64>() as f64 / made.iter().sum::<u64>() as f64,
            bytes,
        });
        Ok(run)
    }
}
