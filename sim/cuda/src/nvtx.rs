//! The NVTX client of a simulated program. Tests also use NVIDIA's real ones.

use gputrail_sim_common::workload::Annotation;
use gputrail_sys::loader;
use gputrail_sys::nvtx::*;
use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const SLOTS: usize = 16;

/// The tool writes these, inside the `Once`, which orders it before every use: hence Relaxed.
static HANDLERS: [AtomicPtr<c_void>; SLOTS] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; SLOTS];

unsafe extern "C" fn module_table(
    module: NvtxCallbackModule,
    table: *mut NvtxFunctionTable,
    size: *mut u32,
) -> c_int {
    if module != NVTX_CB_MODULE_CORE {
        return 0;
    }
    let slots: Box<[_]> =
        HANDLERS.iter().map(|slot| slot.as_ptr().cast::<NvtxFunctionPointer>()).collect();
    // SAFETY: the tool passes two places for the answer.
    unsafe { (*table, *size) = (Box::leak(slots).as_mut_ptr(), SLOTS as u32) };
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    static CALLBACKS: NvtxExportTableCallbacks = NvtxExportTableCallbacks {
        struct_size: size_of::<NvtxExportTableCallbacks>(),
        GetModuleFunctionTable: Some(module_table),
    };
    if id == NVTX_ETID_CALLBACKS { (&raw const CALLBACKS).cast() } else { std::ptr::null() }
}

pub unsafe extern "C" fn annotate(what: Annotation, text: *const c_char, id: u64) -> u64 {
    static LOADED: Once = Once::new();
    let slot = match what {
        Annotation::Mark => NVTX_CBID_CORE_MarkA,
        Annotation::Push => NVTX_CBID_CORE_RangePushA,
        Annotation::Pop => NVTX_CBID_CORE_RangePop,
        Annotation::Start => NVTX_CBID_CORE_RangeStartA,
        Annotation::End => NVTX_CBID_CORE_RangeEnd,
        Annotation::NameThread => NVTX_CBID_CORE_NameOsThreadA,
    };
    // SAFETY: the library is the tool under test, and each slot has the signature it is called by.
    unsafe {
        LOADED.call_once(|| {
            if let Some(tool) =
                std::env::var_os("NVTX_INJECTION64_PATH").and_then(|path| loader::load(path).ok())
                && let Ok(initialize) = tool
                    .get::<unsafe extern "C" fn(NvtxGetExportTableFunc_t) -> c_int>(
                        b"InitializeInjectionNvtx2",
                    )
            {
                initialize(Some(export_table));
            }
        });
        type Handler = *mut c_void;
        let handler = HANDLERS[slot as usize].load(Relaxed);
        match what {
            _ if handler.is_null() => {}
            Annotation::Mark => transmute::<Handler, extern "C" fn(*const c_char)>(handler)(text),
            Annotation::Push => {
                _ = transmute::<Handler, extern "C" fn(*const c_char) -> c_int>(handler)(text)
            }
            Annotation::Pop => _ = transmute::<Handler, extern "C" fn() -> c_int>(handler)(),
            Annotation::Start => {
                return transmute::<Handler, extern "C" fn(*const c_char) -> u64>(handler)(text);
            }
            Annotation::End => transmute::<Handler, extern "C" fn(u64)>(handler)(id),
            Annotation::NameThread => transmute::<Handler, extern "C" fn(u32, *const c_char)>(
                handler,
            )(libc::syscall(libc::SYS_gettid) as u32, text),
        }
    }
    0
}
