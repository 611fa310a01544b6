//! A path that differs from process to process.

use crate::host::identity;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// A path in which `%p`, `%h`, `%r` and `%%` stand for the pid, host, rank and a percent sign.
#[derive(Clone, Debug, PartialEq)]
pub struct PathPattern(pub Vec<u8>);

impl PathPattern {
    /// The absolute path for this process. A process with no rank is rank 0.
    pub fn resolve(&self) -> PathBuf {
        let path = self.expand(
            std::process::id(),
            &identity::host_name().unwrap_or_default(),
            identity::rank().unwrap_or(0),
        );
        std::path::absolute(&path).unwrap_or(path)
    }

    fn expand(&self, pid: u32, host: &str, rank: u32) -> PathBuf {
        let mut path = Vec::new();
        let mut rest = &self.0[..];
        while let [first, after @ ..] = rest {
            let text = match rest {
                [b'%', b'p', ..] => pid.to_string(),
                [b'%', b'h', ..] => host.replace('/', "_"),
                [b'%', b'r', ..] => rank.to_string(),
                [b'%', b'%', ..] => "%".to_owned(),
                _ => {
                    path.push(*first);
                    rest = after;
                    continue;
                }
            };
            path.extend(text.bytes());
            rest = &rest[2..];
        }
        OsString::from_vec(path).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;

    #[test]
    fn placeholders_are_expanded_and_the_rest_is_kept() {
        let expand = |pattern: &str| PathPattern(pattern.into()).expand(12, "node", 3);
        assert_eq!(expand("/t/%h-%r-%p.pftrace"), Path::new("/t/node-3-12.pftrace"));
        assert_eq!(expand("%%p 5%x é%"), Path::new("%p 5%x é%"));
    }
}
