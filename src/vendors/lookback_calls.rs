//! Which API calls a look-back asks for, when the user has chosen no categories.

use gputrail_protocol::settings::Settings;
use gputrail_protocol::settings::trigger::{Limit, Subject};

#[derive(Clone, Copy)]
pub struct LookbackCalls<'a> {
    limits: &'a [Limit],
}

impl<'a> LookbackCalls<'a> {
    /// None if there is no look-back, or if the categories say what it traces.
    pub fn of(settings: &'a Settings) -> Option<Self> {
        let lookback = settings.lookback.as_ref().filter(|_| settings.traces_major_calls_only())?;
        Some(Self { limits: &lookback.triggers.limits })
    }

    /// A glob with a wildcard is not taken to ask for a call that `is_noisy`.
    pub fn trigger_names(self, function: &str, is_noisy: bool) -> bool {
        self.limits.iter().any(|limit| {
            let is_meant = !is_noisy || !limit.glob.to_string().contains('*');
            limit.subject == Subject::Api && limit.glob.matches(function) && is_meant
        })
    }
}
