//! A stall's Python stack, for the page.

use gputrail_analysis::host::places::own_position;
use gputrail_analysis::report::Stall;
use maud::{Markup, html};

/// Puts the stack beside the picture of the ranks, if the stall has one.
pub fn beside(stall: &Stall, picture: Markup) -> Markup {
    let Some(frames) = &stall.stack else { return picture };
    let own = own_position(frames);
    html! {
        div.beside {
            div { (picture) }
            aside {
                p.note {
                    "The Python stack"
                    @if let Some(thread) = &stall.thread { " of the thread " (thread) }
                    ", innermost first"
                }
                ol.frames {
                    @for (position, frame) in frames.iter().enumerate() {
                        li.own[position == own] {
                            (frame.function) " "
                            span.note title=(frame.file) {
                                (frame.file.rsplit('/').next().unwrap_or_default()) ":" (frame.line)
                            }
                        }
                    }
                }
            }
        }
    }
}
