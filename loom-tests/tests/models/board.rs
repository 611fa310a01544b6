use crate::{leak, model};
use gputrail_loom_tests::sync::Board;
use loom::thread;

#[test]
fn a_notice_is_read_whole_or_not_at_all() {
    model(|| {
        let board = leak(Board::<2>::new(1));
        let work = move |number: u64| {
            board.post(number, [number; 2]);
            board.take_down(number);
        };
        let threads = [1, 2].map(|number| thread::spawn(move || work(number)));
        assert!(board.read().all(|(number, words)| words == [number; 2]));
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(board.read().count(), 0);
    });
}
