//! Chooses the calls to wrap, and puts the wrappers into each table that the sdk hands over.

use super::wrapped::{HipCall, Next, Wrapped};
use super::{anchor, hip_calls, roctx_calls};
use crate::host::threads::contained;
use crate::sync::Token;
use crate::vendors::hip::functions::{Functions, Operation};
use crate::vendors::hip::sdk::Sdk;
use crate::vendors::hip::state::{HIP, Setup};
use gputrail_model::interest::Interest;
use gputrail_model::kinds::can_explain_a_stall;
use gputrail_sys::dispatch_tables::*;
use gputrail_sys::loader;
use std::ffi::{c_int, c_void};
use std::path::Path;

const ROCTX_FILES: [&str; 2] = ["librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so"];

/// For `initialize`. It marks the operations that the sdk need not trace.
pub fn prepare(sdk: &Sdk, functions: &mut Functions) -> Result<Wrapped, String> {
    if !cfg!(target_arch = "x86_64") {
        return Err("HIP's calls can be wrapped only on x86-64".into());
    }
    let path = sdk.path().ok_or("the sdk's file cannot be found")?;
    let wake_roctx = find_roctx(&path)?;
    let anchor_context = anchor::create_context(sdk)?;
    ask_for_tables(sdk, &path)?;
    let mut hip = Vec::new();
    let chosen = functions.all_mut().filter(|operation| is_to_be_wrapped(operation));
    for operation in chosen.take(hip_calls::WRAPPERS) {
        operation.is_wrapped = true;
        hip.push(HipCall { number: operation.number, next: Next::default() });
    }
    Ok(Wrapped {
        hip,
        roctx: Default::default(),
        ids: Default::default(),
        wake_roctx,
        anchor_context,
        range_starts: Token::new(()),
    })
}

/// The calls that a look-back needs by default or for a trigger.
fn is_to_be_wrapped(operation: &Operation) -> bool {
    let name = operation.function.name.text();
    let is_needed = operation.needed_by.meets(Interest::HIP_WORK.with(Interest::LOOKBACK))
        || can_explain_a_stall(name);
    // Only the functions for textures take floating-point numbers, which a wrapper would lose.
    is_needed && operation.has_result && !name.starts_with("hipTex")
}

/// The sdk's own ROCTx, which most programs do not load.
fn find_roctx(sdk: &Path) -> Result<RoctxGetThreadId, String> {
    // SAFETY: it starts nothing until it is called.
    let load = |file| unsafe { loader::load(sdk.with_file_name(file)) }.ok();
    let mapped = ROCTX_FILES.into_iter().find_map(loader::mapped);
    let library = mapped.or_else(|| ROCTX_FILES.into_iter().find_map(load));
    let library = library.ok_or(format!("there is no {} beside the sdk", ROCTX_FILES[0]))?;
    // SAFETY: the function has this type, and the library is never unloaded.
    let function = unsafe { library.get::<RoctxGetThreadId>(b"roctxGetThreadId") };
    function.map(|function| *function).map_err(|error| loader::reason(&error))
}

fn ask_for_tables(sdk: &Sdk, path: &Path) -> Result<(), String> {
    let library = loader::mapped(path).ok_or("the sdk cannot be opened again")?;
    // SAFETY: the function has this type, and takes no pointer but the callback.
    let status = unsafe {
        let register = library.get::<AtRegistration>(AT_REGISTRATION);
        let register = register.map_err(|error| loader::reason(&error))?;
        register(on_table, HIP_RUNTIME_TABLE | ROCTX_CORE_TABLE, std::ptr::null_mut())
    };
    sdk.check(&String::from_utf8_lossy(AT_REGISTRATION), status)
}

/// From 1.3.2 a tool that comes late has the sdk put the runtimes' own functions back. It then hands over
/// every table again.
unsafe extern "C" fn on_table(
    kind: c_int,
    _version: u64,
    copy: u64,
    tables: *mut *mut c_void,
    count: u64,
    _: *mut c_void,
) {
    contained(|| {
        let Some(wrapped) = HIP.setup.get().and_then(Setup::wrapped) else { return };
        if count == 0 {
            return;
        }
        // SAFETY: the sdk passes `count` tables.
        let table = Table(unsafe { *tables }.cast());
        let is_first_copy = copy == 0;
        // A wrapper leads to one function. Any copy of ROCTx can stand in for another, but not of HIP.
        if kind == HIP_RUNTIME_TABLE && is_first_copy {
            for (index, call) in wrapped.hip.iter().enumerate() {
                let wrapper = hip_calls::wrapper(index) as usize;
                table.wrap(call.number.into(), wrapper, &call.next, is_first_copy);
            }
        } else if kind == ROCTX_CORE_TABLE {
            for (place, wrapper) in roctx_calls::wrappers() {
                table.wrap(place, wrapper, &wrapped.roctx[place], is_first_copy);
            }
        }
    });
}

/// One that the sdk has just handed over: its size in bytes, and then its functions.
struct Table(*mut usize);

impl Table {
    fn wrap(&self, place: usize, wrapper: usize, next: &Next, is_first_copy: bool) {
        let word = 1 + place;
        // SAFETY: the table is as long as it says, and ours to change during the sdk's callback.
        unsafe {
            if word >= self.0.read() / size_of::<usize>() {
                return;
            }
            let entry = self.0.add(word);
            let function = entry.read();
            if function == wrapper || function == 0 {
                return;
            }
            if is_first_copy || !next.is_set() {
                next.set(function);
            }
            entry.write(wrapper);
        }
    }
}
