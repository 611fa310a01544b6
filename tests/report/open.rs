//! `gputrail open`, with the test as the browser.

use crate::support::{Owned, gputrail, text};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

fn ask(server: &str, method: &str, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(server).unwrap(), String::new());
    write!(stream, "{method} {path} HTTP/1.1\r\nHost: {server}\r\nConnection: close\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn one_file_is_served_once_on_loopback_to_the_ui_alone() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a trace&.pftrace"), "its bytes").unwrap();
    std::fs::write(directory.path().join("other"), "not to be served").unwrap();
    let mut command = gputrail();
    command.current_dir(&directory).args(["open", "--port=0", "a trace&.pftrace"]);
    let mut open = Owned(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let address = BufReader::new(open.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = address.strip_prefix("https://ui.perfetto.dev/#!/?url=http://").unwrap();
    let url =
        url.strip_suffix("&enablePlugins=com.meta.GpuCompute,dev.perfetto.GpuByProcess").unwrap();
    let (server, path) = url.split_at(url.find('/').unwrap());
    assert!(server.starts_with("127.0.0.1:") && path.ends_with("/a_trace_.pftrace"), "{url}");

    // Browsers open connections that they never use, and the UI looks for a trace processor.
    let _unused = TcpStream::connect(server).unwrap();
    for (method, path) in
        [("POST", "/status"), ("GET", "/other"), ("GET", "/a_trace_.pftrace"), ("POST", path)]
    {
        assert!(ask(server, method, path).starts_with("HTTP/1.1 404"), "{method} {path}");
    }
    assert!(ask(server, "OPTIONS", path).starts_with("HTTP/1.1 204"));
    let answer = ask(server, "GET", path);
    assert!(
        answer.contains("Access-Control-Allow-Origin: https://ui.perfetto.dev\r\n")
            && answer.ends_with("\r\n\r\nits bytes"),
        "{answer}"
    );
    assert!(open.wait().success());
}

#[test]
fn a_missing_file_and_a_taken_port_are_named() {
    let (taken, file) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::NamedTempFile::new().unwrap());
    let port = format!("--port={}", taken.local_addr().unwrap().port());
    for (path, reason) in [
        (file.path(), "cannot listen on 127.0.0.1"),
        ("/nonexistent".as_ref(), "cannot open /nonexistent"),
    ] {
        let output = gputrail().args(["open", &port]).arg(path).output().unwrap();
        assert!(
            !output.status.success() && text(&output.stderr).contains(reason),
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
fn a_file_that_is_no_trace_is_offered_with_a_warning() {
    let directory = tempfile::tempdir().unwrap();
    for (name, contents, warns) in
        [("empty", "", true), ("stalls.jsonl", "{}", true), ("profile.json", "{}", false)]
    {
        std::fs::write(directory.path().join(name), contents).unwrap();
        let mut command = gputrail();
        command.current_dir(&directory).args(["open", "--port=0", "--no-browser", name]);
        let mut open = Owned(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(open.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(said.contains("is no trace"), warns, "{name}: {said}");
    }
}
