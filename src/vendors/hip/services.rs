//! Makes a context for each thing that a session can ask for. The sdk keeps memory for every call
//! that it traces, so the less a session must start the better.

use super::callbacks::{calls, code_objects, markers, work};
use super::context::Context;
use super::functions::{Functions, TracingKind};
use super::sdk::{Callback, Sdk, call};
use crate::host::log;
use crate::vendors::ranges;
use gputrail_model::interest::Interest;
use gputrail_sys::rocprofiler::*;
use std::collections::BTreeMap;

/// An empty list of operations means all of them.
type Service = (TracingKind, Vec<u32>, Callback);

struct Builder<'a> {
    sdk: &'a Sdk,
    contexts: Vec<Context>,
    first_failure: Option<String>,
}

/// In the order in which they are to start: calls before work, so that the first work has its call;
/// and work before submissions, so that each is seen to end.
pub fn create_contexts(sdk: &Sdk, functions: &Functions, wraps_roctx: bool) -> Vec<Context> {
    let mut builder = Builder { sdk, contexts: Vec::new(), first_failure: None };
    builder.add_names();
    if !wraps_roctx {
        builder.add_ranges();
    }
    builder.add_calls(functions);
    builder.add_work();
    builder.add_submissions();
    if let Some(why) = builder.first_failure {
        log::say(format!("HIP is not fully traced: {why}"));
    }
    builder.contexts
}

impl Builder<'_> {
    fn check<T>(&mut self, result: Result<T, String>) -> Option<T> {
        result.map_err(|why| self.first_failure.get_or_insert(why)).ok()
    }

    fn add(
        &mut self,
        needed_by: Option<Interest>,
        services: impl IntoIterator<Item = Service>,
    ) -> Option<rocprofiler_context_id_t> {
        let id = self.check(self.sdk.create_context())?;
        for (kind, operations, callback) in services {
            self.check(self.sdk.trace(id, kind, &operations, callback));
        }
        self.contexts.push(Context::new(id, needed_by));
        Some(id)
    }

    /// The sdk does not tell names again to a context that starts later, so this one is always on.
    fn add_names(&mut self) {
        let code: Service = (
            ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT,
            vec![
                ROCPROFILER_CODE_OBJECT_LOAD,
                ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER,
            ],
            code_objects::on_code_object,
        );
        let threads: Service = (
            ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API,
            vec![ROCPROFILER_MARKER_NAME_API_ID_roctxNameOsThread],
            markers::on_thread_name,
        );
        self.add(None, [code, threads]);
    }

    fn add_ranges(&mut self) {
        let operations = ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA
            ..=ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop;
        let service: Service = (
            ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API,
            operations.collect(),
            markers::on_marker,
        );
        self.add(Some(ranges::NEEDED_BY), [service]);
    }

    /// The calls that the same sessions need share a context.
    fn add_calls(&mut self, functions: &Functions) {
        let mut groups = BTreeMap::<u32, BTreeMap<TracingKind, Vec<u32>>>::new();
        for operation in functions.all() {
            if operation.needed_by == Interest::NONE || operation.is_wrapped {
                continue;
            }
            let group = groups.entry(operation.needed_by.0).or_default();
            group.entry(operation.kind).or_default().push(operation.number.into());
        }
        for (needed_by, group) in groups {
            let service = |(kind, numbers)| -> Service { (kind, numbers, calls::on_call) };
            self.add(Some(Interest(needed_by)), group.into_iter().map(service));
        }
    }

    fn add_work(&mut self) {
        let dispatches: Service = (
            ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH,
            vec![ROCPROFILER_KERNEL_DISPATCH_COMPLETE],
            work::on_dispatch,
        );
        let copies: Service = (ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY, vec![], work::on_copy);
        let Some(context) = self.add(Some(Interest::HIP_WORK), [dispatches, copies]) else {
            return;
        };
        let kinds = [
            ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH,
            ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY,
        ];
        let configured = call!(
            self.sdk,
            rocprofiler_configure_external_correlation_id_request_service(
                context,
                kinds.as_ptr(),
                kinds.len(),
                Some(work::on_id_request),
                std::ptr::null_mut()
            )
        );
        self.check(configured);
    }

    fn add_submissions(&mut self) {
        let service: Service = (
            ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH,
            vec![ROCPROFILER_KERNEL_DISPATCH_ENQUEUE],
            work::on_submit,
        );
        self.add(Some(Interest::LOOKBACK), [service]);
    }
}
