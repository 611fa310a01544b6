//! One process's loop. Its calls take real time. Its GPU work stays unfinished until the step's
//! synchronisation, where the ranks work out together when each collective ends.

use super::bursts::Bursts;
use super::cluster::Cluster;
use super::device::{Device, Struck};
use super::model::{Launch, Model};
use super::options::{Options, Ranges, Stall, StallKind};
use super::timeline::{self, Stretch};
use crate::gpu::{Gpu, Totals, c_string};
use anyhow::{Result, ensure};
use gputrail_sim_common::time;
use gputrail_sim_common::workload::{Annotation, Call, Machine, Work, WorkKind};
use serde::{Deserialize, Serialize};
use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

/// From a call to the earliest start of its work.
const LATENCY: u64 = 4000;
/// One step in this many is a prefill.
const PREFILL_ODDS: u32 = 12;
const STEPS_IN_A_REQUEST: u64 = 40;
/// A stall of many calls has this many.
const SHORT_CALLS: u32 = 300;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub pid: u32,
    pub steps: u64,
    pub idle_spells: u64,
    pub totals: Totals,
    pub stalls: Vec<serde_json::Value>,
}

struct Functions {
    launch: u32,
    graph: u32,
    copy: u32,
    memset: u32,
    synchronize: u32,
    malloc: u32,
}

impl Functions {
    fn find(gpu: Gpu, options: &Options) -> Self {
        let find = |name| gpu.function(&format!("{}{name}", options.vendor.prefix()));
        let wait = if options.shape.overlap { "EventSynchronize" } else { "StreamSynchronize" };
        Self {
            launch: find("LaunchKernel"),
            graph: find("GraphLaunch"),
            copy: find("MemcpyAsync"),
            memset: find("MemsetAsync"),
            synchronize: find(wait),
            malloc: find("Malloc"),
        }
    }

    fn that_submits(&self, launch: &Launch) -> u32 {
        match launch.nodes[0].work.kind {
            _ if launch.graph != 0 => self.graph,
            WorkKind::Kernel => self.launch,
            WorkKind::Memset => self.memset,
            _ => self.copy,
        }
    }
}

struct Host<'a> {
    options: &'a Options,
    gpu: Gpu,
    functions: Functions,
    /// None if this process drives all the GPUs.
    cluster: Option<Cluster>,
    /// One for each of `devices`.
    models: &'a [Model],
    devices: Vec<Device>,
    /// How much work has been launched in this step.
    tickets: u32,
    /// When serving ends, and with it a hang.
    end: u64,
    /// The same on every rank of a replica.
    requests: fastrand::Rng,
    is_in_request: bool,
    report: Report,
}

/// Serves with the GPUs of `ranks`.
pub fn serve(options: &Options, ranks: Range<u32>, mut cluster: Option<Cluster>) -> Result<Report> {
    let gpu = Gpu::load(options.vendor)?;
    let functions = Functions::find(gpu, options);
    let usual = options.vendor.machine();
    gpu.open(&Machine { gpus: usual.gpus.max(options.ranks), ..usual });
    let models: Vec<Model> = ranks.clone().map(|rank| Model::load(gpu, options, rank)).collect();
    let devices =
        ranks.clone().zip(&models).map(|(rank, model)| Device::new(rank, model, options.seed));
    let mut origin = time::now();
    if let Some(cluster) = &mut cluster {
        origin = cluster.exchange(&[origin])?.concat().into_iter().fold(origin, u64::max);
    }
    let seed = options.seed.wrapping_add(u64::from(options.replica_of(ranks.start).start) << 16);
    let mut host = Host {
        options,
        gpu,
        functions,
        cluster,
        models: &models,
        devices: devices.collect(),
        tickets: 0,
        end: origin + options.seconds.as_nanos() as u64,
        requests: fastrand::Rng::with_seed(seed),
        is_in_request: false,
        report: Report { pid: std::process::id(), ..Report::default() },
    };
    let is_own = |stall: &Stall| stall.rank.is_none_or(|rank| ranks.contains(&rank));
    let bursts = options.shape.bursts.then(|| Bursts::new(seed));
    let served = host.run(origin, options.stalls().filter(is_own).collect(), bursts);
    // As NCCL does, the peers of a rank that was killed wait for it.
    if served.is_err() && options.has_kill() {
        time::sleep_until(host.end);
    }
    served.map(|()| host.report)
}

impl Host<'_> {
    fn run(
        &mut self,
        origin: u64,
        mut stalls: Vec<Stall>,
        mut bursts: Option<Bursts>,
    ) -> Result<()> {
        self.launch_resident_kernels();
        let mut gpu_time = origin;
        // All ranks agree on `gpu_time`, so they stop after the same step.
        while gpu_time < self.end {
            if let Some(spell) = bursts.as_mut().and_then(Bursts::spell_before_step) {
                self.drain();
                // A step follows even the last spell, so that a stall due within it still happens.
                gpu_time = self.end.min(gpu_time + spell);
                time::sleep_until(gpu_time);
                self.report.idle_spells += 1;
            }
            let elapsed = Duration::from_nanos(gpu_time - origin);
            let stall = stalls.extract_if(.., |stall| stall.at <= elapsed).next();
            if let Some(stall @ Stall { repeats_after: Some(pause), .. }) = stall {
                stalls.push(Stall { at: elapsed + stall.length + pause, ..stall });
            }
            gpu_time = self.marked_step(stall)?;
            self.report.steps += 1;
        }
        self.drain();
        Ok(())
    }

    fn launch_resident_kernels(&mut self) {
        for resident in self.models.iter().filter_map(|model| model.resident) {
            let start = time::now() + LATENCY;
            let work =
                Work { start, duration: self.end.saturating_sub(start), due: self.end, ..resident };
            let call = Call { function: self.functions.launch, ..Call::default() };
            self.gpu.call(call, &[work], &mut self.report.totals, &mut || {});
        }
    }

    /// Waits for the step that is still running, and ends the request.
    fn drain(&mut self) {
        if self.options.shape.overlap {
            let free = self.free();
            self.in_call(self.functions.synchronize, |_| time::sleep_until(free));
        }
        self.end_request();
    }

    fn free(&self) -> u64 {
        self.devices.iter().map(|device| device.free).max().unwrap_or(0)
    }

    fn end_request(&mut self) {
        if std::mem::take(&mut self.is_in_request) {
            self.gpu.annotate(Annotation::Pop, c"");
        }
    }

    /// Runs `body` in a range, if the server marks ranges in one of these ways.
    fn in_range<T>(
        &mut self,
        ways: &[Ranges],
        name: &CStr,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let gpu = self.gpu;
        if ways.contains(&self.options.shape.ranges()) {
            gpu.in_range(name, || body(self))
        } else {
            body(self)
        }
    }

    fn in_call(&mut self, function: u32, mut body: impl FnMut(&mut Self)) {
        let gpu = self.gpu;
        let call = Call { function, ..Call::default() };
        gpu.call(call, &[], &mut Totals::default(), &mut || body(self));
        self.report.totals.api_calls += 1;
    }

    fn marked_step(&mut self, stall: Option<Stall>) -> Result<u64> {
        let number = self.report.steps;
        let has_prefills = !self.options.shape.no_prefills;
        let is_prefill = number == 0 || (has_prefills && self.requests.u32(..PREFILL_ODDS) == 0);
        let ranges = self.options.shape.ranges();
        if number.is_multiple_of(STEPS_IN_A_REQUEST) {
            self.end_request();
        }
        if ranges == Ranges::Request && !std::mem::replace(&mut self.is_in_request, true) {
            let id = fastrand::Rng::with_seed(number).u64(..);
            self.gpu.annotate(Annotation::Push, &c_string(&format!("request id={id:016x}")));
        }
        let name = match ranges {
            Ranges::Numbered => format!(
                "[Executor] _forward_step {number}: {} ctx reqs, {} gen reqs",
                u8::from(is_prefill),
                1 + number / 7 % 16
            ),
            _ => "step".to_owned(),
        };
        let ways = [Ranges::Step, Ranges::Numbered];
        self.in_range(&ways, &c_string(&name), |host| host.step(is_prefill, stall))
    }

    /// Returns the time at which the last GPU of the replica finishes the step.
    fn step(&mut self, is_prefill: bool, stall: Option<Stall>) -> Result<u64> {
        self.in_range(&[Ranges::Phases], c"prepare", |host| {
            let stalled = stall.map_or(Ok(()), |stall| host.begin_stall(stall));
            host.launch(|model| &model.upload);
            stalled
        })?;
        let ways = [Ranges::Step, Ranges::Launch, Ranges::Phases];
        if is_prefill {
            self.in_range(&ways, c"prefill", |host| host.launch(|model| &model.prefill));
        } else {
            self.in_range(&ways, c"decode", |host| host.launch(|model| &model.decode));
        }
        self.in_range(&[Ranges::Phases], c"sample", |host| host.launch(|model| &model.sample));

        let mut end = Ok(0);
        self.in_range(&[Ranges::Phases], c"wait", |host| {
            host.in_call(host.functions.synchronize, |host| end = host.synchronize());
        });
        end
    }

    fn begin_stall(&mut self, Stall { rank, length, kind, .. }: Stall) -> Result<()> {
        let start = time::now();
        let length_ns = match kind {
            StallKind::Hang | StallKind::Mismatch => self.end.saturating_sub(start),
            _ => length.as_nanos() as u64,
        };
        let is_struck = |device: &Device| rank.is_none_or(|rank| rank == device.rank);
        let is_in_call = self.options.seed % 2 == 1;
        match kind {
            StallKind::Gpu | StallKind::Graph | StallKind::Hang | StallKind::Mismatch => {
                for device in self.devices.iter_mut().filter(|device| is_struck(device)) {
                    device.due = Some((kind, length_ns));
                }
                return Ok(());
            }
            StallKind::Host if is_in_call => {
                self.in_call(self.functions.malloc, |_| std::thread::sleep(length))
            }
            StallKind::Host => std::thread::sleep(length),
            StallKind::Calls => {
                for call in 1..=u64::from(SHORT_CALLS) {
                    let end = start + length_ns / u64::from(SHORT_CALLS) * call;
                    self.in_call(self.functions.malloc, |_| time::sleep_until(end));
                }
            }
            StallKind::Stop => stop_for(length)?,
            StallKind::Kill => raise(libc::SIGKILL),
        }
        let has_call = kind == StallKind::Calls || kind == StallKind::Host && is_in_call;
        let call = has_call.then(|| format!("{}Malloc", self.options.vendor.prefix()));
        let struck = Struck { kind, start, length: length_ns };
        self.note_stall(rank.unwrap_or(self.devices[0].rank), struck, "host", call);
        Ok(())
    }

    fn note_stall(&mut self, rank: u32, struck: Struck, side: &str, call: Option<String>) {
        self.report.stalls.push(serde_json::json!({
            "rank": rank, "start_ns": struck.start, "duration_ns": struck.length,
            "kind": struck.kind.name(), "side": side, "call": call,
        }));
    }

    fn launch(&mut self, part: impl Fn(&Model) -> &[Launch]) {
        for (device, model) in self.devices.iter_mut().zip(self.models) {
            for launch in part(model) {
                let work = device.queue(&launch.nodes, launch.graph != 0, self.tickets);
                self.tickets += work.len() as u32;
                let function = self.functions.that_submits(launch);
                let call = Call { function, graph: launch.graph, ..Call::default() };
                self.gpu.call(call, &work, &mut self.report.totals, &mut || {});
                device.release(work.len(), time::now() + LATENCY);
            }
        }
    }

    fn synchronize(&mut self) -> Result<u64> {
        let last_step_ends = self.free();
        let mut stretches: Vec<Vec<Stretch>> = self.devices.iter().map(Device::stretches).collect();
        if let Some(cluster) = &mut self.cluster {
            // What comes before the first collective needs no other rank, so it ends even if one is late.
            let own = self.devices[0].times(&[]).times;
            self.gpu.finish(&own.into_iter().map(|(_, times)| times).collect::<Vec<_>>());
            let words: Vec<u64> =
                stretches[0].iter().flat_map(|stretch| stretch.to_words()).collect();
            let read =
                |words: Vec<u64>| words.as_chunks().0.iter().map(Stretch::from_words).collect();
            stretches = cluster.exchange(&words)?.into_iter().map(read).collect();
        }
        let ends = timeline::ends(&stretches)?;

        let mut times = vec![[0; 2]; std::mem::take(&mut self.tickets) as usize];
        for index in 0..self.devices.len() {
            let rank = self.devices[index].rank;
            let place = rank - self.options.replica_of(rank).start;
            let settled = self.devices[index].settle(&ends[place as usize]);
            self.report.totals.kernel_time_ns += settled.waited;
            for (ticket, span) in settled.times {
                times[ticket as usize - 1] = span;
            }
            if let Some(struck) = settled.struck {
                self.note_stall(rank, struck, "gpu", None);
            }
        }
        self.gpu.finish(&times);
        time::sleep_until(if self.options.shape.overlap { last_step_ends } else { self.free() });
        Ok(ends.iter().filter_map(|ends| ends.last().copied()).max().unwrap_or(0))
    }
}

fn raise(signal: libc::c_int) {
    // SAFETY: the call takes a plain number.
    unsafe { libc::raise(signal) };
}

/// Stops this whole process, and has a timer continue it.
fn stop_for(length: Duration) -> Result<()> {
    let length = length.max(Duration::from_millis(1));
    let time =
        libc::timespec { tv_sec: length.as_secs() as _, tv_nsec: length.subsec_nanos().into() };
    // The timer repeats, in case it has run out before the process has stopped.
    let times = libc::itimerspec { it_value: time, it_interval: time };
    // SAFETY: zeroed bytes are a valid event, and the timer is used only once it is made.
    unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGCONT;
        let mut timer = std::mem::zeroed();
        let is_set = libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::timer_settime(timer, 0, &times, std::ptr::null_mut()) == 0;
        ensure!(is_set, std::io::Error::last_os_error());
        raise(libc::SIGSTOP);
        libc::timer_delete(timer);
    }
    Ok(())
}
