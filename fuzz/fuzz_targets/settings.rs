//! The same bytes as every variable, and as a daemon's config.
#![no_main]

use gputrail::interest::Interest;
use gputrail::settings::Settings;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut complaints = 0;
    let settings =
        Settings::read(|_| Some(OsString::from_vec(bytes.to_vec())), |_| complaints += 1);
    assert!(complaints <= 4 && settings.memory.lanes().iter().all(|tier| tier.count > 0));
    if let Ok(config) = gputrail::proto::config::parse(bytes) {
        assert!(!config.categories.interest().meets(Interest::WORK));
    }
});
