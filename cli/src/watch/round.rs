//! One incident on its way to a file: the windows that are fetched, and what is owed once it is written.

use super::spool::Spool;
use crate::client::exchange::Exchange;
use gputrail_analysis::report::Stall;
use gputrail_model::session::Extent;
use gputrail_protocol::control::socket::Address;
use gputrail_protocol::incident::Incident;

/// What is to be done once an incident's file is written.
#[derive(Default)]
pub struct Sequel {
    /// Why its trigger fired.
    pub reason: String,
    /// A rank for each trigger that the file settles.
    pub owed: Vec<Address>,
    /// The stalls that the file shows.
    pub stalls: Vec<Stall>,
    /// A stall that the observer was told of as a hang, and that gets its file only at its end.
    pub retold: Option<Stall>,
}

/// The fetching for one incident.
#[derive(Default)]
pub struct Round {
    /// None while its aftermath is waited for.
    pub incident: Option<(Incident, Extent)>,
    pub early: Vec<Exchange<Spool>>,
    /// When the early windows end.
    pub early_until: u64,
    pub whole: Vec<Exchange<Spool>>,
    pub sequel: Sequel,
}

impl Round {
    pub fn is_fetching(&self) -> bool {
        !self.early.iter().chain(&self.whole).all(Exchange::is_over)
    }

    /// The ranks that gave only their early window.
    pub fn cut_short(&self) -> impl Iterator<Item = &Address> {
        fn givers(exchanges: &[Exchange<Spool>]) -> impl Iterator<Item = &Address> {
            exchanges.iter().filter(|it| it.failure().is_none()).map(|it| &it.address)
        }
        givers(&self.early).filter(|&rank| givers(&self.whole).all(|giver| giver != rank))
    }

    pub fn has_asked(&self, address: &Address) -> bool {
        self.whole.iter().any(|exchange| exchange.address == *address)
    }
}
