use crate::{leak, model};
use gputrail_loom_tests::sync::atomic::Ordering::Relaxed;
use gputrail_loom_tests::sync::{Token, Word};
use loom::thread;

/// Gives up at its second call, as a launch does at its deadline.
fn briefly() -> impl FnMut() -> bool {
    let mut has_waited = false;
    move || {
        thread::yield_now();
        !std::mem::replace(&mut has_waited, true)
    }
}

/// `profiling` stands for the vendor's state. loom fails any two uses of it that nothing orders.
#[test]
fn a_measured_launch_has_its_context_to_itself() {
    model(|| {
        let token = leak(Token::new(0));
        let profiling = leak(Word::default());
        let measure = move || {
            let mut owned = token.own(briefly())?;
            profiling.store(1, Relaxed);
            owned.with(|measured| *measured += 1);
            profiling.store(0, Relaxed);
            Some(())
        };
        let pass = move || token.share(briefly()).map(|_shared| profiling.load(Relaxed));
        let measuring = thread::spawn(measure);
        let passing = thread::spawn(pass);
        let measured = measure().into_iter().chain(measuring.join().unwrap()).count();
        assert_ne!(passing.join().unwrap(), Some(1), "a launch fell into another's range");
        // Whoever gave up has left nothing behind.
        let mut owned = token.own(|| false).expect("the token is free");
        assert_eq!(owned.with(|count| *count), measured);
    });
}
