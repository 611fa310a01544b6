//! Holds a rank's window until the incident's file is written.
//!
//! It is in memory, so that a slow disk holds up no fetching. Beyond a budget for all windows together
//! it goes into a file with no name, which a watch that is killed does not leave behind.

use gputrail_protocol::incident::directory::{IncidentDirectory, is_full};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_MEMORY_BYTES: usize = 64 << 20;

/// What all spools hold in memory. Relaxed: it guards no memory.
static MEMORY_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Spool {
    directory: IncidentDirectory,
    beginning: Vec<u8>,
    rest: Option<File>,
}

impl Spool {
    pub fn new(directory: &IncidentDirectory) -> Self {
        Self { directory: directory.clone(), beginning: Vec::new(), rest: None }
    }

    /// Reads it from its start.
    pub fn read(&self) -> io::Result<Box<dyn Read + '_>> {
        let Some(mut rest) = self.rest.as_ref() else { return Ok(Box::new(&self.beginning[..])) };
        rest.rewind()?;
        Ok(Box::new(self.beginning.chain(rest)))
    }

    fn write_to_file(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.rest {
            Some(file) => file.write(bytes),
            None => {
                std::fs::create_dir_all(&self.directory.path)?;
                self.rest.insert(tempfile::tempfile_in(&self.directory.path)?).write(bytes)
            }
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.rest.is_none() && MEMORY_BYTES.load(Relaxed) + bytes.len() <= MAX_MEMORY_BYTES {
            MEMORY_BYTES.fetch_add(bytes.len(), Relaxed);
            return self.beginning.write(bytes);
        }
        match self.write_to_file(bytes) {
            Err(error)
                if is_full(&error) && self.directory.make_room(bytes.len() as u64, &error) =>
            {
                self.write_to_file(bytes)
            }
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        MEMORY_BYTES.fetch_sub(self.beginning.len(), Relaxed);
    }
}
