//! Tells of stalls and files: of every one to the observer, and of as many as can be read on stderr.

use super::observer::Observer;
use crate::messages::say;
use gputrail_analysis::detector::lengthened;
use gputrail_analysis::report::Stall;
use gputrail_cli::import::journal;
use gputrail_model::units::time;
use gputrail_protocol::incident::directory::Outcome;
use gputrail_protocol::incident::throttle::Throttle;
use std::cmp::Reverse;
use std::path::{Path, PathBuf};

/// This many of a file's stalls get their sentences, however many lines there have been.
const SENTENCES_FOR_A_FILE: usize = 3;
const MAX_ONGOING: usize = 256;

/// What a watch says of the stalls that it finds and the files that it saves.
#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    Explaining,
    Silent,
}

/// A stall that was told while it went on.
struct Ongoing {
    stall: Stall,
    has_file: bool,
}

pub struct Herald {
    observer: Observer,
    voice: Voice,
    throttle: Throttle,
    ongoing: Vec<Ongoing>,
    /// None if the last file could not be written.
    last_file: Option<PathBuf>,
    pub files: u64,
}

impl Herald {
    pub fn new(observer: Observer, voice: Voice) -> Self {
        let throttle = Throttle::default();
        Self { observer, voice, throttle, ongoing: Vec::new(), last_file: None, files: 0 }
    }

    pub fn say(&self, line: &str) {
        if self.voice == Voice::Explaining {
            say(line);
        }
    }

    /// `reason` says why the file's trigger fired. The observer knows of `retold` already.
    pub fn tell_file(
        &mut self,
        outcome: Outcome,
        reason: &str,
        mut stalls: Vec<Stall>,
        retold: Option<Stall>,
        now: u64,
    ) {
        match outcome.file {
            Some(_) => self.say(&outcome.line),
            None => say(&outcome.line),
        }
        stalls.sort_by_key(|stall| Reverse(stall.duration_ns));
        for (index, stall) in stalls.iter().enumerate() {
            if index < SENTENCES_FOR_A_FILE || self.throttle.admits(stall.duration_ns, now) {
                self.say(&stall.sentence);
            }
            self.record(stall, outcome.file.as_deref());
        }
        if let Some(stall) = retold {
            self.say(&stall.sentence);
            stalls.push(stall);
        }
        if let Some(file) = &outcome.file {
            self.files += 1;
            self.observer.saved(file, reason, &stalls);
        }
        self.last_file = outcome.file;
    }

    /// For a stall that gets no file of its own.
    pub fn tell_stall(&mut self, stall: &Stall, is_in_last_file: bool, now: u64) {
        if self.throttle.admits(stall.duration_ns, now) {
            self.say(&stall.sentence);
        }
        let file = self.last_file.clone().filter(|_| is_in_last_file);
        self.record(stall, file.as_deref());
    }

    fn record(&mut self, stall: &Stall, file: Option<&Path>) {
        self.observer.stall(stall, file);
        if !stall.ended {
            if self.ongoing.len() == MAX_ONGOING {
                self.ongoing.remove(0);
            }
            self.ongoing.push(Ongoing { stall: stall.clone(), has_file: file.is_some() });
        }
    }

    /// For a stall that was told while it went on, and still does.
    pub fn tell_length(&mut self, start_ns: u64, duration_ns: u64) {
        if let Some(told) = self.ongoing.iter_mut().find(|told| told.stall.start_ns == start_ns) {
            let longer = lengthened(&told.stall, duration_ns);
            self.observer.stall_revised(&told.stall, &longer);
            told.stall = longer;
        }
    }

    /// For a stall that was told while it went on. True if no file was saved of it then.
    pub fn tell_end(&mut self, whole: &Stall) -> bool {
        let index = self.ongoing.iter().position(|told| told.stall.start_ns == whole.start_ns);
        let Some(Ongoing { stall, has_file }) = index.map(|index| self.ongoing.remove(index))
        else {
            return false;
        };
        self.observer.stall_revised(&stall, whole);
        self.say(&format!(
            "the stall of rank {} ended after {}",
            stall.rank,
            time(whole.duration_ns)
        ));
        !has_file
    }

    /// Counts the stalls that got no line, once that is due.
    pub fn sum_up(&mut self, now: u64) {
        if let Some(line) = self.throttle.summary(now) {
            self.say(&format!("{line}; {} has each", journal::NAME));
        }
    }
}
