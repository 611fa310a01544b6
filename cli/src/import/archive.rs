//! The traces in a file: itself, or the members of a tar archive.

use super::journal;
use super::member_names::MemberNames;
use anyhow::{Context, Result, anyhow, ensure};
use gputrail_kineto::Unsuitable;
use gputrail_protocol::incident::directory::PREFIX as INCIDENT_PREFIX;
use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// The size of a tar header.
pub const BLOCK_BYTES: u64 = 512;
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_OFFSET: usize = 257;
/// Of a file's name in that of a member of `merge`'s. With a number and an extension, that fits the 100
/// bytes of a tar header.
const MAX_MERGED_NAME_BYTES: usize = 80;
const CONVERTED_ENDING: &str = ".pftrace";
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
    let mut names = MemberNames::default();
    for mut member in members.raw(true).take(MAX_MEMBERS).map_while(Result::ok) {
        let Some(name) = names.of_file(&mut member) else { continue };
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

/// The name of a file in an archive of `merge`'s. Perfetto reads members in order of their names, and
/// skips those that begin with a dot.
pub fn merged_name(number: usize, file: &Path, is_converted: bool) -> String {
    let extension = if is_converted { CONVERTED_ENDING } else { "" };
    format!("{number:04}-{}{extension}", short_name(file))
}

fn short_name(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name[..name.floor_char_boundary(MAX_MERGED_NAME_BYTES)].to_owned()
}

/// Takes out of a directory's files each archive that `merge` has made of others among them.
pub fn drop_merges_of_others(files: &mut Vec<PathBuf>) {
    let names: HashSet<_> = files.iter().map(|file| short_name(file)).collect();
    let is_beside = |member: std::io::Result<tar::Entry<File>>| {
        let member = member.ok()?.path().ok()?.to_str()?.to_owned();
        let (number, name) = member.split_once('-')?;
        let original = name.strip_suffix(CONVERTED_ENDING).unwrap_or(name);
        Some(number.parse::<usize>().is_ok() && (names.contains(name) || names.contains(original)))
    };
    let is_merge_of_others = |file: &Path| {
        let mut archive = tar::Archive::new(File::open(file).ok()?);
        let mut members = archive.entries_with_seek().ok()?.raw(true).peekable();
        Some(members.peek().is_some() && members.all(|member| is_beside(member) == Some(true)))
    };
    let is_tar = |file: &Path| file.extension().is_some_and(|it| it == "tar") && file.is_file();
    files.retain(|file| !(is_tar(file) && is_merge_of_others(file) == Some(true)));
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
    let mut unsuitable = None;
    let mut names = MemberNames::default();
    for (index, member) in archive.entries()?.raw(true).enumerate() {
        ensure!(index < MAX_MEMBERS, "the archive has over {MAX_MEMBERS} members");
        if member.is_err() && traces > 0 {
            damage.push(INCOMPLETE.to_owned());
            return Ok(damage);
        }
        let mut member = member.context("the archive is damaged")?;
        let Some(name) = names.of_file(&mut member) else { continue };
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
        match found {
            Ok(sentence) => {
                damage.extend(sentence.map(|sentence| format!("{name}: {sentence}")));
                traces += 1;
            }
            Err(error) if error.is::<Unsuitable>() => {
                damage.push(format!("{name} is left out: {error}."));
                unsuitable = Some(error.context(format!("its member {name}")));
            }
            Err(error) => return Err(error.context(format!("its member {name}"))),
        }
    }
    if traces == 0 {
        return Err(unsuitable.unwrap_or_else(|| anyhow!("the archive holds no trace")));
    }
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
