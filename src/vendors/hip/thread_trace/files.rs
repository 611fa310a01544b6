//! A thread trace's files, under the names that rocprofv3 gives them. The prefix is the pid.

use crate::host::log;
use crate::vendors::c_strings::c_bytes;
use crate::vendors::hip::agents::Agent;
use gputrail_sys::rocprofiler::*;
use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Once;

const MAX_URI_BYTES: usize = 16 << 10;

enum Content {
    /// The program may free its own copy as soon as the load returns.
    Copied(Vec<u8>),
    Uri(Vec<u8>),
}

pub struct CodeObject {
    id: u64,
    architecture: String,
    load_base: u64,
    load_size: u64,
    content: Content,
}

impl CodeObject {
    /// # Safety
    /// `object` must be the sdk's, inside the callback for its load.
    pub unsafe fn copy(
        object: &rocprofiler_callback_tracing_code_object_load_data_t,
        agent: &Agent,
    ) -> Self {
        let in_memory = object.storage_type == ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY
            && object.memory_base != 0;
        // SAFETY: the sdk keeps the memory and the URI valid during the callback.
        let content = unsafe {
            if in_memory {
                Content::Copied(
                    std::slice::from_raw_parts(
                        object.memory_base as *const u8,
                        object.memory_size as usize,
                    )
                    .into(),
                )
            } else {
                Content::Uri(c_bytes(object.uri, MAX_URI_BYTES).into())
            }
        };
        let architecture = agent.gpu.architecture.clone().unwrap_or_default().replace('/', "_");
        Self {
            id: object.code_object_id,
            architecture,
            load_base: object.load_base,
            load_size: object.load_size,
            content,
        }
    }
}

/// The path, offset and size in `file://PATH#offset=N&size=N`, whose path is percent-encoded.
fn parse_uri(uri: &[u8]) -> Option<(PathBuf, u64, u64)> {
    let uri = std::str::from_utf8(uri).ok()?.strip_prefix("file://")?;
    let (encoded, range) = uri.split_once(['#', '?']).unwrap_or((uri, ""));
    let mut pieces = encoded.split('%');
    let mut path = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        path.push(u8::from_str_radix(code, 16).ok()?);
        path.extend(rest.bytes());
    }
    let number =
        |key: &str, default: u64| match range.split('&').find_map(|pair| pair.strip_prefix(key)) {
            Some(text) => text
                .strip_prefix("0x")
                .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
                .ok(),
            None => Some(default),
        };
    Some((OsString::from_vec(path).into(), number("offset=", 0)?, number("size=", u64::MAX)?))
}

pub struct Files {
    pub directory: PathBuf,
    first_dispatch: u64,
    complained: Once,
}

impl Files {
    pub fn new(directory: PathBuf, first_dispatch: u64) -> Self {
        Self { directory, first_dispatch, complained: Once::new() }
    }

    pub fn complain(&self, why: &str) {
        self.complained.call_once(|| log::say(format!("the thread trace is incomplete: {why}")));
    }

    /// Only an engine's data comes in pieces, but appending also keeps what an earlier run left.
    fn append(&self, name: &str, fill: impl FnOnce(&mut File) -> io::Result<()>) {
        let path = self.directory.join(format!("{}_{name}", std::process::id()));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.directory);
        let mut options = File::options();
        options.create(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        if let Err(error) = made.and_then(|()| fill(&mut options.open(&path)?)) {
            self.complain(&format!("cannot write {}: {error}", path.display()));
        }
    }

    pub fn save_engine(&self, agent: u64, engine: i64, data: &[u8]) {
        let name = format!("{agent}_shader_engine_{engine}_{}.att", self.first_dispatch);
        self.append(&name, |file| file.write_all(data));
    }

    pub fn save_code_object(&self, object: &CodeObject) {
        let CodeObject { id, architecture, load_base, load_size, content } = object;
        let name = format!("{architecture}_code_object_id_{id}.out");
        self.append(&name, |file| match content {
            Content::Copied(bytes) => file.write_all(bytes),
            Content::Uri(uri) => {
                let (path, offset, size) =
                    parse_uri(uri).ok_or_else(|| io::Error::other("its source is no file"))?;
                let mut source = File::open(path)?;
                source.seek(SeekFrom::Start(offset))?;
                io::copy(&mut source.take(size), file).map(drop)
            }
        });
        // The decoder needs to know where each was loaded.
        self.append("code_objects.csv", |file| {
            let header =
                if file.metadata()?.len() == 0 { "id,load_base,load_size,file\n" } else { "" };
            writeln!(file, "{header}{id},{load_base},{load_size},{}_{name}", std::process::id())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::parse_uri;

    #[test]
    fn a_file_uri_gives_its_part_of_the_file() {
        assert_eq!(
            parse_uri(b"file:///a%20b/c.so#offset=0x1000&size=77"),
            Some(("/a b/c.so".into(), 4096, 77))
        );
        assert_eq!(parse_uri(b"file:///c.co"), Some(("/c.co".into(), 0, u64::MAX)));
        for bad in ["memory://1#offset=0", "file:///a%2", "file:///a%é", "file:///a#size=many"] {
            assert_eq!(parse_uri(bad.as_bytes()), None, "{bad}");
        }
    }
}
