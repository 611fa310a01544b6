//! The sending end of the counters actor's mailbox, and the orders that a flush must wait for.

use crate::host::threads::{Latch, locked};
use crate::pipeline::meter::{Envelope, Meter, Order};
use crate::pipeline::reply::Reply;
use gputrail_model::names::unique_id;
use gputrail_protocol::host::clock;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

/// How long a sender waits for room in a full mailbox, before it drops its order.
pub(super) const MAILBOX_PATIENCE: Duration = Duration::from_secs(1);

pub struct Mailbox {
    orders: flume::Sender<Envelope>,
    /// Holds the actor's thread back until counters are first asked for.
    pub awake: Latch,
    /// When each unfinished order or launch began, and a number to tell them apart.
    unfinished: Mutex<BTreeSet<(u64, u64)>>,
}

impl Mailbox {
    pub(super) fn new(orders: flume::Sender<Envelope>) -> Self {
        Self { orders, awake: Latch::default(), unfinished: Mutex::default() }
    }

    /// Gives the actor a vendor's counters, without waking it.
    pub fn attach(&self, meter: Box<dyn Meter>) {
        let _ = self.orders.try_send((Order::Attach(meter), Reply::default()));
    }

    /// Flushes and stops wait until the result is dropped.
    pub(super) fn begin(&'static self) -> Reply {
        let entry = (clock::now(), unique_id());
        locked(&self.unfinished).insert(entry);
        Reply::new(move || {
            locked(&self.unfinished).remove(&entry);
        })
    }

    pub(super) fn unfinished_since(&self) -> Option<u64> {
        locked(&self.unfinished).first().map(|&(since, _)| since)
    }

    /// Sends an order that flushes and stops wait for.
    pub(super) fn order(&'static self, order: Order) {
        self.send(order, self.begin());
    }

    /// False if the mailbox stayed full.
    pub(super) fn send(&self, order: Order, reply: Reply) -> bool {
        self.awake.open();
        self.orders.send_timeout((order, reply), MAILBOX_PATIENCE).is_ok()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.orders.is_empty()
    }
}
