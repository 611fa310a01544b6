use crate::{leak, model};
use gputrail_loom_tests::sync::Gate;
use gputrail_loom_tests::sync::atomic::{AtomicU64, Ordering::Relaxed};
use loom::thread;

#[test]
fn an_open_gate_publishes_what_was_set_up_for_it() {
    model(|| {
        let gate = leak(Gate::closed());
        let settings = leak(AtomicU64::new(0));
        let callback =
            thread::spawn(|| assert!(gate.open_bits() == 0 || settings.load(Relaxed) == 7));
        settings.store(7, Relaxed);
        gate.set(1);
        callback.join().unwrap();
    });
}

#[test]
fn a_session_change_cannot_reopen_a_shut_gate() {
    model(|| {
        let gate = leak(Gate::closed());
        let panicking = thread::spawn(|| gate.shut());
        gate.set(1);
        gate.set(3);
        panicking.join().unwrap();
        assert_eq!(gate.open_bits(), 0);
    });
}
