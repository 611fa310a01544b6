//! `gputrail watch`: runs a command with the look-back on, and listens for its ranks' triggers.

use super::coordinator::{Coordinator, Message};
use crate::options::{Lookback, Settings, Variables};
use crate::{child, injection, say};
use anyhow::{Context, Result, anyhow};
use gputrail::attach::protocol::News;
use gputrail::attach::socket::{Address, Listener};
use gputrail::host::{identity, threads};
use gputrail::settings::{self, LOOKBACK, WATCH};
use gputrail::sinks::incidents::Incidents;
use gputrail::trigger::{HANG, STEP};
use gputrail_cli::report::{self, counted};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

const NEWS_PATIENCE: Duration = Duration::from_secs(2);
/// A file up to this size is read in a few seconds.
const EXPLAINED_BYTES: u64 = 64 << 20;
/// A stall that ended longer than this before the last trigger belongs to an earlier incident.
const RECENT_NS: u64 = 2_000_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// The directory for a file of each incident; it is made if need be
    #[arg(short, long, value_name = "DIR", default_value = "gputrail-incidents")]
    output: PathBuf,
    #[command(flatten)]
    lookback: Lookback,
    #[command(flatten)]
    settings: Settings,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitStatus> {
    let variables = [options.lookback.variables(), options.settings.variables()].concat();
    let mut explained_until = 0;
    watch(
        Command::new(&options.command[0]).args(&options.command[1..]),
        &options.output,
        variables,
        move |line, file| explain(line, file, &mut explained_until),
    )
}

/// The rank whose trigger came first is seldom the cause, so the report's sentence follows.
fn explain(line: String, file: &Path, explained_until: &mut u64) {
    say(line);
    let is_small = file.metadata().is_ok_and(|found| found.len() <= EXPLAINED_BYTES);
    let Some(Ok(found)) = is_small.then(|| report::read(file)) else {
        return say(format!("`gputrail report {}` explains it", file.display()));
    };
    let fired = found.triggers.last();
    let latest =
        fired.map_or(0, |fired| fired.time_ns.saturating_sub(RECENT_NS)).max(*explained_until);
    let recent =
        found.stalls.iter().map(|stall| (stall.start_ns + stall.duration_ns, &stall.sentence));
    let recent: Vec<_> = recent.filter(|&(end, _)| end > latest).take(3).collect();
    for &(end, sentence) in &recent {
        say(sentence);
        *explained_until = end.max(*explained_until);
    }
    // A limit names what was slow by itself.
    if recent.is_empty() && fired.is_none_or(|fired| [STEP, HANG].contains(&&*fired.trigger)) {
        say(
            "no single kernel, call or gap explains it; `gputrail report` shows where the time went",
        );
    }
}

pub fn watch(
    command: &mut Command,
    output: &Path,
    mut variables: Variables,
    mut on_saved: impl FnMut(String, &Path) + Send + 'static,
) -> Result<ExitStatus> {
    let directory =
        prepare(output).with_context(|| format!("cannot write into {}", output.display()))?;
    let name = format!("{:016x}", identity::random());
    variables.push((WATCH, name.clone().into()));
    // The ranks complain of a variable that cannot be read.
    let read = |variables: &Variables| {
        let given = |name: &str| {
            variables.iter().rfind(|(known, _)| *known == name).map(|(_, value)| value.clone())
        };
        settings::Settings::read(|name| given(name).or_else(|| std::env::var_os(name)), drop)
            .lookback
    };
    if read(&variables).is_none() {
        variables.push((LOOKBACK, "30s".into()));
    }
    let settings = read(&variables).context("the look-back is off")?;

    let listener = Listener::bind(&Address::of_watch(&name)).context("cannot open a socket")?;
    let ((post, messages), (done, ended)) = (mpsc::channel(), mpsc::channel());
    let (has_news, (announce, saved)) = (Arc::new(OnceLock::new()), mpsc::channel());
    let mut coordinator = Coordinator::new(
        name,
        directory.clone(),
        Incidents::new(directory.clone(), settings),
        announce,
    );
    // These threads take no signal, so that the command gets them all.
    let (from_ranks, heard) = (post.clone(), has_news.clone());
    threads::spawn("listen", move || listen(&listener, &from_ranks, &heard))
        .map_err(|why| anyhow!(why))?;
    threads::spawn("watch", move || {
        let coordinating = std::thread::spawn(move || {
            coordinator.run(&messages);
            coordinator.incidents.ignored
        });
        let files =
            saved.iter().map(|(line, file): (String, PathBuf)| on_saved(line, &file)).count();
        let _ = done.send((files, coordinating.join().unwrap_or(0)));
    })
    .map_err(|why| anyhow!(why))?;

    let status = child::run(
        command.envs(injection::variables(Some(injection::literal(&directory)), variables)?),
    )?;
    let _ = post.send(Message::CommandEnded);
    match ended.recv().unwrap_or_default() {
        _ if has_news.get().is_none() && status.success() => {
            say(format!("nothing was watched: {}", crate::record::NOT_LOADED))
        }
        (0, _) => say("no incident was saved"),
        (_, 0) => {}
        (_, ignored) => say(format!(
            "{} in a cool-down, and saved nothing",
            counted(ignored, "trigger fired", "triggers fired")
        )),
    }
    Ok(status)
}

/// Fails now, rather than at the incident.
fn prepare(output: &Path) -> Result<PathBuf> {
    anyhow::ensure!(!output.is_file(), "it is a file; name a directory");
    std::fs::create_dir_all(output)?;
    tempfile::tempfile_in(output)?;
    Ok(std::path::absolute(output)?)
}

fn listen(listener: &Listener, post: &mpsc::Sender<Message>, has_news: &OnceLock<()>) {
    std::thread::scope(|scope| {
        while let Ok(rank) = listener.accept() {
            // A rank that is stopped in the middle of a line must not hold up the others.
            scope.spawn(move || {
                if let Some(news) =
                    rank.line(NEWS_PATIENCE).ok().and_then(|line| News::parse(&line))
                {
                    has_news.get_or_init(|| ());
                    match news {
                        // Posted before it is answered, so that the rank's leaving cannot overtake it.
                        News::Fired(incident) => {
                            let _ = post.send(Message::Fired(incident));
                            let _ = rank.say("ok");
                        }
                        News::Leaving { pid } => {
                            let _ = rank.say("ok");
                            let _ = post.send(Message::Leaving(pid, rank));
                        }
                    }
                }
            });
        }
    });
}
