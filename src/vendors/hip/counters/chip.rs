//! One agent's counters: their catalogue, and how a set of them splits into passes.

use super::dialect::{self, DIALECT, DURATION};
use super::passes::{FROM_TIMES, Pass, Passes};
use super::sampling::{self, DeviceSampler, Service};
use crate::pipeline::meter::{Chip, Config, Sampler};
use crate::vendors::c_strings::c_text;
use crate::vendors::hip::agents::Agent;
use crate::vendors::hip::sdk::{Sdk, call};
use gputrail_model::counters::catalogue::{Catalogue, Family};
use gputrail_model::counters::{Counter, Mode, Reduction, Unit};
use gputrail_sys::rocprofiler::*;
use std::ffi::c_void;
use std::sync::Arc;

pub enum Purpose {
    /// The catalogue then has instance counts too, which are slow to get.
    Listing,
    /// With the service for sampling, if that was set up.
    Measuring(Option<&'static Service>),
}

pub struct AmdChip {
    sdk: &'static Sdk,
    agent: rocprofiler_agent_id_t,
    name: String,
    mode: Mode,
    purpose: Purpose,
}

impl AmdChip {
    pub fn new(sdk: &'static Sdk, agent: &Agent, mode: Mode, purpose: Purpose) -> Self {
        let name = agent.gpu.architecture.clone().unwrap_or_else(|| "this GPU".into());
        Self { sdk, agent: rocprofiler_agent_id_t { handle: agent.handle }, name, mode, purpose }
    }

    fn counter_ids(&self) -> Result<Vec<u64>, String> {
        unsafe extern "C" fn collect(
            _: rocprofiler_agent_id_t,
            ids: *mut rocprofiler_counter_id_t,
            count: usize,
            out: *mut c_void,
        ) -> rocprofiler_status_t {
            // SAFETY: `out` is the vector below, and the sdk passes `count` ids.
            unsafe {
                (*out.cast::<Vec<u64>>()).extend((0..count).map(|index| (*ids.add(index)).handle))
            };
            ROCPROFILER_STATUS_SUCCESS
        }
        let mut ids = Vec::<u64>::new();
        let out = (&raw mut ids).cast();
        call!(
            self.sdk,
            rocprofiler_iterate_agent_supported_counters(self.agent, Some(collect), out)
        )?;
        Ok(ids)
    }

    fn instance_count(&self, id: rocprofiler_counter_id_t) -> Option<u64> {
        unsafe extern "C" fn multiply(
            _: rocprofiler_counter_id_t,
            dimensions: *const rocprofiler_counter_record_dimension_info_t,
            count: usize,
            out: *mut c_void,
        ) -> rocprofiler_status_t {
            // SAFETY: `out` is the number below, and the sdk passes `count` dimensions.
            unsafe {
                let sizes = (0..count).map(|index| (*dimensions.add(index)).instance_size as u64);
                *out.cast::<u64>() = sizes.fold(1, u64::saturating_mul);
            }
            ROCPROFILER_STATUS_SUCCESS
        }
        let mut count = 1u64;
        let out = (&raw mut count).cast();
        call!(self.sdk, rocprofiler_iterate_counter_dimensions(id, Some(multiply), out)).ok()?;
        Some(count)
    }

    /// With whether it is a constant of the GPU.
    fn family(&self, source: u64) -> Result<(Family, bool), String> {
        let id = rocprofiler_counter_id_t { handle: source };
        let mut info = rocprofiler_counter_info_v0_t::default();
        let out = (&raw mut info).cast();
        call!(
            self.sdk,
            rocprofiler_query_counter_info(id, ROCPROFILER_COUNTER_INFO_VERSION_0, out)
        )?;
        let [name, description, block, expression] =
            // SAFETY: each is null, or a string that the sdk keeps.
            [info.name, info.description, info.block, info.expression].map(|text| unsafe { c_text(text) });
        let mut family = Family {
            name,
            suffixes: [String::new()].into(),
            description,
            block,
            expression: Some(expression).filter(|text| !text.is_empty()),
            instances: match self.purpose {
                Purpose::Listing => self.instance_count(id),
                Purpose::Measuring(_) => None,
            },
            source,
            ..Default::default()
        };
        let is_constant = info.is_constant & 1 != 0;
        // Events add up. Every instance counts the same clock, and shares do not add up at all.
        if family.block == "GRBM" || is_constant {
            family.reduction = Reduction::Max;
        } else if dialect::unit(&family, "") == Unit::Percent {
            family.reduction = Reduction::Mean;
        }
        Ok((family, is_constant))
    }

    /// None if they do not fit. No call tells a block's limit, so this is how to find it.
    fn pass(&self, sources: Vec<u64>) -> Result<Option<Pass>, String> {
        const FUNCTION: &str = "rocprofiler_create_counter_config";
        let create = self.sdk.api.rocprofiler_create_counter_config.as_ref();
        let create = create.map_err(|_| format!("rocprofiler-sdk has no {FUNCTION}"))?;
        let mut ids: Vec<_> =
            sources.iter().map(|&handle| rocprofiler_counter_id_t { handle }).collect();
        let mut id = rocprofiler_counter_config_id_t { handle: 0 };
        // SAFETY: the list and the place for the answer outlive the call.
        match unsafe { create(self.agent, ids.as_mut_ptr(), ids.len(), &mut id) } {
            ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT => Ok(None),
            status => {
                self.sdk.check(FUNCTION, status).map(|()| Some(Pass { sdk: self.sdk, id, sources }))
            }
        }
    }

    /// Puts each counter in the first pass that has room for it.
    fn split(&self, counters: &[Arc<Counter>]) -> Result<Passes, String> {
        let sources: Vec<_> = counters.iter().map(|counter| counter.source).collect();
        let mut needed: Vec<_> =
            sources.iter().copied().filter(|&source| source != FROM_TIMES).collect();
        if needed.is_empty() {
            // The times come only with a counter.
            let is_raw = |&source: &u64| {
                self.family(source).is_ok_and(|(family, _)| !family.block.is_empty())
            };
            needed.extend(self.counter_ids()?.into_iter().find(is_raw));
        }
        let mut passes: Vec<Pass> = self.pass(needed.clone())?.into_iter().collect();
        'counters: for source in needed {
            if passes.iter().any(|pass| pass.sources.contains(&source)) {
                continue;
            }
            for pass in &mut passes {
                if let Some(larger) = self.pass([&pass.sources[..], &[source]].concat())? {
                    *pass = larger;
                    continue 'counters;
                }
            }
            passes.push(
                self.pass(vec![source])?
                    .ok_or("one counter is more than the GPU collects at once")?,
            );
        }
        Ok(Passes { sdk: self.sdk, passes, sources })
    }
}

impl Chip for AmdChip {
    fn name(&self) -> &str {
        &self.name
    }

    /// In some builds, counter ids differ from agent to agent.
    fn scope(&self) -> u64 {
        self.agent.handle
    }

    fn catalogue(&self) -> Result<Catalogue, String> {
        let families =
            self.counter_ids()?.into_iter().filter_map(|source| self.family(source).ok());
        let mut families: Vec<_> = families.map(|(family, _)| family).collect();
        if self.mode == Mode::PerKernel && !families.iter().any(|family| family.name == DURATION) {
            families.push(Family {
                name: DURATION.into(),
                suffixes: [String::new()].into(),
                description: "The kernel's time on the GPU, from its start and end".into(),
                instances: Some(1),
                source: FROM_TIMES,
                ..Default::default()
            });
        }
        Ok(Catalogue { mode: self.mode, dialect: &DIALECT, families })
    }

    fn passes(&self, counters: &[Arc<Counter>]) -> Result<usize, String> {
        Ok(self.split(counters)?.passes.len())
    }

    fn configure(&self, counters: &[Arc<Counter>]) -> Result<Config, String> {
        Ok(Arc::new(self.split(counters)?))
    }

    fn sample(&self, counters: &[Arc<Counter>], period: u64) -> Result<Box<dyn Sampler>, String> {
        let Purpose::Measuring(Some(service)) = self.purpose else {
            return Err("the sdk refused to set sampling up on this GPU".into());
        };
        let passes = self.split(counters)?;
        let mut restarts = false;
        for &source in &passes.sources {
            let (family, is_constant) = self.family(source)?;
            restarts |= is_constant || !sampling::adds_up(family.expression.as_deref());
        }
        Ok(Box::new(DeviceSampler::start(service, passes, DIALECT.clamp(period), restarts)?))
    }
}
