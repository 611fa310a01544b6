//! The same bytes as every variable, as a daemon's config, and as a request on the control socket.
#![no_main]

use gputrail_model::interest::Interest;
use gputrail_protocol::control::request::Request;
use gputrail_protocol::settings::Settings;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut complaints = 0;
    let asked = std::cell::Cell::new(0);
    let variable = |_: &str| {
        asked.set(asked.get() + 1);
        Some(OsString::from_vec(bytes.to_vec()))
    };
    let settings = Settings::read(variable, |_| complaints += 1);
    let line = String::from_utf8_lossy(bytes);
    if let Some(request) = Request::parse(&line) {
        // Times travel by the wall clock, so they come back only nearly the same.
        match (request, Request::parse(&request.to_string()).unwrap()) {
            (Request::Snapshot { .. }, Request::Snapshot { .. }) => {}
            (Request::Save(_), Request::Save(_)) => {}
            (sent, read) => assert_eq!(sent, read),
        }
    }
    assert!(complaints <= asked.get() && settings.memory.lanes().iter().all(|tier| tier.count > 0));
    if let Ok(config) = gputrail_protocol::daemon::config::parse(bytes) {
        assert!(!config.categories.interest().meets(Interest::WORK));
    }
});
