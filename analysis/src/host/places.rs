//! What a stack's names tell: which frame is the program's own, and whether it waits for requests.

use crate::host_facts::{Frame, State};
use std::borrow::Borrow;
use std::sync::{Arc, LazyLock};
use wildmatch::WildMatch;

/// Installed packages that programs call, and that are never the program.
const LIBRARIES: [&str; 14] = [
    "aiohttp", "anyio", "filelock", "gevent", "grpc", "httpcore", "httpx", "msgspec", "numpy",
    "requests", "torch", "urllib3", "uvloop", "zmq",
];

/// The engines' functions under which they have no requests, however deep.
const ENGINES_IDLE_IN: [&str; 7] = [
    // vLLM's engine, and its workers.
    "_process_input_queue",
    "acquire_read",
    // SGLang.
    "recv_requests",
    "self_check_during_idle",
    "maybe_sleep_on_idle",
    "on_idle",
    // TensorRT-LLM, where it is a range as well.
    "_fetch_new_requests",
];

/// The names that programs give their own waits for requests.
static IDLE_NAMES: LazyLock<Vec<WildMatch>> = LazyLock::new(|| {
    let verbs = ["wait", "await", "poll", "recv", "receive", "next", "get", "fetch", "accept"];
    let of_requests = verbs.map(|verb| [format!("{verb}_*request"), format!("{verb}_*requests")]);
    let others = ["wait_*work", "wait_*job", "wait_*input", "poll_*work", "poll_*queue", "poll"];
    let of_idling = ["idle", "idle_loop", "idle_wait", "busy_poll"];
    let globs =
        of_requests.as_flattened().iter().map(String::as_str).chain(others).chain(of_idling);
    globs.map(WildMatch::new_case_insensitive).collect()
});

/// The library modules in which a thread waits for input, with the functions that do so.
const WAITS: [(&str, &[&str]); 12] = [
    ("queue.py", &["get", "get_nowait", "empty", "qsize"]),
    ("multiprocessing/queues.py", &["get", "get_nowait", "empty", "qsize"]),
    ("multiprocessing/connection.py", &["recv", "recv_bytes", "poll", "wait", "accept"]),
    ("selectors.py", &["select"]),
    ("socket.py", &["accept", "readinto"]),
    ("ssl.py", &["accept", "recv", "recv_into", "read"]),
    ("socketserver.py", &["serve_forever", "handle_request"]),
    ("http/server.py", &["handle_one_request"]),
    ("asyncio/base_events.py", &["run_forever"]),
    ("asyncio/runners.py", &["run"]),
    ("concurrent/futures/thread.py", &["_worker"]),
    ("zmq/", &["poll", "recv", "recv_multipart", "recv_pyobj", "recv_json", "recv_string"]),
];

/// A wait under one of these is for the program's own errand, and not for a request.
const ERRANDS: [&str; 8] = [
    "torch/utils/data/",
    "subprocess.py",
    "http/client.py",
    "urllib3/",
    "httpcore/",
    "grpc/",
    "logging/",
    "concurrent/futures/_base.py",
];

/// The path of a library's file from its package on. None for a file of the program.
fn library_path(file: &str) -> Option<&str> {
    if file.starts_with("<frozen ") {
        return Some(file);
    }
    if let Some((_, path)) = file.rsplit_once("-packages/") {
        let package = path.split('/').next()?;
        return LIBRARIES.contains(&package).then_some(path);
    }
    let (before, after) = file.rsplit_once("/python3.")?;
    let is_standard = before.ends_with("/lib") || before.ends_with("/lib64");
    is_standard.then_some(after.split_once('/')?.1)
}

/// `get` for `Queue.get`, which is how Python names it from 3.11 on.
fn bare_name(frame: &Frame) -> &str {
    frame.function.rsplit('.').next().unwrap_or_default()
}

fn is_own(frame: &Frame) -> bool {
    // Comprehensions and lambdas belong to the function around them.
    let is_nameless = bare_name(frame).starts_with('<') && bare_name(frame) != "<module>";
    !is_nameless && library_path(&frame.file).is_none()
}

/// The position of the program's own innermost frame, or else 0.
pub fn own_position(stack: &[impl Borrow<Frame>]) -> usize {
    stack.iter().position(|frame| is_own(frame.borrow())).unwrap_or(0)
}

/// The program's own innermost frame, as in "trim_sessions (cache.py:88)".
pub fn describe(stack: &[impl Borrow<Frame>]) -> Option<String> {
    let Frame { function, file, line } = stack.get(own_position(stack))?.borrow();
    Some(format!("{function} ({}:{line})", file.rsplit('/').next().unwrap_or_default()))
}

/// The library frames that the program's own innermost frame has called, with their paths.
fn library_calls(stack: &[Arc<Frame>]) -> impl Iterator<Item = (&str, &str)> {
    let called = stack.iter().take_while(|frame| !is_own(frame));
    called.filter_map(|frame| Some((library_path(&frame.file)?, bare_name(frame))))
}

pub fn is_errand(stack: &[Arc<Frame>]) -> bool {
    library_calls(stack).any(|(path, _)| ERRANDS.iter().any(|errand| path.starts_with(errand)))
}

pub fn is_engines_idle_name(name: &str) -> bool {
    ENGINES_IDLE_IN.contains(&name)
}

/// Whether any function in the stack matches, by its bare or its qualified name.
pub fn is_under(stack: &[Arc<Frame>], matches: impl Fn(&str) -> bool) -> bool {
    stack.iter().any(|frame| matches(bare_name(frame)) || matches(&frame.function))
}

/// Whether this is how programs commonly wait for input.
pub fn is_usual_wait(state: State, stack: &[Arc<Frame>]) -> bool {
    let Some(own) = stack.get(own_position(stack)) else { return false };
    let is_wait = |(path, function): (&str, &str)| {
        WAITS.iter().any(|(module, waits)| path.starts_with(module) && waits.contains(&function))
    };
    let name = bare_name(own).trim_start_matches('_');
    matches!(state, State::Receive | State::Polling)
        || library_calls(stack).any(is_wait)
        || IDLE_NAMES.iter().any(|glob| glob.matches(name))
}
