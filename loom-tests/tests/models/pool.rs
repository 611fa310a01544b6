use crate::{leak, model};
use gputrail_loom_tests::sync::Pool;
use gputrail_loom_tests::sync::atomic::Ordering::Relaxed;
use loom::thread;

#[test]
fn a_buffer_has_one_borrower_and_comes_back_zeroed() {
    model(|| {
        let pool = leak(Pool::new(2, 1));
        let borrow = move |stamp: u64| {
            let index = pool.lend(stamp)?;
            let word = &pool.buffer(index)[0];
            assert_eq!(word.load(Relaxed), 0);
            word.store(stamp, Relaxed);
            assert!(pool.lent().min().is_some_and(|since| since <= stamp));
            assert_eq!(word.load(Relaxed), stamp);
            pool.give_back(index);
            Some(())
        };
        let others = [2, 3].map(|stamp| thread::spawn(move || borrow(stamp)));
        let served = borrow(1)
            .into_iter()
            .chain(others.into_iter().filter_map(|other| other.join().unwrap()))
            .count();
        assert!(served >= 2);
        assert_eq!((pool.free(), pool.lent().min()), (2, None));
    });
}
