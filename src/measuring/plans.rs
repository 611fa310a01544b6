//! The counters actor's plan for each kernel, kept so that launching threads ask for it only once.

use super::mailbox::Mailbox;
use crate::host::log;
use crate::pipeline::meter::{Enquiry, KernelPlan, Order, Site};
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use gputrail_model::gpu::Platform;
use gputrail_model::names::Cache;
use std::sync::Arc;
use std::time::Duration;

/// Building a vendor's config has been seen to take 4 s.
const ANSWER_PATIENCE: Duration = Duration::from_secs(20);
const CACHE_BYTES: usize = 4 << 20;

/// A platform, a device and a kernel's symbol.
type Key = (u8, u64, Box<[u8]>);

pub struct Plans {
    /// The sessions that the plans hold for.
    sessions: Arc<Vec<Session>>,
    /// None for a kernel that no session wants measured.
    by_kernel: Cache<Key, Option<Arc<KernelPlan>>>,
    actor_is_stuck: bool,
}

impl Plans {
    pub fn new(sessions: Arc<Vec<Session>>) -> Self {
        Self { sessions, by_kernel: Cache::new(CACHE_BYTES), actor_is_stuck: false }
    }

    /// For a kernel that these sessions have not met yet, this asks the actor and waits.
    pub fn get(
        &mut self,
        mailbox: &Mailbox,
        sessions: Arc<Vec<Session>>,
        platform: &'static Platform,
        site: Site,
        symbol: &[u8],
    ) -> Option<Arc<KernelPlan>> {
        if !Arc::ptr_eq(&self.sessions, &sessions) {
            *self = Self::new(sessions.clone());
        }
        let key = (platform.api, site.device, symbol.into());
        if let Some(known) = self.by_kernel.get(&key) {
            return known.clone();
        }
        if self.actor_is_stuck {
            return None;
        }
        let (sender, answers) = flume::bounded(1);
        let answer = Box::new(move |plan| drop(sender.try_send(plan)));
        let enquiry = Enquiry { platform, site, symbol: symbol.into(), sessions, answer };
        mailbox.send(Order::Enquire(enquiry), Reply::default());
        let Ok(plan) = answers.recv_timeout(ANSWER_PATIENCE) else {
            log::say("kernels are not measured: the counters could not be set up in time");
            self.actor_is_stuck = true;
            return None;
        };
        let plan = plan.map(Arc::new);
        self.by_kernel.insert(key, plan.clone(), symbol.len());
        plan
    }
}
