use crate::{leak, model};
use gputrail_loom_tests::sync::{Lanes, Outstanding, Reader, Writer};
use gputrail_protocol::settings::Tier;
use loom::thread;

const PERIOD: usize = 1;

/// HSA's handler thread pushes a kernel's record and then reports it, while a stop waits for it.
#[test]
fn work_that_is_no_longer_outstanding_is_in_its_lane() {
    model(|| {
        let kernels = leak(Outstanding::<2>::none());
        let lanes = leak(Lanes::new(&[Tier { count: 1, words: 4 }]));
        kernels.submit(PERIOD);
        let handler = thread::spawn(|| {
            assert!(Writer::new().push(lanes, 0, 7, &[], &[]));
            kernels.report(PERIOD);
        });
        if kernels.count() == 0 {
            let mut reader = Reader::new(lanes);
            let mut labels = Vec::new();
            reader.mark();
            reader.drain(|label, records| {
                labels.push(label);
                records.read_while(|_, _| true);
            });
            assert_eq!(labels, [7]);
        }
        handler.join().unwrap();
        assert_eq!(kernels.count_in(PERIOD), 0);
    });
}
