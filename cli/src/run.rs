//! The files of one run: a trace, or a profile for each rank.

use crate::import::archive::drop_merges_of_others;
use crate::import::{Import, journal};
use anyhow::{Context, Result, ensure};
use gputrail_analysis::events::Consumer;
use gputrail_analysis::names::Names;
use gputrail_kineto::Unsuitable;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The files of a directory that are read have one of these, and then perhaps `.gz`.
const EXTENSIONS: [&str; 5] = [".json", ".pftrace", ".perfetto-trace", ".pb", ".tar"];

pub struct Run {
    /// The paths as they were given, fit to be shown.
    pub title: String,
    pub files: Vec<PathBuf>,
}

impl Run {
    /// A directory stands for the traces and profiles in it. A file that is named twice counts once.
    pub fn of(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            if path.is_dir() {
                files.extend(files_in(path).with_context(|| cannot_read(path))?);
            } else if !journal::is_named(path) {
                files.push(path.to_owned());
            }
        }
        let mut seen = HashSet::new();
        files.retain(|file| {
            file.metadata().ok().is_none_or(|found| seen.insert((found.dev(), found.ino())))
        });
        ensure!(!paths.is_empty(), "name a trace or a profile");
        ensure!(!files.is_empty(), "a journal holds no trace; name the incident files beside it");
        Ok(Self { title: Self::title_of(paths), files })
    }

    pub fn title_of(paths: &[impl AsRef<Path>]) -> String {
        let first = paths.first().map(|path| name_of(path.as_ref())).unwrap_or_default();
        if paths.len() > 1 { format!("{first} and {} more", paths.len() - 1) } else { first }
    }

    /// `purpose` says what needs to read the files twice.
    pub fn ensure_rereadable(&self, purpose: &str) -> Result<()> {
        for file in &self.files {
            let found = file.metadata().with_context(|| cannot_read(file))?;
            let shown = file.display();
            ensure!(found.is_file(), "{purpose} reads {shown} twice, so it needs a plain file");
        }
        Ok(())
    }

    /// Gives `consumer` the events of all the files.
    pub fn read<C: Consumer>(&self, consumer: C) -> Result<(C, Names)> {
        let mut import = Import::new(consumer);
        let mut warnings = Vec::new();
        let mut files_read = 0;
        for (index, path) in self.files.iter().enumerate() {
            let is_last_chance = files_read == 0 && index + 1 == self.files.len();
            let name = name_of(path);
            match File::open(path).map_err(Into::into).and_then(|file| import.file(file)) {
                Ok(damage) if self.files.len() == 1 => warnings = damage,
                Ok(damage) => {
                    files_read += 1;
                    warnings.extend(damage.iter().map(|sentence| format!("{name}: {sentence}")));
                }
                // An inference engine's front end leaves its profile beside those of the workers.
                Err(error) if error.is::<Unsuitable>() && !is_last_chance => {
                    warnings.push(format!("{name} is left out: {error}."));
                }
                Err(error) => return Err(error.context(cannot_read(path))),
            }
        }
        import.finish(&warnings)
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn name_of(path: &Path) -> String {
    printable(path.file_name().unwrap_or(path.as_os_str()).as_encoded_bytes(), MAX_LABEL_BYTES)
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let unpacked = name.strip_suffix(".gz").unwrap_or(&name);
        let is_recording = EXTENSIONS.iter().any(|extension| unpacked.ends_with(extension));
        if is_recording && !name.starts_with('.') && !path.is_dir() {
            files.push(path);
        }
    }
    ensure!(
        !files.is_empty(),
        "it holds no file that ends in {} or .json.gz, and its subdirectories are not read",
        EXTENSIONS.join(", ")
    );
    drop_merges_of_others(&mut files);
    files.sort();
    // Whoever has unpacked a profile to look at it often keeps both.
    let is_copy = |file: &PathBuf| {
        file.extension().is_some_and(|extension| extension == "gz")
            && files.binary_search(&file.with_extension("")).is_ok()
    };
    Ok(files.iter().filter(|file| !is_copy(file)).cloned().collect())
}
