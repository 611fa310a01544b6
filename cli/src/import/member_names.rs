//! The names of a tar archive's members, which are read raw so that no header can take much memory.

use gputrail_model::names::printable;
use std::io::Read;

const MAX_NAME_BYTES: usize = 4096;
const MAX_HEADER_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct MemberNames {
    /// From the header before a member whose name has over 100 bytes.
    long_name: Option<Vec<u8>>,
    /// The first member's name, which begins with the path that was packed.
    first: Option<String>,
}

impl MemberNames {
    /// Takes every member in turn. Gives the name of one that is a file and is not hidden.
    pub fn of_file<R: Read>(&mut self, member: &mut tar::Entry<R>) -> Option<String> {
        let kind = member.header().entry_type();
        if kind.is_gnu_longname() || kind.is_pax_local_extensions() {
            let mut header = Vec::new();
            member.take(MAX_HEADER_BYTES).read_to_end(&mut header).ok()?;
            self.long_name = if kind.is_gnu_longname() {
                header.split(|&byte| byte == 0).next().map(<[u8]>::to_vec)
            } else {
                let mut fields = tar::PaxExtensions::new(&header).map_while(Result::ok);
                let path = fields.find(|field| field.key_bytes() == b"path");
                path.map(|path| path.value_bytes().to_vec())
            };
            return None;
        }
        if !kind.is_file() && !kind.is_dir() {
            // The long target of a link comes between a long name and its member.
            self.long_name.take_if(|_| !kind.is_gnu_longlink());
            return None;
        }
        let name = self.long_name.take().unwrap_or_else(|| member.path_bytes().into_owned());
        let name = printable(&name, MAX_NAME_BYTES);
        let first = self.first.get_or_insert_with(|| name.clone());
        (kind.is_file() && !is_hidden(&name, first)).then_some(name)
    }
}

/// Archivers and editors add hidden files. The directory that was packed may itself lie in a hidden one.
fn is_hidden(name: &str, first: &str) -> bool {
    let first_directory = first.rsplit_once('/').map_or("", |(directory, _)| directory);
    let pairs = name.split('/').zip(first_directory.split('/'));
    let shared = pairs.take_while(|(own, its)| own == its).count();
    name.split('/').skip(shared).any(|part| part != "." && part.starts_with('.'))
}
