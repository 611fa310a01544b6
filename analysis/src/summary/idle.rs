//! The GPUs' idle gaps, over all ranks.

use super::process::Rank;
use super::timeline::GAPS_LISTED;
use crate::host_state::HostState;
use crate::names::Names;
use crate::report::{GapRow, IdleRow};
use crate::spans::Timed;
use std::cmp::Reverse;

pub fn totals(ranks: &[Rank]) -> Vec<IdleRow> {
    let mut rows: Vec<_> =
        HostState::ALL.map(|host_in| IdleRow { host_in, count: 0, time_ns: 0 }).into();
    for lane in ranks.iter().flat_map(|rank| &rank.lanes) {
        for (row, (count, time)) in rows.iter_mut().zip(lane.idle) {
            (row.count, row.time_ns) = (row.count + count, row.time_ns.saturating_add(time));
        }
    }
    rows.retain(|row| row.count > 0);
    rows.sort_by_key(|row| Reverse(row.time_ns));
    rows
}

pub fn longest_gaps(ranks: &[Rank], names: &Names) -> Vec<GapRow> {
    let mut gaps = Vec::new();
    for rank in ranks {
        for lane in &rank.lanes {
            gaps.extend(lane.gaps.items().iter().map(|gap| (rank.number, lane.gpu, gap)));
        }
    }
    gaps.sort_by_key(|(.., gap)| Reverse(gap.length()));
    let rows = gaps.into_iter().take(GAPS_LISTED).map(|(rank, gpu_id, gap)| GapRow {
        rank,
        gpu_id,
        start_ns: gap.span.start,
        duration_ns: gap.length(),
        host_in: gap.state,
        call: gap.main_call().map(|call| names.owned(call.name)),
    });
    rows.collect()
}
