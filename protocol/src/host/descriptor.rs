//! Descriptors in a process that may close them behind our back.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

/// A device and an inode. This call is safe in a forked child.
pub fn identity(descriptor: RawFd) -> Option<(u64, u64)> {
    // SAFETY: zeroed bytes are a valid `stat`, and any number may be asked about.
    unsafe {
        let mut found: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut found) == 0).then_some((found.st_dev, found.st_ino))
    }
}

/// Some servers close every descriptor and reuse the numbers. Where we cannot have a table of our
/// own, ours is therefore checked before each use, and not closed once it is another file's.
pub struct Descriptor {
    file: ManuallyDrop<File>,
    identity: Option<(u64, u64)>,
}

impl Descriptor {
    pub fn new(owned: impl Into<OwnedFd>) -> Self {
        let mut file = File::from(owned.into());
        // A host that has closed one of its standard streams may still write to the number.
        if file.as_raw_fd() <= libc::STDERR_FILENO
            && let Ok(higher) = file.try_clone()
        {
            file = higher;
        }
        Self { identity: identity(file.as_raw_fd()), file: ManuallyDrop::new(file) }
    }

    pub fn file(&self) -> io::Result<&File> {
        if self.identity.is_some() && identity(self.file.as_raw_fd()) == self.identity {
            Ok(&self.file)
        } else {
            Err(io::Error::other("the program closed its descriptor"))
        }
    }
}

impl Read for &Descriptor {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file()?.read(bytes)
    }
}

/// A SIGPIPE or SIGXFSZ goes to the writing thread, where it stays blocked.
impl Write for &Descriptor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.file().is_ok() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
