//! `--on-incident`.

use super::{journal, watched_server};
use crate::support::host::{Host, INJECTION_VARIABLES, Vendor, compile};
use crate::support::{ROOT, built, incidents, oracles, wait_until};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

/// A watch that saves a file whenever its program allocates, or runs a kernel whose name has `pwned`.
fn with_hook(hook: &str, more: &[&str]) -> Host {
    let triggers = ["--trigger=api:*Malloc>0ns", "--trigger=kernel:*pwned*>0ns"];
    let host = Host::new(Vendor::Hip, built("gputrail")).dormant();
    let host = host.args(["watch", "-o", "saved", "--after=0", "--cooldown=0"]).args(triggers);
    host.args(more).args(["--on-incident", hook, "--"]).args([compile("script.c", &[])])
}

fn read(directory: &Path, name: &str) -> String {
    std::fs::read_to_string(directory.join(name)).unwrap_or_default()
}

#[test]
fn a_hook_gets_the_file_and_names_only_as_text_and_is_not_traced() {
    const NAME: &str = "`touch${IFS}pwned`'\"&>pwned";
    let hook = "cat > input; env > variables; grep SigBlk /proc/self/status > blocked; echo said";
    let run = with_hook(hook, &[]).run_alone(format!("open; kernel {NAME}; launch 1"));
    let directory = run.directory.path();
    let file = incidents::files(&directory.join("saved")).remove(0).0;

    let input: serde_json::Value = serde_json::from_str(&read(directory, "input")).unwrap();
    assert!(input["sentence"].as_str().unwrap().contains(NAME), "{input}");
    assert_eq!(input["file"].as_str(), file.to_str());
    assert!(!directory.join("pwned").exists());
    let variables = read(directory, "variables");
    let ours: Vec<_> = variables.lines().filter(|line| line.starts_with("GPUTRAIL_")).collect();
    assert_eq!(ours, [format!("GPUTRAIL_INCIDENT={}", file.display())]);
    assert!(INJECTION_VARIABLES.iter().all(|name| !variables.contains(name)), "{variables}");
    assert_eq!(read(directory, "blocked"), "SigBlk:\t0000000000000000\n");
    assert!(run.stdout == "done\n" && run.stderr.contains("said\n"), "{}", run.stderr);
}

#[test]
fn hooks_that_hang_or_fail_are_reported_and_cost_no_file() {
    let hook =
        "if mkdir first 2>/dev/null; then sleep 600 & echo $! > child; wait; else exit 3; fi";
    let mut watch = with_hook(hook, &["--on-incident-timeout=2s"]).start();
    let directory = watch.directory.path().to_owned();
    watch.step("open; call Malloc 0");
    wait_until("the first hook hangs", || read(&directory, "child").ends_with('\n'));
    wait_until("a later hook has failed", || {
        watch.step("sleep 300; call Malloc 0");
        watch.stderr().contains("failed, with exit status: 3")
    });
    watch.wait_to_say("was killed after 2.00 s");
    let stat = Path::new("/proc").join(read(&directory, "child").trim());
    wait_until("its child has ended", || !read(&stat, "stat").contains("(sleep) S"));
    assert!(watch.finish().status.success());
}

#[test]
fn a_hook_does_not_keep_a_watch_from_ending() {
    let run =
        with_hook("sleep 600", &["--on-incident-timeout=1h"]).run_alone("open; call Malloc 0");
    assert!(run.status.success() && run.stderr.contains("still ran when"), "{}", run.stderr);
}

#[test]
fn the_manuals_webhook_posts_the_stalls_sentence() {
    let (Some(_), Some(_)) = (oracles::program("jq"), oracles::program("curl")) else { return };
    let manual = read(Path::new(ROOT), "docs/guide/get-alerted.md");
    let hook = manual.lines().find_map(|line| line.strip_prefix("--on-incident '")).unwrap();
    let chat = TcpListener::bind("127.0.0.1:0").unwrap();
    chat.set_nonblocking(true).unwrap();
    let options = ["--cooldown=0", "--on-incident", hook.strip_suffix('\'').unwrap()];
    let watch = watched_server(&options, "--seconds=2.5 --stall=1:1s:1s:host")
        .env("WEBHOOK_URL", format!("http://{}/", chat.local_addr().unwrap()))
        .start();

    let mut posts = String::new();
    wait_until("the stall is posted", || {
        if let Ok((mut client, _)) = chat.accept() {
            client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
            client.read_to_string(&mut posts).unwrap();
        }
        posts.contains("Rank 1 stalled")
    });
    drop(chat);
    let run = watch.finish();
    let is_posted = |line: &serde_json::Value| {
        let text =
            format!("{}: {}", line["host"].as_str().unwrap(), line["sentence"].as_str().unwrap());
        posts.contains(&format!("\"text\": {}", serde_json::json!(text)))
    };
    assert!(journal(run.directory.path()).iter().any(is_posted), "{posts}");
}
