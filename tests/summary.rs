//! Says how many checks this run of the tests has skipped, since a skipped one looks like a pass.

#[path = "support/skips.rs"]
mod skips;

use std::collections::BTreeMap;
use std::io::{ErrorKind, Result};

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--list") {
        return Ok(());
    }
    let lines = take_list()?;
    let mut counts = BTreeMap::<&str, usize>::new();
    for why in lines.lines() {
        *counts.entry(why).or_default() += 1;
    }
    for (why, count) in &counts {
        println!("{count:5} skipped: {why}");
    }
    match counts.values().sum() {
        0usize => println!("0 checks were skipped for want of an oracle."),
        1 => println!("1 check was skipped for want of an oracle; see docs/testing.md."),
        total => {
            println!("{total} checks were skipped for want of an oracle; see docs/testing.md.")
        }
    }
    Ok(())
}

fn take_list() -> Result<String> {
    let path = skips::list();
    match std::fs::read_to_string(&path) {
        Ok(lines) => std::fs::remove_file(path).map(|()| lines),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(error),
    }
}
