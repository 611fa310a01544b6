//! One thing that the doctor has to say, and how a list of them is shown.

use gputrail_model::names::printable;
use gputrail_model::units::counted;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Something is absent that many people do not need.
    Note,
    /// A timeline can be recorded, but something else will not work or is likely a mistake.
    Warning,
    /// A recording would fail.
    Problem,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Install,
    Nvidia,
    Cupti,
    Amd,
    Rocprofiler,
    Counters,
    Machine,
    Stacks,
    Health,
    Rivals,
    Daemon,
    Variables,
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    topic: Topic,
    text: String,
    /// What to do. Only good news comes without.
    advice: Option<String>,
}

impl Topic {
    pub fn ok(self, text: impl Into<String>) -> Finding {
        Finding { level: Level::Ok, topic: self, text: text.into(), advice: None }
    }

    pub fn note(self, text: impl Into<String>, advice: impl Into<String>) -> Finding {
        Finding { level: Level::Note, advice: Some(advice.into()), ..self.ok(text) }
    }

    pub fn warning(self, text: impl Into<String>, advice: impl Into<String>) -> Finding {
        Finding { level: Level::Warning, ..self.note(text, advice) }
    }

    pub fn problem(self, text: impl Into<String>, advice: impl Into<String>) -> Finding {
        Finding { level: Level::Problem, ..self.note(text, advice) }
    }
}

pub fn render(findings: &[Finding]) -> String {
    // Paths and vendors' strings could hold a terminal's escapes.
    let line =
        |margin: &str, text: &str| format!("{margin:22}{}\n", printable(text.as_bytes(), 4096));
    let mut all = String::new();
    for Finding { level, topic, text, advice } in findings {
        all += &line(&format!("{:9}{topic:?}", format!("{level:?}")).to_lowercase(), text);
        if let Some(advice) = advice {
            all += &line("", &format!("-> {advice}"));
        }
    }
    let count = |level| findings.iter().filter(|finding| finding.level == level).count() as u64;
    let problems = count(Level::Problem);
    let warnings = count(Level::Warning);
    format!(
        "{all}\n{} to record: {}, {}.\n",
        if problems == 0 { "Ready" } else { "Not ready" },
        counted(problems, "problem", "problems"),
        counted(warnings, "warning", "warnings")
    )
}
