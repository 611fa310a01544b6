//! The runtimes' tables of functions, which tools may change.

use crate::functions::MAX_OPERATIONS;
use crate::rules::{Status, configuring};
use gputrail_sys::dispatch_tables::OnTable;
use gputrail_sys::rocprofiler::ROCPROFILER_STATUS_SUCCESS;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Listener {
    callback: OnTable,
    kinds: c_int,
    argument: usize,
}

/// Cells, so that a forked child finds no lock held.
static LISTENERS: [OnceLock<Listener>; 4] = [const { OnceLock::new() }; _];

/// Relaxed throughout: function pointers lead only to code.
#[repr(C)]
pub struct Table {
    bytes: AtomicUsize,
    functions: [AtomicUsize; MAX_OPERATIONS],
}

impl Table {
    pub const fn empty() -> Self {
        Self { bytes: AtomicUsize::new(0), functions: [const { AtomicUsize::new(0) }; _] }
    }

    /// Fills it with the sdk's own functions, whatever it held, and lets the tools change it.
    pub fn hand_over(&self, kind: c_int, functions: &[usize]) {
        self.bytes.store(size_of::<usize>() + size_of_val(functions), Relaxed);
        for (entry, &function) in self.functions.iter().zip(functions) {
            entry.store(function, Relaxed);
        }
        let mut table = std::ptr::from_ref(self).cast_mut().cast();
        for listener in LISTENERS.iter().filter_map(OnceLock::get) {
            if listener.kinds & kind != 0 {
                // SAFETY: the tool gave this function and argument.
                unsafe { (listener.callback)(kind, 0, 0, &mut table, 1, listener.argument as _) };
            }
        }
    }

    /// 0 until the table has been handed over.
    #[inline]
    pub fn get(&self, place: usize) -> usize {
        self.functions[place].load(Relaxed)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_at_intercept_table_registration(
    callback: OnTable,
    kinds: c_int,
    argument: *mut c_void,
) -> Status {
    configuring("rocprofiler_at_intercept_table_registration", || {
        let free = LISTENERS.iter().find(|cell| cell.get().is_none()).expect("few tools do this");
        free.get_or_init(|| Listener { callback, kinds, argument: argument as usize });
        ROCPROFILER_STATUS_SUCCESS
    })
}
