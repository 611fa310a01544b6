//! The command line.

use crate::bench::Options;
use crate::sections::{self, Section};
use crate::support::host::Vendor;
use crate::tool::Tool;

const VENDORS: [Vendor; 2] = [Vendor::Cuda, Vendor::Hip];

pub struct CommandLine {
    pub sections: Vec<&'static Section>,
    pub vendors: Vec<Vendor>,
    pub options: Options,
}

/// Those that the words name, which are taken out; all if they name none.
fn pick<T: Copy>(words: &mut Vec<String>, all: &[T], name: fn(T) -> &'static str) -> Vec<T> {
    let is_named = |&item: &T| words.iter().any(|word| word == name(item));
    let named: Vec<T> = all.iter().copied().filter(is_named).collect();
    words.retain(|word| named.iter().all(|&item| word != name(item)));
    if named.is_empty() { all.to_vec() } else { named }
}

/// A bad number stays among the words.
fn number(words: &mut Vec<String>, prefix: &str) -> Option<u64> {
    let parse = |word: &String| word.strip_prefix(prefix)?.parse().ok().filter(|&value| value > 0);
    let value = words.iter().rev().find_map(parse);
    words.retain(|word| parse(word).is_none());
    value
}

impl CommandLine {
    pub fn parse(words: impl Iterator<Item = String>) -> Result<Self, String> {
        // Cargo adds this one.
        let words = &mut words.filter(|word| word != "--bench").collect();
        let sections = pick(words, &sections::ALL.each_ref(), |section| section.name);
        let vendors = pick(words, &VENDORS, Vendor::prefix);
        let options = Options {
            tools: pick(words, &Tool::COMPARED, Tool::word),
            rounds: number(words, "rounds=").unwrap_or(3) as usize,
            rate: number(words, "rate="),
        };
        let Some(unknown) = words.first() else { return Ok(Self { sections, vendors, options }) };
        Err(format!(
            "{unknown} is not understood\n\
             usage: cargo bench --bench overhead -- [SECTION...] [cuda|hip] [TOOL...] [rounds=N] [rate=N]\n\
             sections: {}\ntools: {}",
            sections::ALL.each_ref().map(|section| section.name).join(" "),
            Tool::COMPARED.map(Tool::word).join(" ")
        ))
    }
}
