//! `gputrail merge`: packs traces into a tar archive that Perfetto reads as one.
//!
//! The files of the first machine go in as they are, and those of every other are marked as a guest's.
//! PyTorch's profiles are converted to traces first.

use crate::messages::say;
use crate::output::destination;
use crate::output::endings::{self, Holds};
use crate::output::placing::{self, Version};
use anyhow::{Context, Result, ensure};
use gputrail_cli::import::archive::{is_archive, merged_name};
use gputrail_cli::import::perfetto::guest::Guest;
use gputrail_cli::import::perfetto::origin::Origin;
use gputrail_cli::import::perfetto::residents::Residents;
use gputrail_cli::import::pytorch::{Converter, Profile};
use gputrail_cli::run::Run;
use gputrail_kineto::{Opened, Unsuitable};
use gputrail_model::units::{counted, size};
use rustc_hash::FxHashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// Files that name no machine are from the same one if it booted at the same time, within this.
const SAME_BOOT_NS: u128 = 100_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// The archive to write. A trace or an archive that is there already is not replaced
    #[arg(short, long, value_name = "FILE", default_value = "merged.tar")]
    output: PathBuf,
    /// Traces written by gputrail or by Perfetto daemons, PyTorch profiles, or directories of them
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

struct Input<'a> {
    path: &'a Path,
    /// The trace that it has been turned into, if it is a profile or gzip data.
    converted: Option<TempPath>,
    origin: Origin,
    boot_time: u64,
    /// On the wall clock.
    booted_at: i128,
}

impl<'a> Input<'a> {
    fn open(path: &'a Path, converter: &mut Converter) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a plain file");
        let mut file = Opened::new(File::open(path)?)?;
        ensure!(!file.opening.is_empty(), Unsuitable::Damaged("the file is empty".into()));
        ensure!(!is_archive(&file.opening), "archives do not nest; name the traces in it");
        let converted = if file.is_json() {
            let profile = Profile::read(file.contents)?;
            for sentence in &profile.header.damage {
                say(format!("{}: {sentence}", path.display()));
            }
            let mut trace = NamedTempFile::new()?;
            converter.write_trace(profile, &mut trace)?;
            Some(trace.into_temp_path())
        } else if file.was_packed {
            let mut trace = NamedTempFile::new()?;
            std::io::copy(&mut file.contents, &mut trace)?;
            Some(trace.into_temp_path())
        } else {
            None
        };
        let origin = Origin::read(File::open(converted.as_deref().unwrap_or(path))?)?;
        let (boot_time, wall_time) =
            origin.clocks.context("it has no clock snapshot to place it by")?;
        let booted_at = i128::from(wall_time) - i128::from(boot_time);
        Ok(Self { path, converted, origin, boot_time, booted_at })
    }

    /// It is opened anew for each use, since there may be more traces than descriptors.
    fn trace(&self) -> std::io::Result<File> {
        File::open(self.converted.as_deref().unwrap_or(self.path))
    }

    fn shares_machine_with(&self, other: &Self) -> bool {
        match (&self.origin.boot_id, &other.origin.boot_id) {
            // Containers share a boot, but not their process ids.
            (Some(own), Some(others)) => own == others && self.origin.host == other.origin.host,
            _ => self.booted_at.abs_diff(other.booted_at) < SAME_BOOT_NS,
        }
    }
}

/// A file's device and inode.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

fn refuse_repeats(files: &[PathBuf], output: &Path) -> Result<()> {
    let mut named = FxHashSet::default();
    for path in files {
        let Some(own) = identity(path) else { continue };
        let shown = path.display();
        ensure!(identity(output) != Some(own), "{shown} is both an input and the output");
        ensure!(named.insert(own), "{shown} is named twice, and its events would count twice");
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<()> {
    let output = &options.output;
    refuse_repeats(&options.files, output)?;
    placing::refuse_trace(output, "the archive")?;
    placing::refuse_other_kind(output, placing::Kind::Archive)?;
    endings::say_if_misleading(output, Holds::Archive);
    let replaceable = Version::of(output);
    let files = Run::of(&options.files)?.files;
    let mut converter = Converter::default();
    let mut machines: Vec<Vec<Input>> = Vec::new();
    for path in &files {
        let input = match Input::open(path, &mut converter) {
            Err(error) if error.is::<Unsuitable>() && files.len() > 1 => {
                say(format!("{} is left out: {error}", path.display()));
                continue;
            }
            opened => opened.with_context(|| format!("cannot merge {}", path.display()))?,
        };
        match machines.iter_mut().find(|machine| machine[0].shares_machine_with(&input)) {
            Some(machine) => machine.push(input),
            None => machines.push(vec![input]),
        }
    }
    ensure!(!machines.is_empty(), "no file is left to merge");
    // Perfetto refuses clock snapshots that go back, and times before the first machine's boot.
    for machine in &mut machines {
        machine.sort_by_key(|input| input.boot_time);
    }
    machines.sort_by_key(|machine| machine[0].booted_at);
    let (written, bytes) = write(output, replaceable, &machines)
        .with_context(|| format!("cannot write {}", output.display()))?;
    say(format!(
        "wrote {} ({} from {}, {})",
        written.display(),
        counted(machines.iter().flatten().count() as u64, "trace", "traces"),
        counted(machines.len() as u64, "machine", "machines"),
        size(bytes)
    ));
    destination::read_back(&written, bytes);
    Ok(())
}

/// Gives the archive's name and size.
fn write(
    output: &Path,
    replaceable: Option<Version>,
    machines: &[Vec<Input>],
) -> Result<(PathBuf, u64)> {
    let is_replaceable = output.metadata().ok().is_none_or(|found| found.is_file());
    ensure!(is_replaceable, "it is not a plain file");
    let path = output.canonicalize().or_else(|_| std::path::absolute(output))?;
    let directory =
        path.parent().filter(|parent| parent.is_dir()).context("its directory does not exist")?;
    let mut whole = NamedTempFile::new_in(directory)?;
    let mut archive = tar::Builder::new(whole.as_file_mut());
    let mut number = 0;
    for (index, machine) in machines.iter().enumerate() {
        let Input { origin, booted_at, .. } = &machine[0];
        let booted_later_by = (booted_at - machines[0][0].booted_at) as u64;
        let own = match index {
            0 => Guest::FIRST,
            _ => Guest::machine((&origin.host, &origin.boot_id, booted_at), booted_later_by),
        };
        for (input, guest) in machine.iter().zip(guests(machine, own)?) {
            add(&mut archive, number, input, guest)
                .with_context(|| format!("while adding {}", input.path.display()))?;
            number += 1;
        }
    }
    archive.into_inner()?;
    let bytes = whole.as_file().metadata()?.len();
    let placed = placing::place(whole, &path, replaceable.as_ref())?;
    Ok((if placed == path { output.to_owned() } else { placed }, bytes))
}

/// For each of a machine's files: the machine itself, or a container on it if one of its pids is taken.
fn guests(inputs: &[Input], machine: Guest) -> Result<Vec<Guest>> {
    let mut containers: Vec<Residents> = Vec::new();
    let mut guests = Vec::new();
    for input in inputs {
        let residents = Residents::of(input.trace()?);
        let free = containers.iter().position(|known| !residents.clash_with(known));
        let place = free.unwrap_or(containers.len());
        containers.resize_with(containers.len().max(place + 1), Residents::default);
        containers[place].admit(residents);
        guests.push(if place == 0 { machine } else { machine.container(place) });
    }
    Ok(guests)
}

fn add(
    archive: &mut tar::Builder<&mut File>,
    number: usize,
    input: &Input,
    guest: Guest,
) -> Result<()> {
    let mut file = input.trace()?;
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o600);
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mtime(file.metadata()?.mtime().max(0) as u64);
    let name = merged_name(number, input.path, input.converted.is_some());
    let mut member = archive.append_writer(&mut header, name)?;
    if guest.is_first() {
        std::io::copy(&mut file, &mut member)?;
    } else if !guest.copy(file, input.boot_time, &mut member)? {
        let shown = input.path.display();
        say(format!("{shown} is cut off or damaged; the archive holds what comes before"));
    }
    Ok(member.finish()?)
}
