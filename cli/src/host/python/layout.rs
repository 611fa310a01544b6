//! Where each release of CPython keeps what a stack is made of, on a 64-bit machine.
//!
//! The tests hold these against real interpreters, and each process's are held against py-spy's own
//! reading before they are used.

/// `PyThreadState.next`.
pub const NEXT_THREAD: u64 = 8;
/// `PyVarObject.ob_size`, which is also where a string has its length.
pub const SIZE: u64 = 16;
/// `PyBytesObject.ob_sval`.
pub const BYTES: u64 = 32;
/// `PyASCIIObject.state`.
pub const STRING_STATE: u64 = 32;

/// The fields of `_gil_runtime_state`.
pub mod gil {
    pub const LAST_HOLDER: u64 = 8;
    pub const IS_LOCKED: u64 = 16;
    pub const SWITCHES: u64 = 24;
    /// Two conditions and two mutexes follow the numbers.
    pub const SIZE: u64 =
        32 + 2 * (size_of::<libc::pthread_cond_t>() + size_of::<libc::pthread_mutex_t>()) as u64;
}

/// Where glibc keeps a thread's id, in the block that its `pthread_t` points to.
pub const PTHREAD_TID: u64 = if cfg!(target_arch = "aarch64") { 208 } else { 720 };

/// How to get from `PyInterpreterState` to its list of threads and its collector's flag.
#[derive(Clone, Copy)]
pub enum Interpreter {
    Fixed {
        threads: u64,
        collecting: u64,
    },
    /// These move between patch releases. `_Py_DebugOffsets`, at the start of `_PyRuntime`, gives them,
    /// and the numbers here are its fields.
    Listed {
        threads: u64,
        collector: u64,
        collecting: u64,
    },
}

/// `_Py_DebugOffsets.free_threaded`.
pub const IS_FREE_THREADED: u64 = 16;

#[derive(Clone, Copy)]
pub enum Instruction {
    /// An index in a frame's field, and the older kind of line table.
    Index(u64),
    /// A pointer in a frame's field, into the bytecode at the end of the code object.
    Pointer { field: u64, bytecode: u64 },
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub interpreter: Interpreter,
    /// Before 3.12, py-spy finds the pointer to the current thread, which lies just past the GIL.
    pub is_gil_in_runtime: bool,

    pub thread_ident: u64,
    /// None where only the thread's `pthread_t` leads to its id.
    pub thread_id: Option<u64>,
    /// The pointers to follow from a thread to its innermost frame.
    pub innermost_frame: &'static [u64],

    pub frame_caller: u64,
    pub frame_code: u64,
    pub frame_instruction: Instruction,
    /// From 3.12 on, a frame whose owner is `FIRST_SHIM_OWNER` or above marks a call from C.
    pub frame_owner: Option<u64>,

    pub code_name: u64,
    pub code_file: u64,
    pub code_first_line: u64,
    pub code_line_table: u64,
    /// The tuple of the globals and attributes that the code mentions.
    pub code_mentions: u64,

    pub tuple_items: u64,
    pub ascii_text: u64,
    pub wide_text: u64,
}

pub const FIRST_SHIM_OWNER: u8 = 3;

const V3_10: Layout = Layout {
    interpreter: Interpreter::Fixed { threads: 8, collecting: 816 },
    is_gil_in_runtime: true,
    thread_ident: 176,
    thread_id: None,
    innermost_frame: &[24],
    frame_caller: 24,
    frame_code: 32,
    frame_instruction: Instruction::Index(96),
    frame_owner: None,
    code_name: 112,
    code_file: 104,
    code_first_line: 40,
    code_line_table: 120,
    code_mentions: 64,
    tuple_items: 24,
    ascii_text: 48,
    wide_text: 72,
};

const V3_11: Layout = Layout {
    interpreter: Interpreter::Fixed { threads: 16, collecting: 848 },
    thread_ident: 152,
    // It has the field, but until 3.11.2 a forked child kept its parent's value.
    thread_id: None,
    innermost_frame: &[56, 8],
    frame_caller: 48,
    frame_instruction: Instruction::Pointer { field: 56, bytecode: 184 },
    code_name: 128,
    code_file: 112,
    code_first_line: 72,
    code_line_table: 136,
    code_mentions: 32,
    ..V3_10
};

const V3_12: Layout = Layout {
    interpreter: Interpreter::Fixed { threads: 72, collecting: 312 },
    is_gil_in_runtime: false,
    thread_ident: 136,
    thread_id: Some(144),
    innermost_frame: &[56, 0],
    frame_caller: 8,
    frame_code: 0,
    frame_instruction: Instruction::Pointer { field: 56, bytecode: 192 },
    frame_owner: Some(70),
    code_first_line: 68,
    ascii_text: 40,
    wide_text: 56,
    ..V3_11
};

const V3_13: Layout = Layout {
    interpreter: Interpreter::Listed { threads: 72, collector: 80, collecting: 576 },
    thread_ident: 152,
    thread_id: Some(160),
    innermost_frame: &[72],
    frame_instruction: Instruction::Pointer { field: 56, bytecode: 200 },
    ..V3_12
};

const V3_14: Layout = Layout {
    interpreter: Interpreter::Listed { threads: 72, collector: 88, collecting: 656 },
    frame_instruction: Instruction::Pointer { field: 56, bytecode: 208 },
    frame_owner: Some(74),
    tuple_items: 32,
    ..V3_13
};

const V3_15: Layout = Layout {
    interpreter: Interpreter::Listed { threads: 72, collector: 88, collecting: 760 },
    thread_ident: 176,
    thread_id: Some(184),
    ..V3_14
};

pub const SUPPORTED: &str = "CPython 3.10 to 3.15, with the GIL";

pub fn of_version(major: u64, minor: u64) -> Option<Layout> {
    match (major, minor) {
        (3, 10) => Some(V3_10),
        (3, 11) => Some(V3_11),
        (3, 12) => Some(V3_12),
        (3, 13) => Some(V3_13),
        (3, 14) => Some(V3_14),
        (3, 15) => Some(V3_15),
        _ => None,
    }
}
