use crate::{leak, model};
use gputrail_loom_tests::sync::atomic::Ordering::Relaxed;
use gputrail_loom_tests::sync::{Seats, Word};
use loom::thread;

/// `state` stands for what is kept at the seat. loom fails any two uses of it that nothing orders.
#[test]
fn a_seat_has_one_holder_and_is_left_as_new() {
    model(|| {
        let seats = leak(Seats::<1>::empty());
        let state = leak(Word::default());
        let visit = move |name: usize| {
            let is_seated = seats.take(0, name);
            assert_eq!(seats.is_held_by(0, name), is_seated);
            if is_seated {
                assert_eq!(state.load(Relaxed), 0);
                state.store(1, Relaxed);
                state.store(0, Relaxed);
                seats.leave(0);
            }
            assert!(!seats.is_held_by(0, name));
            is_seated
        };
        let other = thread::spawn(move || visit(2));
        assert!(visit(1) | other.join().unwrap());
        assert!(seats.is_free(0));
    });
}
