//! The traces in a file: itself, or the members of a tar archive.

use super::journal;
use anyhow::{Context, Result, ensure};
use gputrail_model::names::printable;
use gputrail_protocol::incident::directory::PREFIX as INCIDENT_PREFIX;
use std::io::{BufRead, BufReader, Read};

/// The size of a tar header.
pub const BLOCK_BYTES: u64 = 512;
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_OFFSET: usize = 257;
const MAX_NAME_BYTES: usize = 256;
const MAX_MEMBERS: usize = 1 << 14;
const INCOMPLETE: &str = "The archive is cut off or damaged, so traces may be missing.";

/// Judges by a file's first `BLOCK_BYTES`.
pub fn is_archive(start: &[u8]) -> bool {
    start.get(TAR_MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(TAR_MAGIC))
}

/// Notes whether it was read to its end.
struct Watched<R> {
    input: R,
    has_ended: bool,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        let length = self.input.read(bytes)?;
        self.has_ended |= length == 0 && !bytes.is_empty();
        Ok(length)
    }
}

/// Gives `each` every trace, and collects its sentences about damage.
pub fn for_each_trace(
    input: impl Read,
    mut each: impl FnMut(&mut dyn Read) -> Result<Option<String>>,
) -> Result<Vec<String>> {
    for_each_member(
        input,
        |name, member| {
            if journal::is_named(name.as_ref()) { Ok(None) } else { each(member) }
        },
    )
}

/// Whether an archive was made of a `watch`'s directory. Its members overlap in time, so they are no
/// one recording.
pub fn holds_incidents(input: impl Read) -> bool {
    let mut archive = tar::Archive::new(input);
    let Ok(members) = archive.entries() else { return false };
    for member in members.raw(true).take(MAX_MEMBERS).map_while(Result::ok) {
        let name = printable(&member.path_bytes(), MAX_NAME_BYTES);
        if BufReader::new(member).fill_buf().is_ok_and(is_manifest) {
            return false;
        }
        let file = name.rsplit('/').next().unwrap_or_default();
        if file.starts_with(INCIDENT_PREFIX) || journal::is_named(file.as_ref()) {
            return true;
        }
    }
    false
}

/// As `for_each_trace`, with each member's name. That is empty if the input is no archive.
pub fn for_each_member(
    mut input: impl Read,
    mut each: impl FnMut(&str, &mut dyn Read) -> Result<Option<String>>,
) -> Result<Vec<String>> {
    let mut start = Vec::new();
    input.by_ref().take(BLOCK_BYTES).read_to_end(&mut start)?;
    let mut input = start.chain(input);
    if !is_archive(&start) {
        return Ok(each("", &mut input)?.into_iter().collect());
    }
    let mut archive = tar::Archive::new(Watched { input, has_ended: false });
    let mut damage = Vec::new();
    let mut traces = 0;
    // Raw, or the crate would hold a long name or an extended header of any size in memory.
    for (index, member) in archive.entries()?.raw(true).enumerate() {
        ensure!(index < MAX_MEMBERS, "the archive has over {MAX_MEMBERS} members");
        if member.is_err() && traces > 0 {
            damage.push(INCOMPLETE.to_owned());
            return Ok(damage);
        }
        let member = member.context("the archive is damaged")?;
        let name = printable(&member.path_bytes(), MAX_NAME_BYTES);
        // As in Perfetto, which skips what archivers add.
        let is_hidden = name.split('/').any(|part| part != "." && part.starts_with('.'));
        if is_hidden || !member.header().entry_type().is_file() {
            continue;
        }
        let size = member.size();
        let mut member = BufReader::new(member.take(size));
        if is_manifest(member.fill_buf()?) {
            continue;
        }
        let found = each(&name, &mut member);
        std::io::copy(&mut member, &mut std::io::sink())?;
        if member.get_ref().limit() > 0 && (traces > 0 || found.is_ok()) {
            damage.push(INCOMPLETE.to_owned());
            return Ok(damage);
        }
        let found = found.with_context(|| format!("its member {name}"))?;
        damage.extend(found.map(|sentence| format!("{name}: {sentence}")));
        traces += 1;
    }
    ensure!(traces > 0, "the archive holds no trace");
    // A whole archive has a block of zeros, where the reading stops before the input ends.
    if archive.into_inner().has_ended {
        damage.push(INCOMPLETE.to_owned());
    }
    Ok(damage)
}

fn is_manifest(start: &[u8]) -> bool {
    let inside = start.trim_ascii_start().strip_prefix(b"{");
    inside.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\"perfetto_manifest\""))
}
