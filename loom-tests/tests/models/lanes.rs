use crate::{leak, model};
use gputrail_loom_tests::sync::{Lanes, Reader, Writer};
use gputrail_protocol::settings::Tier;
use loom::thread::{self, JoinHandle};

/// Pushes two-word records, and returns those that were taken.
fn writer(lanes: &'static Lanes, spare: usize, records: &'static [u64]) -> JoinHandle<Vec<u64>> {
    thread::spawn(move || {
        let mut writer = Writer::new();
        let taken = records
            .iter()
            .copied()
            .filter(|&record| writer.push(lanes, spare, record, &[!record], &[]))
            .collect();
        writer.release();
        taken
    })
}

/// Reads while the writers run, and then checks that each one's records came whole, once and in order.
fn check(tiers: &'static [Tier], spare: usize, threads: &'static [&'static [u64]], polls: usize) {
    model(move || {
        let lanes = leak(Lanes::new(tiers));
        let writers: Vec<_> = threads.iter().map(|records| writer(lanes, spare, records)).collect();
        let mut reader = Reader::new(lanes);
        let mut read = Vec::new();
        let mut poll = || {
            reader.mark();
            reader.drain(|_, records| {
                records.read_while(|label, words| {
                    assert_eq!(words, [!label]);
                    read.push(label);
                    true
                })
            });
        };
        for _ in 0..polls {
            poll();
        }
        let taken: Vec<_> = writers.into_iter().map(|writer| writer.join().unwrap()).collect();
        poll();
        assert!(!read.is_empty() && read.len() == taken.concat().len());
        for (records, taken) in threads.iter().zip(taken) {
            assert_eq!(
                read.iter().copied().filter(|record| records.contains(record)).collect::<Vec<_>>(),
                taken
            );
        }
    });
}

#[test]
fn a_lane_wraps_and_refuses_without_losing_what_it_took() {
    check(&[Tier { count: 1, words: 4 }], 0, &[&[1, 2, 3, 4]], 2);
}

#[test]
fn a_writer_that_skips_to_the_start_of_an_empty_lane_is_followed() {
    // The spare words make the lane seem full halfway round.
    check(&[Tier { count: 1, words: 8 }], 4, &[&[1, 2, 3, 4]], 2);
}

#[test]
fn a_thread_that_moves_to_a_larger_lane_stays_in_order() {
    check(&[Tier { count: 1, words: 2 }, Tier { count: 1, words: 4 }], 0, &[&[1, 2, 3]], 2);
}

#[test]
fn a_lane_passes_from_an_exiting_thread_to_a_new_one() {
    check(&[Tier { count: 1, words: 8 }], 0, &[&[1, 2], &[3]], 1);
}
