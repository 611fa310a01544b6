//! `gputrail report` on files that are cut off, damaged, foreign or hostile.

use super::server::{Fault, Server};
use crate::support::host::{Host, Vendor};
use crate::support::{gputrail, succeed, text};
use gputrail_model::fields::{COMPRESSED_PACKETS, PACKET, packet};
use gputrail_model::wire::Write as _;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Output;

const ADDRESS_SPACE: u64 = 400 << 20;

fn report(bytes: &[u8]) -> Output {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let mut command = gputrail();
    let cap = libc::rlimit { rlim_cur: ADDRESS_SPACE, rlim_max: ADDRESS_SPACE };
    // SAFETY: `setrlimit` is safe after a fork.
    unsafe {
        command.pre_exec(move || {
            if libc::setrlimit(libc::RLIMIT_AS, &cap) == 0 {
                Ok(())
            } else {
                Err(std::io::Error::last_os_error())
            }
        })
    };
    command.args(["report", "--json"]).arg(file.path()).output().unwrap()
}

fn compressed(packets: &[u8]) -> Vec<u8> {
    let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    deflate.write_all(packets).unwrap();
    let mut out = Vec::new();
    out.message(PACKET, |out| out.bytes(COMPRESSED_PACKETS, deflate.finish().unwrap()));
    out
}

/// A tar archive of a directory and these files.
fn archive(members: &[&[u8]]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    for (index, bytes) in members.iter().enumerate() {
        std::fs::write(directory.path().join(index.to_string()), bytes).unwrap();
    }
    succeed(std::process::Command::new("tar").arg("-cC").arg(directory.path()).arg(".")).stdout
}

#[test]
fn a_cut_off_trace_is_read_as_far_as_it_goes() {
    let run = Host::script(Vendor::Cuda).run("open; launch 10000").quiet();
    let whole = std::fs::read(run.trace().0).unwrap();
    let cut: serde_json::Value =
        serde_json::from_slice(&report(&whole[..whole.len() - 10]).stdout).unwrap();
    assert!(
        (1..20_000)
            .contains(&(cut["kernels"].as_u64().unwrap() + cut["api_calls"].as_u64().unwrap()))
    );
    assert!(
        cut["kernels"].as_u64() > Some(5000)
            && cut["warnings"][0].as_str().unwrap().contains("cut off"),
        "{cut}"
    );
}

#[test]
fn foreign_files_and_bombs_are_refused_under_a_memory_cap() {
    let mut padding = Vec::new();
    padding.message(PACKET, |out| out.bytes(900, vec![0; 8 << 20]));
    let mut sequences = Vec::new();
    for id in 0..1_100_000u32 {
        sequences.message(PACKET, |out| out.uint(packet::SEQUENCE, id));
    }
    let mut machines = Vec::new();
    for machine in 0..5000u32 {
        machines.message(PACKET, |out| {
            out.uint(packet::MACHINE, machine);
            out.uint(packet::TIMESTAMP, machine);
        });
    }
    for (bytes, reason) in [
        (b"".to_vec(), "empty"),
        (b"{\"traceEvents\":[]}".to_vec(), "no GPU work"),
        (b"\nsome text that begins as a packet does".to_vec(), "not a Perfetto trace"),
        (b"\n\xff\xff\xff\xff\x0f".to_vec(), "not a Perfetto trace"),
        (b"\x1f\x8b\x08".to_vec(), "gzip"),
        (compressed(&vec![0; 100 << 20]), "unpacks"),
        (compressed(&padding).repeat(2000), "unpacks"),
        (sequences, "over a million"),
        (machines, "over 4,096 machines"),
        (archive(&[]), "holds no trace"),
        (archive(&[b"some notes"]), "member ./0: it is not a Perfetto trace"),
        (archive(&[&compressed(&padding)[..]; 2000]), "unpacks"),
    ] {
        let output = report(&bytes);
        assert!(
            output.status.code() == Some(1) && text(&output.stderr).contains(reason),
            "{reason}: {}",
            text(&output.stderr)
        );
    }
}

#[test]
fn damage_anywhere_gives_a_report_or_a_reason() {
    let run = Host::script(Vendor::Cuda)
        .env("GPUTRAIL_SIM", "untimed=3")
        .run("open; steps 9; transfer MemcpyAsync 1 8; call Malloc 2")
        .quiet();
    let mut plain = Vec::new();
    let copy = |packet: &[u8]| {
        plain.bytes(PACKET, packet);
        Ok(())
    };
    gputrail_cli::import::perfetto::packets::for_each(
        std::fs::File::open(run.trace().0).unwrap(),
        copy,
    )
    .unwrap();
    assert_eq!(gputrail_cli::report::read_from(&plain[..]).unwrap().kernels, 6);
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..20_000 {
        let mut damaged = plain.clone();
        for _ in 0..random.u32(1..5) {
            damaged[random.usize(..plain.len())] = random.u8(..);
        }
        if let Ok(report) = gputrail_cli::report::read_from(&damaged[..]) {
            assert_eq!(report.top_kernels.iter().map(|row| row.count).sum::<u64>(), report.kernels);
            assert!(report.gpus.iter().all(|row| row.busy_ns <= row.span_ns));
            assert!(
                !gputrail_cli::render::text::render(&report)
                    .contains(|character: char| character.is_control() && character != '\n')
            );
        }
    }
}

#[test]
fn wild_times_among_several_ranks_give_a_report_and_a_page() {
    let (mut random, mut with_stalls) = (fastrand::Rng::with_seed(11), 0);
    let fault = Some((8, 1, Fault::InNoCall, 900_000_000));
    for hangs in [false, true] {
        let whole = Server { ranks: 3, steps: 10, fault, hangs, ..Server::default() }.trace();
        for _ in 0..400 {
            let mut damaged = Vec::new();
            let copy = |packet: &[u8]| {
                damaged.message(PACKET, |out| {
                    out.extend(packet);
                    if random.u32(..300) == 0 {
                        let wild = random.u64(..) >> random.u32(..64);
                        out.uint(packet::TIMESTAMP, if random.bool() { wild } else { !wild });
                    }
                });
                Ok(())
            };
            gputrail_cli::import::perfetto::packets::for_each(&whole[..], copy).unwrap();
            let page = gputrail_cli::report::page_from(std::io::Cursor::new(damaged), "").unwrap();
            with_stalls += usize::from(page.contains("class=\"rank named\""));
            assert!(!page.contains("NaN") && !page.contains("inf%"));
        }
    }
    assert!(with_stalls > 400);
}
