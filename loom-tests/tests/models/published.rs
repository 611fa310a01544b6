use crate::{leak, model};
use gputrail_loom_tests::sync::atomic::Ordering::Relaxed;
use gputrail_loom_tests::sync::{Published, Word};
use loom::thread;

/// loom fails a read of the word that nothing orders after this write.
fn word(value: u64) -> &'static Word {
    let word = leak(Word::default());
    word.store(value, Relaxed);
    word
}

#[test]
fn a_published_value_is_seen_whole() {
    model(|| {
        let published = leak(Published::empty());
        let setter = thread::spawn(|| published.set(word(7)));
        if let Some(seen) = published.get() {
            assert_eq!(seen.load(Relaxed), 7);
        }
        setter.join().unwrap();
        assert!(published.get().is_some());
    });
}

#[test]
fn threads_that_race_to_publish_agree_on_the_winner() {
    model(|| {
        let published = leak(Published::empty());
        let race = move |value| {
            published.set_if_empty(word(value));
            published.get().expect("one of the two is set").load(Relaxed)
        };
        let other = thread::spawn(move || race(1));
        assert_eq!(race(2), other.join().unwrap());
    });
}
