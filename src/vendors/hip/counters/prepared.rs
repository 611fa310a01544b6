//! The services for counters. The sdk takes them only at load, and each has a price even while it is
//! stopped, so they are set up only where the settings ask.

use super::dispatches::Dispatches;
use super::sampling::Service;
use crate::host::log;
use crate::vendors::hip::agents::Agent;
use crate::vendors::hip::sdk::Sdk;
use gputrail_model::interest::Interest;
use gputrail_protocol::settings::{PREPARE, Prepared};

pub struct Counters {
    pub dispatches: Option<&'static Dispatches>,
    pub services: Vec<&'static Service>,
    pub prepared: Prepared,
}

impl Counters {
    pub fn configure(sdk: &'static Sdk, agents: &[Agent], prepared: Prepared) -> Self {
        let mut counters = Self { dispatches: None, services: Vec::new(), prepared };
        let mut failure = None;
        if let Some(delivery) = prepared.kernels {
            match Dispatches::configure(sdk, delivery) {
                Ok(dispatches) => counters.dispatches = Some(dispatches),
                Err(why) => failure = Some(why),
            }
        }
        for agent in agents.iter().filter(|agent| prepared.samples && agent.gpu.ordinal.is_some()) {
            match Service::configure(sdk, agent.handle) {
                Ok(service) => counters.services.push(service),
                Err(why) => failure = Some(why),
            }
        }
        if let Some(why) = failure {
            log::say(format!("counters are not set up: {why}"));
        }
        counters
    }
}

/// The line for a session that has just asked for a mode which it cannot have.
pub fn refusal(counters: Option<&Counters>, asked: Interest) -> Option<String> {
    let asks_for_kernels = asked.meets(Interest::HIP_KERNEL_COUNTERS);
    let asks_for_samples = asked.meets(Interest::HIP_SAMPLES);
    let Some(Counters { prepared, .. }) = counters else {
        return (asks_for_kernels || asks_for_samples)
            .then(|| "a child forked after HIP started has no counters".into());
    };
    let (what, word) = if asks_for_kernels && prepared.kernels.is_none() {
        ("kernels are not measured", "counters")
    } else if asks_for_samples && !prepared.samples {
        ("counters are not sampled", "sample")
    } else {
        return None;
    };
    Some(format!(
        "{what}: AMD needs that set up at load, so start the program with {PREPARE}={word}"
    ))
}
