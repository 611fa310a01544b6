use crate::{leak, model};
use gputrail_loom_tests::sync::{NameSlots, StringStore, ThreadNames};
use loom::thread;

type Store = StringStore<8, 2>;

const THREAD: u32 = 5;

/// Has two threads register a string at once.
fn register_both(first: &'static [u8], second: &'static [u8]) {
    model(move || {
        let store = leak(Store::empty());
        let register = move |text| {
            let handle = store.register(text).expect("there is room for both");
            assert_eq!(store.text(handle), Some(text));
            handle
        };
        let other = thread::spawn(move || register(first));
        let handle = register(second);
        assert_eq!(handle == other.join().unwrap(), first == second);
    });
}

#[test]
fn a_registered_string_is_whole_and_has_one_handle() {
    register_both(b"ab", b"ab");
    register_both(b"ab", b"cd");
}

#[test]
fn a_threads_name_comes_with_its_text() {
    model(|| {
        let store = leak(Store::empty());
        let names = leak(ThreadNames::<2>::empty());
        let namer = thread::spawn(|| names.set(THREAD, store.register(b"ab").unwrap()));
        if let Some(name) = names.get(THREAD) {
            assert_eq!(store.text(name), Some(&b"ab"[..]));
        }
        namer.join().unwrap();
    });
}

#[test]
fn a_counted_rename_can_be_looked_up() {
    model(|| {
        let names = leak(ThreadNames::<2>::empty());
        let namer = thread::spawn(|| names.set(THREAD, 1));
        if names.renames() > 0 {
            assert_eq!(names.get(THREAD), Some(1));
        }
        namer.join().unwrap();
        assert_eq!(names.renames(), 1);
    });
}

#[test]
fn a_domains_slot_comes_with_its_text() {
    model(|| {
        let store = leak(Store::empty());
        let domains = leak(NameSlots::<2>::empty());
        let creator = thread::spawn(|| domains.claim(store.register(b"ab").unwrap(), 0..2));
        if let Some(name) = domains.get(0) {
            assert_eq!(store.text(name), Some(&b"ab"[..]));
        }
        assert_eq!(creator.join().unwrap(), Some(0));
    });
}

#[test]
fn domains_share_a_slot_only_if_they_share_a_name() {
    for other_name in [1, 2] {
        model(move || {
            let domains = leak(NameSlots::<2>::empty());
            let other = thread::spawn(move || domains.claim(other_name, 0..2).unwrap());
            let slot = domains.claim(1, 0..2).unwrap();
            assert_eq!(slot == other.join().unwrap(), other_name == 1);
        });
    }
}
