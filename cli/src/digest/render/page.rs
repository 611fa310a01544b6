//! A digest as one page that needs no script and no other file. `maud` escapes every name.

use super::{plot, words};
use crate::digest::{Cause, Digest};
use crate::render::html::{document, table};
use maud::{Markup, PreEscaped, html};

const STYLE: &str = include_str!("page.css");
/// For the lists that are folded away.
const MAX_LISTED: usize = 1000;

/// `shown` is how many causes are in view at first.
pub fn render(title: &str, digest: &Digest, shown: usize) -> String {
    let (in_view, folded) = digest.causes.split_at(shown.min(digest.causes.len()));
    let mut stalls = words::longest_stalls(digest, shown);
    let listed = MAX_LISTED.max(shown);
    if stalls.rows.len() > listed {
        stalls.rows.truncate(listed);
        stalls.caption = Some(format!("The {listed} longest stalls; --json lists all:"));
    }
    let body = html! {
        style { (PreEscaped(STYLE)) }
        @for line in words::opening(digest) { p { (line) } }
        @if !in_view.is_empty() { h2 { "Causes, by the time lost" } }
        @for (index, cause) in in_view.iter().enumerate() { (card(index, cause, digest)) }
        @if !folded.is_empty() {
            details {
                summary { (folded.len()) " more" }
                @for (index, cause) in (shown..).zip(folded).take(MAX_LISTED) { (card(index, cause, digest)) }
            }
        }
        (plot::render(digest))
        @if digest.stall_count > 0 {
            h2 { "Stalls" }
            (table(&stalls))
        }
        @for line in words::other_files(digest, shown) { p { (line) } }
        @for line in words::warnings(digest) { p.note { (line) } }
    };
    document(title, body)
}

fn card(index: usize, cause: &Cause, digest: &Digest) -> Markup {
    html! {
        div class={ "cause " (plot::colour(index)) } {
            h3 { (index + 1) ". " (words::name(cause)) }
            dl { @for (label, fact) in words::facts(cause, digest) { dt { (label) } dd { (fact) } } }
        }
    }
}
