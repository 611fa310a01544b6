//! The ledger's figures and the GPUs' health as Prometheus text. The names and labels are a public interface.

use super::ledger::{Figures, Rank, Tally, seconds};
use crate::host::health::GpuHealth;
use gputrail_analysis::report::{Reason, Side};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::fmt;

const HOST_REASONS: [Reason; 13] = [
    Reason::ApiCall,
    Reason::Gc,
    Reason::Gil,
    Reason::Running,
    Reason::Io,
    Reason::Lock,
    Reason::Sleep,
    Reason::Stopped,
    Reason::Ended,
    Reason::CpuStarved,
    Reason::PageFaults,
    Reason::Mismatch,
    Reason::Unknown,
];
const GPU_REASONS: [Reason; 4] = [Reason::Kernel, Reason::Copy, Reason::Mismatch, Reason::Unknown];

type Labels = Vec<(&'static str, String)>;

pub fn encode(figures: Figures, gpus: Vec<GpuHealth>) -> String {
    let mut registry = Registry::with_prefix("gputrail");
    registry.register_collector(Box::new(Scrape { figures, gpus }));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

struct Scrape {
    figures: Figures,
    gpus: Vec<GpuHealth>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut out = Families(encoder);
        write_watch(&mut out, &self.figures)?;
        write_ranks(&mut out, &self.figures)?;
        write_stalls(&mut out, &self.figures)?;
        write_health(&mut out, &self.gpus)
    }
}

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    fn write<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, M)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        for (labels, metric) in series {
            metric.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

fn of_rank(rank: u32) -> Labels {
    vec![("rank", rank.to_string())]
}

fn write_watch(out: &mut Families, figures: &Figures) -> fmt::Result {
    let processes = [(Labels::new(), ConstGauge::new(figures.processes))];
    out.write("processes", "Processes that are being watched.", processes)?;
    for (name, help, count) in [
        ("files_saved", "Incident files that were saved.", figures.files_saved),
        ("hook_failures", "Hooks that failed, hung or were not run.", figures.hook_failures),
        ("journal_failures", "Stalls that the journal could not take.", figures.journal_failures),
    ] {
        out.write(name, help, [(Labels::new(), ConstCounter::new(count))])?;
    }
    Ok(())
}

fn write_ranks(out: &mut Families, figures: &Figures) -> fmt::Result {
    let present = || {
        let present = figures.ranks.iter().filter(|(_, rank)| rank.gone_since.is_none());
        present.map(|(&number, rank)| (number, rank))
    };
    out.write(
        "step_seconds",
        "The lengths of steps.",
        present().map(|(number, rank)| (of_rank(number), rank.steps.clone())),
    )?;
    let is_stalled = |number| u64::from(figures.stalled.contains(&number));
    out.write(
        "stalled",
        "1 while a stall of the rank goes on.",
        present().map(|(number, _)| (of_rank(number), ConstGauge::new(is_stalled(number)))),
    )?;
    let waited = |rank: &Rank| ConstCounter::new(seconds(rank.waiting_ns));
    out.write(
        "collective_seconds",
        "Time in collectives, which includes the wait for other ranks.",
        present().map(|(number, rank)| (of_rank(number), waited(rank))),
    )?;
    out.write(
        "collective_lateness_ratio",
        "The share of the last 30 s by which the rank came to collectives later than the most punctual of its group.",
        figures.lateness.iter().map(|(&rank, &share)| (of_rank(rank), ConstGauge::new(share))),
    )?;
    let on_gpu = |rank: u32, gpu: u32| vec![("rank", rank.to_string()), ("gpu", gpu.to_string())];
    out.write(
        "gpu_busy_ratio",
        "The share of the last 30 s in which the GPU ran work of the rank.",
        figures
            .busy
            .iter()
            .map(|(&(rank, gpu), &share)| (on_gpu(rank, gpu), ConstGauge::new(share))),
    )?;
    out.write(
        "records_lost",
        "Records that were produced and not kept.",
        present().map(|(number, rank)| (of_rank(number), ConstCounter::new(rank.lost))),
    )
}

/// Prometheus sees no increase in a series that is born at 1, so a rank has every cause at 0 from the start.
fn causes(rank: &Rank) -> BTreeMap<(Side, Reason), Tally> {
    let mut causes = rank.stalls.clone();
    if rank.gone_since.is_none() {
        let host = HOST_REASONS.map(|reason| (Side::Host, reason));
        let gpu = GPU_REASONS.map(|reason| (Side::Gpu, reason));
        for cause in host.into_iter().chain(gpu) {
            causes.entry(cause).or_default();
        }
    }
    causes
}

fn write_stalls(out: &mut Families, figures: &Figures) -> fmt::Result {
    let mut tallies = Vec::new();
    for (&number, rank) in &figures.ranks {
        for ((side, reason), tally) in causes(rank) {
            let mut labels = of_rank(number);
            labels.extend([("side", side.name().into()), ("reason", reason.name().into())]);
            tallies.push((labels, tally));
        }
    }
    out.write(
        "stalls",
        "Stalls that were put down to the rank, saved or not.",
        tallies.iter().map(|(labels, tally)| (labels.clone(), ConstCounter::new(tally.count))),
    )?;
    let lengths = tallies.into_iter().map(|(labels, tally)| (labels, seconds(tally.time_ns)));
    out.write(
        "stall_seconds",
        "The time that those stalls took.",
        lengths.map(|(labels, length)| (labels, ConstCounter::new(length))),
    )
}

/// The labels are dcgm-exporter's, so that the two can be joined.
fn of_gpu(health: &GpuHealth) -> Labels {
    let mut labels = vec![("gpu", health.gpu.to_string())];
    labels.extend(health.uuid.clone().map(|uuid| ("UUID", uuid)));
    labels
}

fn of_gpu_and(health: &GpuHealth, name: &'static str, value: &str) -> Labels {
    let mut labels = of_gpu(health);
    labels.push((name, value.to_owned()));
    labels
}

fn write_health(out: &mut Families, gpus: &[GpuHealth]) -> fmt::Result {
    let mut gauge = |name, help, read: fn(&GpuHealth) -> Option<f64>| {
        let series = gpus.iter().filter_map(|gpu| Some((of_gpu(gpu), ConstGauge::new(read(gpu)?))));
        out.write(name, help, series)
    };
    gauge("gpu_clock_hertz", "The multiprocessors' clock.", |gpu| Some(gpu.clock_hertz? as f64))?;
    gauge("gpu_memory_clock_hertz", "The memory's clock.", |gpu| {
        Some(gpu.memory_clock_hertz? as f64)
    })?;
    gauge("gpu_power_watts", "The power that the GPU draws.", |gpu| gpu.power_watts)?;
    gauge("gpu_last_xid", "The number of the last Xid error.", |gpu| Some(gpu.last_xid? as f64))?;

    let mut throttles = Vec::new();
    let mut ecc_errors = Vec::new();
    for gpu in gpus {
        for (cause, is_on) in [
            ("power_cap", gpu.throttled.by_power_cap),
            ("heat", gpu.throttled.by_heat),
            ("power_brake", gpu.throttled.by_power_brake),
            ("hardware", gpu.throttled.by_hardware),
        ] {
            let labels = of_gpu_and(gpu, "cause", cause);
            throttles.extend(is_on.map(|is_on| (labels, ConstGauge::new(u64::from(is_on)))));
        }
        for (kind, count) in
            [("corrected", gpu.ecc_corrected), ("uncorrected", gpu.ecc_uncorrected)]
        {
            let labels = of_gpu_and(gpu, "kind", kind);
            ecc_errors.extend(count.map(|count| (labels, ConstCounter::new(count))));
        }
    }
    out.write("gpu_throttled", "1 while this cause holds the GPU's clocks down.", throttles)?;
    out.write("gpu_ecc_errors", "Memory errors since the driver was loaded.", ecc_errors)?;
    let xids = gpus.iter().filter_map(|gpu| Some((of_gpu(gpu), ConstCounter::new(gpu.xids?))));
    out.write("gpu_xid_errors", "Xid errors since the watch began.", xids)
}
