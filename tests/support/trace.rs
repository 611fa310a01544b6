//! A trace, as the real trace processor and `gputrail report` read it.

use super::{gputrail, processor, succeed};
use serde_json::Value;
use std::path::PathBuf;

/// Views that every query may use.
const VIEWS: &str = "
    create perfetto view work as select * from gpu_slice;
    create perfetto view kernel as select * from gpu_slice where render_stage_category = 2;
    create perfetto view call as select * from slice where category not in ('tx', 'gputrail', 'code_object');
    create perfetto view tx as select * from slice where category = 'tx';
    create perfetto view loss as select extract_arg(arg_set_id, 'debug.kind') as kind,
        extract_arg(arg_set_id, 'debug.cause') as cause, extract_arg(arg_set_id, 'debug.count') as count
        from slice where category = 'gputrail' and name = 'Records lost';";

/// The three named stats mean lost events too, though Perfetto files them as mere information.
const COUNTS: &str = "select
    (select count(*) from kernel) as kernels,
    (select ifnull(sum(ifnull(extract_arg(arg_set_id, 'copy_count'), 1)), 0) from work
        where render_stage_category = 0 and name glob 'Memcpy*') as copies,
    (select count(*) from work where render_stage_category = 0 and name = 'Memset') as memsets,
    (select count(*) from call) as api_calls,
    (select count(*) from tx) as ranges,
    (select ifnull(sum(dur), 0) from kernel) as kernel_time_ns,
    (select ifnull(sum(count), 0) from loss) as lost,
    (select ifnull(sum(count), 0) from loss where kind = 'ranges') as lost_ranges,
    (select count(*) from flow join kernel on kernel.id = slice_in) as kernel_arrows,
    (select count(*) from flow) as arrows,
    (select count(*) from slice where name is null) as nameless,
    (select count(*) from slice where dur < 0) as unfinished,
    (select ifnull(group_concat(name), '') from stats where value > 0 and (severity in ('error', 'data_loss')
        or name in ('interned_data_tokenizer_errors', 'interned_data_skipped_incremental_state_invalid',
            'packet_skipped_seq_needs_incremental_state_invalid'))) as complaints";

#[derive(serde::Deserialize, Debug)]
pub struct Counts {
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub api_calls: u64,
    pub ranges: u64,
    pub kernel_time_ns: u64,
    pub lost: u64,
    pub lost_ranges: u64,
    pub kernel_arrows: u64,
    pub arrows: u64,
    pub nameless: u64,
    pub unfinished: u64,
    pub complaints: String,
}

pub struct Trace(pub PathBuf);

impl Trace {
    #[track_caller]
    fn query(&self, format: &[&str], sql: &str) -> Option<String> {
        let sql = format!("{VIEWS}{sql}").replace('\n', " ");
        processor::run(&[format, &["-Q", &sql, self.0.to_str().unwrap()]].concat())
    }

    /// The result with a line for each row, values joined by `|`, and `-` for null.
    pub fn table(&self, sql: &str) -> Option<String> {
        let csv = self.query(&[], sql)?;
        let row = |row: &str| {
            let cells = row.replace("\"[NULL]\"", "-");
            let unquoted = cells.split('"').enumerate().map(|(index, part)| {
                if index % 2 == 0 { part.replace(',', "|") } else { part.to_owned() }
            });
            unquoted.collect::<String>()
        };
        Some(
            csv.lines()
                .skip(1)
                .filter(|line| !line.is_empty())
                .map(row)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }

    /// Compares a query's `table` with `expected`, whose lines may be indented.
    #[track_caller]
    pub fn expect(&self, sql: &str, expected: &str) {
        let expected: Vec<_> = expected.trim().lines().map(str::trim).collect();
        if let Some(table) = self.table(sql) {
            assert!(
                table == expected.join("\n"),
                "{sql}\ngave\n{table}\ninstead of\n{}",
                expected.join("\n")
            );
        }
    }

    pub fn raw_counts(&self) -> Option<Counts> {
        let [counts] = serde_json::from_str(&self.query(&["--json"], COUNTS)?).unwrap();
        Some(counts)
    }

    /// Checks that the trace imports cleanly with every slice named, and that `report` agrees.
    #[track_caller]
    pub fn counts(&self) -> Option<Counts> {
        self.counts_agreeing_with(&self.report())
    }

    #[track_caller]
    fn counts_agreeing_with(&self, report: &Value) -> Option<Counts> {
        let counts = self.raw_counts()?;
        assert!(counts.complaints.is_empty() && counts.nameless == 0, "{counts:?}");
        let Counts { kernels, copies, memsets, api_calls, kernel_time_ns, lost, .. } = counts;
        let keys = ["kernels", "copies", "memsets", "api_calls", "kernel_time_ns", "lost"];
        assert_eq!(
            keys.map(|key| report[key].as_u64().unwrap()),
            [kernels, copies, memsets, api_calls, kernel_time_ns, lost]
        );
        Some(counts)
    }

    /// Checks for exactly this many launches, each with its call and its arrow.
    #[track_caller]
    pub fn expect_launches(&self, launches: u64) {
        let report = self.report();
        let totals = ["kernels", "api_calls", "lost"].map(|key| report[key].as_u64().unwrap());
        assert_eq!(totals, [launches, launches, 0]);
        assert_eq!(report["warnings"], serde_json::json!([]));
        if let Some(counts) = self.counts_agreeing_with(&report) {
            assert_eq!((counts.kernel_arrows, counts.unfinished), (launches, 0));
        }
    }

    /// The kernels and calls that are written or counted as lost.
    #[track_caller]
    pub fn accounted(&self) -> u64 {
        let report = self.report();
        let losses =
            report["losses"].as_array().unwrap().iter().filter(|loss| loss["kind"] != "ranges");
        let counts =
            losses.map(|loss| &loss["count"]).chain([&report["kernels"], &report["api_calls"]]);
        counts.map(|count| count.as_u64().unwrap()).sum()
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_slice(&succeed(gputrail().args(["report", "--json"]).arg(&self.0)).stdout)
            .unwrap()
    }

    #[track_caller]
    pub fn reported<const N: usize>(&self, keys: [&str; N]) -> [u64; N] {
        let report = self.report();
        keys.map(|key| report[key].as_u64().unwrap())
    }
}
