//! A digest as plain text.

use super::words;
use crate::digest::Digest;
use crate::render::text::lay_out;

/// `shown` is how many causes and stalls are listed.
pub fn render(digest: &Digest, shown: usize) -> String {
    let mut lines = words::opening(digest);
    for (index, cause) in digest.causes.iter().enumerate().take(shown) {
        lines.push(format!("\n{}. {}", index + 1, words::name(cause)));
        for (label, fact) in words::facts(cause, digest) {
            lines.push(format!("   {label:<9}{fact}"));
        }
    }
    if digest.causes.len() > shown {
        lines.push(format!("\n... and {} more; --json lists all", digest.causes.len() - shown));
    }
    let mut text = lines.join("\n") + "\n";
    if digest.stall_count > 1 {
        text += "\n";
        text += &lay_out(&words::longest_stalls(digest, shown));
    }
    let notes = [words::other_files(digest, shown), words::warnings(digest)].concat();
    if !notes.is_empty() {
        text += &format!("\n{}\n", notes.join("\n"));
    }
    text
}
