//! What NVTX's plain functions do, and their places in a client's tables.

use super::message::{Attributes, Message, Narrow, Wide};
use crate::host::threads::contained;
use crate::tap::strings;
use crate::vendors::ranges::{self, Domain};
use gputrail_sys::nvtx::*;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};

/// A domain or string handle, which NVTX leaves to us to make up.
pub type Handle = usize;

pub extern "C" fn mark_in<M: Message>(domain: Handle, message: M) {
    contained(|| ranges::mark(Domain::from_handle(domain), message.text()));
}

/// Ids are odd if the range is recorded, so that the ends of the others cost nothing.
pub extern "C" fn start_in<M: Message>(domain: Handle, message: M) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(2);
    // Relaxed: only the number matters.
    let id = NEXT.fetch_add(2, Ordering::Relaxed);
    let recorded = contained(|| ranges::start(Domain::from_handle(domain), id + 1, message.text()));
    id + u64::from(recorded == Some(true))
}

extern "C" fn end(id: u64) {
    if id % 2 == 1 {
        contained(|| ranges::end(id));
    }
}

fn depth_as_result(depth: Option<u32>) -> c_int {
    depth.map_or(-1, |depth| depth as c_int)
}

#[inline(always)]
pub extern "C" fn push_in<M: Message>(domain: Handle, message: M) -> c_int {
    match ranges::dormant_stack(Domain::from_handle(domain)) {
        Some(stack) => stack.push() as c_int,
        None => push_anyhow(domain, message),
    }
}

/// This and the next are apart, so that a dormant push or pop needs no stack frame.
#[inline(never)]
extern "C" fn push_anyhow<M: Message>(domain: Handle, message: M) -> c_int {
    depth_as_result(contained(|| ranges::push(Domain::from_handle(domain), message.text())))
}

#[inline(never)]
extern "C" fn pop_anyhow(domain: Handle) -> c_int {
    depth_as_result(contained(|| ranges::pop(Domain::from_handle(domain))).flatten())
}

#[inline(always)]
pub extern "C" fn pop_in(domain: Handle) -> c_int {
    match ranges::dormant_stack(Domain::from_handle(domain)) {
        Some(stack) => depth_as_result(stack.pop()),
        None => pop_anyhow(domain),
    }
}

pub extern "C" fn end_in(_domain: Handle, id: u64) {
    end(id);
}

extern "C" fn mark<M: Message>(message: M) {
    mark_in(Domain::DEFAULT.handle(), message);
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    start_in(Domain::DEFAULT.handle(), message)
}

extern "C" fn push<M: Message>(message: M) -> c_int {
    push_in(Domain::DEFAULT.handle(), message)
}

extern "C" fn pop() -> c_int {
    pop_in(Domain::DEFAULT.handle())
}

extern "C" fn name_thread<M: Message>(thread: u32, name: M) {
    contained(|| name.read(&mut |name| strings::name_thread(thread, name)));
}

extern "C" fn register_string<M: Message>(_domain: Handle, text: M) -> Handle {
    let mut handle = 0;
    contained(|| text.read(&mut |text| handle = strings::register(text) as Handle));
    handle
}

extern "C" fn create_domain<M: Message>(name: M) -> Handle {
    let mut handle = 0;
    contained(|| name.read(&mut |name| handle = Domain::named(name).handle()));
    handle
}

/// Points a client's tables at our handlers. The slots we leave alone become no-ops.
///
/// # Safety
/// `export_table` must be an NVTX client's.
pub unsafe fn install(export_table: NvtxGetExportTableFunc_t) -> bool {
    let core = [
        (NVTX_CBID_CORE_MarkEx, mark::<Attributes> as *const ()),
        (NVTX_CBID_CORE_MarkA, mark::<Narrow> as _),
        (NVTX_CBID_CORE_MarkW, mark::<Wide> as _),
        (NVTX_CBID_CORE_RangeStartEx, start::<Attributes> as _),
        (NVTX_CBID_CORE_RangeStartA, start::<Narrow> as _),
        (NVTX_CBID_CORE_RangeStartW, start::<Wide> as _),
        (NVTX_CBID_CORE_RangeEnd, end as _),
        (NVTX_CBID_CORE_RangePushEx, push::<Attributes> as _),
        (NVTX_CBID_CORE_RangePushA, push::<Narrow> as _),
        (NVTX_CBID_CORE_RangePushW, push::<Wide> as _),
        (NVTX_CBID_CORE_RangePop, pop as _),
        (NVTX_CBID_CORE_NameOsThreadA, name_thread::<Narrow> as _),
        (NVTX_CBID_CORE_NameOsThreadW, name_thread::<Wide> as _),
    ];
    let domains = [
        (NVTX_CBID_CORE2_DomainMarkEx, mark_in::<Attributes> as *const ()),
        (NVTX_CBID_CORE2_DomainRangeStartEx, start_in::<Attributes> as _),
        (NVTX_CBID_CORE2_DomainRangeEnd, end_in as _),
        (NVTX_CBID_CORE2_DomainRangePushEx, push_in::<Attributes> as _),
        (NVTX_CBID_CORE2_DomainRangePop, pop_in as _),
        (NVTX_CBID_CORE2_DomainRegisterStringA, register_string::<Narrow> as _),
        (NVTX_CBID_CORE2_DomainRegisterStringW, register_string::<Wide> as _),
        (NVTX_CBID_CORE2_DomainCreateA, create_domain::<Narrow> as _),
        (NVTX_CBID_CORE2_DomainCreateW, create_domain::<Wide> as _),
    ];
    // SAFETY: the caller vouches for the table. Each entry of a module's table, below the size
    // it reports, is null or points to a slot that takes the handler of that number.
    unsafe {
        let callbacks =
            export_table.map(|get| get(NVTX_ETID_CALLBACKS).cast::<NvtxExportTableCallbacks>());
        let Some(get_module) = callbacks.and_then(|table| table.as_ref()?.GetModuleFunctionTable)
        else {
            return false;
        };
        for (module, handlers) in
            [(NVTX_CB_MODULE_CORE, &core[..]), (NVTX_CB_MODULE_CORE2, &domains[..])]
        {
            let mut table = std::ptr::null_mut();
            let mut size = 0;
            if get_module(module, &mut table, &mut size) == 0 || table.is_null() {
                continue;
            }
            for &(index, handler) in handlers.iter().filter(|(index, _)| *index < size) {
                if let Some(slot) = (*table.add(index as usize)).cast::<*const ()>().as_mut() {
                    *slot = handler;
                }
            }
        }
    }
    true
}
