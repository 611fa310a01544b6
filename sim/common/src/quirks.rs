//! The vendor's release and its faults, from `GPUTRAIL_SIM`: a comma-separated list of the names
//! below, some with `=VALUE`.

use std::sync::LazyLock;

#[derive(Default)]
pub struct Quirks {
    /// `version=N`: CUPTI's API version, or the sdk's.
    pub version: Option<u32>,
    /// `fail=FUNCTION`: every call of it gives an error.
    pub fail: Option<String>,
    /// `untimed=N`: every Nth piece of work has zero times.
    pub untimed: Option<u64>,
    /// `first-id=N`: the first correlation id.
    pub first_id: Option<u64>,
    /// `cupti=PATH`: the program maps this libcupti; with an empty path, none.
    pub cupti: Option<String>,
    /// `no-nvml`: the machine has no NVML.
    pub no_nvml: bool,
    /// `hot=N`: that GPU is throttled for heat.
    pub hot: Option<u32>,
    /// `failing=N`: that GPU has an uncorrected ECC error, and on NVIDIA an Xid, at each reading.
    pub failing: Option<u32>,
    /// `held`: another profiler has subscribed to CUPTI.
    pub held: bool,
    /// `refuse-kind=N`: CUPTI does not support that activity kind.
    pub refuse_kind: Option<u32>,
    /// `drop=N`: CUPTI drops every Nth record, and counts it.
    pub drop: Option<u64>,
    /// `nested`: each runtime launch also reports the driver launch inside it.
    pub nested: bool,
    /// `queries-in-callbacks`: the driver answers queries inside CUPTI's callbacks. NVIDIA does not
    /// support that, but the predecessor depends on it.
    pub queries_in_callbacks: bool,
    /// `unknown-kind`: the first buffer ends with an extra record of no known kind.
    pub unknown_kind: bool,
    /// `off-clock`: after a clock is registered anew, the first piece of work is on the wall clock.
    pub off_clock: bool,
    /// `cut`: the first buffer's last record is cut off.
    pub cut: bool,
    /// `fatal=N`: CUPTI has a fatal error at the Nth API call.
    pub fatal: Option<u64>,
    /// `short-records`: the sdk's agents and kernel symbols end before their last fields.
    pub short_records: bool,
    /// `mixed`: the GPUs with odd numbers are an older kind, with other counters.
    pub mixed: bool,
    /// `no-privilege`: the user may not read counters.
    pub no_privilege: bool,
    /// `counters-held`: another tool has the counters.
    pub counters_held: bool,
    /// `overflow=N`: the Nth read of samples finds an overflow, and so does a thread trace.
    pub overflow: Option<u64>,
    /// `green=N`: the streams from 100 on belong to a green context with N multiprocessors.
    pub green: Option<u16>,
    /// `times-at-return`: CUPTI writes no time into a buffer until it returns it.
    pub times_at_return: bool,
    /// `no-roctx`: the sdk comes without its ROCTx library.
    pub no_roctx: bool,
    /// `late-tool=N`: at the Nth HIP call another tool comes, and the sdk restores the runtimes' tables.
    pub late_tool: Option<u64>,
    /// `dangling`: at exit the sdk warns of each started range that still has an id.
    pub dangling: bool,
}

pub static QUIRKS: LazyLock<Quirks> = LazyLock::new(|| {
    let mut quirks = Quirks::default();
    for item in
        std::env::var("GPUTRAIL_SIM").unwrap_or_default().split(',').filter(|item| !item.is_empty())
    {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let number = || Some(value.parse::<u64>().unwrap_or_else(|_| refuse(item)));
        match name {
            "version" => quirks.version = number().map(|version| version as u32),
            "fail" => quirks.fail = Some(value.to_owned()),
            "untimed" => quirks.untimed = number(),
            "first-id" => quirks.first_id = number(),
            "cupti" => quirks.cupti = Some(value.to_owned()),
            "no-nvml" => quirks.no_nvml = true,
            "hot" => quirks.hot = number().map(|gpu| gpu as u32),
            "failing" => quirks.failing = number().map(|gpu| gpu as u32),
            "held" => quirks.held = true,
            "refuse-kind" => quirks.refuse_kind = number().map(|kind| kind as u32),
            "drop" => quirks.drop = number(),
            "nested" => quirks.nested = true,
            "queries-in-callbacks" => quirks.queries_in_callbacks = true,
            "unknown-kind" => quirks.unknown_kind = true,
            "off-clock" => quirks.off_clock = true,
            "cut" => quirks.cut = true,
            "times-at-return" => quirks.times_at_return = true,
            "no-roctx" => quirks.no_roctx = true,
            "late-tool" => quirks.late_tool = number(),
            "dangling" => quirks.dangling = true,
            "fatal" => quirks.fatal = number(),
            "short-records" => quirks.short_records = true,
            "mixed" => quirks.mixed = true,
            "no-privilege" => quirks.no_privilege = true,
            "counters-held" => quirks.counters_held = true,
            "overflow" => quirks.overflow = number(),
            "green" => quirks.green = number().map(|count| count as u16),
            _ => refuse(item),
        }
    }
    quirks
});

fn refuse(item: &str) -> ! {
    eprintln!(
        "gputrail-sim: GPUTRAIL_SIM holds {item:?}, which is no quirk; docs/testing.md lists them"
    );
    std::process::exit(2)
}

pub fn fails(function: &str) -> bool {
    QUIRKS.fail.as_deref() == Some(function)
}
