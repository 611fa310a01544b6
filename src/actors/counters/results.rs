//! Where the counters actor's results go.

use gputrail_model::loss::Cause;
use gputrail_model::records::OutOfBand;

pub trait Results {
    fn send(&mut self, record: OutOfBand);
    fn lose(&mut self, cause: Cause, count: u64);
    fn say(&mut self, line: String);
}
