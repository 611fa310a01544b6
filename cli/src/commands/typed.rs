//! Takes a command line as people type or paste it, and gives clap the one that they meant.
//!
//! Only gputrail's own words are changed. The traced command and its arguments never are.

use crate::output::placing::holds_trace;
use clap::{Arg, Command};
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Editors and chat programs turn two hyphens into one of the longer ones.
const DASHES: [char; 4] = ['-', '–', '—', '−'];
const END_OF_OPTIONS: [&str; 3] = ["--", "–", "—"];
const UNITS: &str = "% ns us µs ms s sec secs second seconds millisecond milliseconds m min mins minute \
    minutes h hr hour hours b k kb ki kib mb mi mib g gb gi gib t tb ti tib";
/// Programs that are also ways to say that an option is on or off.
const SWITCHES: [&str; 3] = ["true", "false", "yes"];

/// `words` begins with our own name. `root` must have been built.
pub fn mend(words: impl IntoIterator<Item = OsString>, root: &Command) -> Vec<OsString> {
    let mut rest: VecDeque<_> = words.into_iter().collect();
    let mut mended: Vec<_> = rest.drain(..rest.len().min(2)).collect();
    if let Some(command) = mended.get(1).and_then(|name| root.find_subcommand(name)) {
        let runs_a_program = command.get_arguments().any(Arg::is_trailing_var_arg_set);
        Line { command, runs_a_program, rest: &mut rest, mended: &mut mended }.mend_options();
    }
    mended.extend(rest);
    mended
}

/// The words of one subcommand.
struct Line<'a> {
    command: &'a Command,
    runs_a_program: bool,
    rest: &'a mut VecDeque<OsString>,
    mended: &'a mut Vec<OsString>,
}

impl Line<'_> {
    fn mend_options(mut self) {
        while let Some(word) = self.rest.pop_front() {
            if is_end_of_options(&word) {
                return self.mended.push("--".into());
            }
            match word.to_str().and_then(|word| find_option(self.command, word)) {
                // `-h` is shorter than `--help`.
                _ if word == "-h" => self.mended.push(word),
                Some((option, attached)) => self.mend_option(option, attached),
                None if self.runs_a_program && !word.as_bytes().starts_with(b"-") => {
                    return self.mended.push(word);
                }
                None => self.mended.push(word),
            }
        }
    }

    fn mend_option(&mut self, option: &Arg, attached: Option<&str>) {
        let name = format!("--{}", option.get_long().unwrap_or_default());
        let is_optional = option.get_num_args().is_some_and(|count| count.min_values() == 0);
        let value = match attached {
            Some(value) => value.to_owned(),
            None if !option.get_action().takes_values() => return self.mended.push(name.into()),
            None if is_optional && self.program_comes_next() => {
                self.rest.push_front("--".into());
                return self.mended.push(name.into());
            }
            // At the end of the line, it has no word to take for its value.
            None if is_optional && self.needed_input_comes_next() => {
                return self.rest.push_back(name.into());
            }
            None => match self.take_value(option) {
                Some(value) => value,
                None => {
                    self.mended.push(name.into());
                    // A value that is not UTF-8 must not be taken for the program.
                    return self
                        .mended
                        .extend(self.rest.pop_front_if(|next| next.to_str().is_none()));
                }
            },
        };
        let kind = option.get_value_names().and_then(<[_]>::first).map(|kind| kind.as_str());
        let value = match kind.unwrap_or_default() {
            "TIME" | "SIZE" | "PERCENT" => self.with_unit(value).into(),
            "LIST" | "NAMES" => self.with_further_items(value).into(),
            "FILE" | "DIR" | "PATH" | "PAGE" => with_home(&value),
            _ => value.into(),
        };
        self.mended.push([name.into(), value].join("=".as_ref()));
    }

    /// The next word, unless it is an option.
    fn take_value(&mut self, option: &Arg) -> Option<String> {
        let word = self.rest.front()?.to_str()?.to_owned();
        let is_option =
            is_end_of_options(word.as_ref()) || find_option(self.command, &word).is_some();
        let may_be_option = word.starts_with("--") && !option.is_allow_hyphen_values_set();
        if is_option || may_be_option {
            return None;
        }
        self.rest.pop_front();
        Some(word)
    }

    /// Tells `--sample python3 app.py` from `--sample SQ_WAVES python3 app.py`.
    fn program_comes_next(&self) -> bool {
        let Some(word) = self.rest.front().filter(|_| self.runs_a_program) else { return false };
        match self.rest.get(1) {
            // No counter has a slash in its name.
            _ if word.as_bytes().contains(&b'/') => !word.as_bytes().starts_with(b"-"),
            Some(after) if is_end_of_options(after) => false,
            Some(_) if SWITCHES.iter().any(|switch| word == switch) => false,
            _ => is_program(word),
        }
    }

    /// Tells `diff --html before.pftrace after.pftrace` from `diff --html page.html a b`.
    fn needed_input_comes_next(&self) -> bool {
        let inputs = self.command.get_positionals().filter(|input| input.is_required_set());
        let is_input = |word: &OsString| Path::new(word).is_dir() || holds_trace(word.as_ref());
        inputs.count() > 1 && self.rest.front().is_some_and(is_input)
    }

    /// For `--delay 500 ms`.
    fn with_unit(&mut self, value: String) -> String {
        let is_unit =
            |word: &mut OsString| UNITS.split(' ').any(|unit| word.eq_ignore_ascii_case(unit));
        if value.ends_with(|last: char| last.is_ascii_digit())
            && let Some(unit) = self.rest.pop_front_if(is_unit)
        {
            return value + &unit.to_string_lossy();
        }
        value
    }

    /// For `--categories cuda, nvtx`, and for `--categories cuda nvtx -- python3 app.py`.
    fn with_further_items(&mut self, mut list: String) -> String {
        let is_item = |word: &OsString| {
            !word.to_string_lossy().starts_with(DASHES)
                && !word.as_bytes().contains(&b'/')
                && !is_program(word)
        };
        let items = self.rest.iter().take_while(|word| is_item(word)).count();
        let runs_to_the_end = self.rest.get(items).is_some_and(|word| is_end_of_options(word));
        for _ in 0..items {
            if (runs_to_the_end || list.ends_with([',', ';']))
                && let Some(item) = self.rest.pop_front()
            {
                list = format!("{list} {}", item.to_string_lossy());
            }
        }
        list
    }
}

fn is_end_of_options(word: &OsStr) -> bool {
    END_OF_OPTIONS.iter().any(|end| word == *end)
}

/// The option that a word names, and what follows its `=`. A long name may have one dash, capitals
/// or underscores.
fn find_option<'a, 'w>(command: &'a Command, word: &'w str) -> Option<(&'a Arg, Option<&'w str>)> {
    let bare = word.strip_prefix(DASHES)?.trim_start_matches(DASHES);
    let (name, attached) = match bare.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (bare, None),
    };
    let long = name.to_lowercase().replace('_', "-");
    let is_named = |option: &&Arg| {
        option.get_long() == Some(&long)
            || option.get_all_aliases().unwrap_or_default().contains(&long.as_str())
            || option.get_short().is_some_and(|short| name.chars().eq([short]))
    };
    Some((
        command.get_arguments().filter(|option| option.get_long().is_some()).find(is_named)?,
        attached,
    ))
}

/// Whether a bare name is a program on the `PATH`, or a file here that may be meant as one.
fn is_program(name: &OsStr) -> bool {
    let is_executable = |path: &Path| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| is_executable(&directory.join(name)))
        || is_executable(name.as_ref())
}

/// A shell leaves the tilde of `--output=~/a.pftrace` as it is.
fn with_home(path: &str) -> OsString {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(inside), Some(home)) if !Path::new("~").exists() => home.join(inside).into(),
        _ => path.into(),
    }
}
