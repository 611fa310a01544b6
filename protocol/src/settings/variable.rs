//! A variable is its name and its parser together. The library reads a value with that parser, and
//! the command checks a value with it before it sets one.

use super::values::{unquote, unquoted};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStringExt;

/// Separates the values of an option that is given several times.
const SEPARATOR: &str = ";";

#[derive(Clone)]
pub struct Variable<T> {
    pub name: &'static str,
    parse: fn(&str) -> Result<T, String>,
}

/// A value that its variable accepts.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    name: &'static str,
    text: String,
}

impl<T> Variable<T> {
    pub(super) const fn new(name: &'static str, parse: fn(&str) -> Result<T, String>) -> Self {
        Self { name, parse }
    }

    /// The value in this process's environment. An empty variable counts as unset.
    pub fn from_environment(&self) -> Result<Option<T>, String> {
        let reader = Reader { variable: &|name| std::env::var_os(name), complain: &mut drop };
        reader.text(self.name).map(|text| (self.parse)(&text)).transpose()
    }

    /// Refuses a value that the library would ignore.
    pub fn assign(&self, text: &str) -> Result<Assignment, String> {
        let text = unquoted(text);
        if text.is_empty() {
            return Err("it is empty".into());
        }
        (self.parse)(&text)?;
        Ok(self.assign_unchecked(text))
    }

    /// For a value that is written beside its parser.
    pub(super) fn assign_unchecked(&self, text: String) -> Assignment {
        Assignment { name: self.name, text }
    }
}

impl<T> fmt::Display for Variable<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl<T> AsRef<OsStr> for Variable<T> {
    fn as_ref(&self) -> &OsStr {
        self.name.as_ref()
    }
}

/// The names and values to put in a program's environment. Several values of one variable make a list.
pub fn to_environment<'a>(
    assignments: impl IntoIterator<Item = &'a Assignment>,
) -> Vec<(&'static str, OsString)> {
    let mut environment: Vec<(&'static str, OsString)> = Vec::new();
    for Assignment { name, text } in assignments {
        match environment.iter_mut().find(|(known, _)| known == name) {
            Some((_, list)) => {
                list.push(SEPARATOR);
                list.push(text);
            }
            None => environment.push((name, text.into())),
        }
    }
    environment
}

/// Reads variables from an environment.
pub struct Reader<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<OsString>,
    pub complain: &'a mut dyn FnMut(String),
}

impl Reader<'_> {
    /// An empty variable counts as unset.
    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let value = (self.variable)(name)?.into_vec();
        let value = unquote(&value);
        (!value.is_empty()).then(|| value.to_vec())
    }

    /// No shell has expanded the tilde of a variable that a unit file or a manifest has set.
    pub fn path(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.bytes(name)?;
        match (path.strip_prefix(b"~/"), self.bytes("HOME")) {
            (Some(inside), Some(home)) => Some([&home, &b"/"[..], inside].concat()),
            _ => Some(path),
        }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        let text = unquoted(&(self.variable)(name)?.to_string_lossy());
        (!text.is_empty()).then_some(text)
    }

    /// A value that makes no sense gets a line, and counts as unset.
    pub fn get<T>(&mut self, variable: Variable<T>) -> Option<T> {
        match (variable.parse)(&self.text(variable.name)?) {
            Ok(value) => Some(value),
            Err(why) => {
                (self.complain)(format!("{variable} is ignored: {why}"));
                None
            }
        }
    }
}
