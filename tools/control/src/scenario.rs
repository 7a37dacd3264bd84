// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Scenario files, which give [`Action`]s a timeline.
//!
//! Each line has a time from the start of the scenario, and then an action as on a command line.
//! A `#` starts a comment.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use clap::{Command, FromArgMatches, Subcommand};
use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::order::{Order, Orders};
use crate::units;

/// The size of the largest scenario file, in bytes.
const MAX_SIZE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Step {
    line: usize,
    time: Duration,
    action: Action,
}

/// The actions of a scenario file, in the order of their times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scenario {
    /// The name of the file, for messages.
    name: String,
    steps: Vec<Step>,
}

/// Parses the words of a line that is not empty.
fn parse_step(
    parser: &mut Command,
    time: &str,
    words: &[&str],
) -> Result<(Duration, Action), String> {
    // A word processor turns hyphens into dashes, and clap would then blame the next word.
    if let Some(word) = words.iter().find(|word| !word.is_ascii()) {
        return Err(format!("'{word}' has a character that is not ASCII"));
    }
    let time = units::time(time).map_err(|error| format!("'{time}': {error}"))?;
    let names = Vec::from_iter(parser.get_subcommands().map(Command::get_name));
    if !words.first().is_some_and(|word| names.contains(word)) {
        let found = words
            .first()
            .map_or("nothing".into(), |word| format!("'{word}'"));
        let names = names.join(", ");
        return Err(format!("{found} follows the time; expected one of {names}"));
    }
    let matches = parser.try_get_matches_from_mut(words);
    let action = matches.and_then(|matches| Action::from_arg_matches(&matches));
    action.map(|action| (time, action)).map_err(|error| {
        // The first paragraph has the cause, and the others are about command lines.
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next();
        Vec::from_iter(cause.unwrap_or_default().split_whitespace()).join(" ")
    })
}

impl Scenario {
    /// Reads a scenario file. An error names the file and the line.
    pub fn read(path: &Path) -> Result<Self, String> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read the scenario {name}: {error}"))?;
        Self::parse(name, &bytes)
    }

    /// Parses the contents of the scenario file called `name`.
    pub fn parse(name: String, bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_SIZE {
            return Err(format!("{name}: a scenario may have at most 1 MiB"));
        }
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
        let parser = Command::new("scenario").no_binary_name(true);
        let parser = parser.disable_help_flag(true).disable_help_subcommand(true);
        let (mut parser, mut steps) = (Action::augment_subcommands(parser), Vec::new());
        for (line, text) in (1..).zip(text.split(['\n', '\r'])) {
            let code = text.split('#').next().unwrap_or_default();
            if let [time, words @ ..] = Vec::from_iter(code.split_whitespace()).as_slice() {
                let (time, action) = parse_step(&mut parser, time, words)
                    .map_err(|error| format!("{name}:{line}: {error}"))?;
                steps.push(Step { line, time, action });
            }
        }
        if steps.is_empty() {
            return Err(format!("{name}: the scenario has no action"));
        }
        steps.sort_by_key(|step| step.time);
        Ok(Self { name, steps })
    }

    fn give(
        &self,
        step: &Step,
        order: fn(Action) -> Order,
        to: &mut impl Orders,
    ) -> Result<(), String> {
        (to.execute(order(step.action.clone())).map(drop))
            .map_err(|error| format!("{}:{}: {error}", self.name, step.line))
    }

    /// Checks every action against the fabric, and changes nothing.
    pub fn check(&self, fabric: &mut impl Orders) -> Result<(), String> {
        (self.steps.iter()).try_for_each(|step| self.give(step, Order::Check, fabric))
    }

    /// Removes the actions whose time is zero, and returns them as a scenario of their own.
    #[must_use]
    pub fn take_start(&mut self) -> Self {
        let count = self.steps.partition_point(|step| step.time.is_zero());
        Self {
            name: self.name.clone(),
            steps: self.steps.drain(..count).collect(),
        }
    }

    /// Applies each action at its time from now, and stops at the first that fails.
    pub fn play(&self, fabric: &mut impl Orders) -> Result<(), String> {
        let start = Instant::now();
        self.steps.iter().try_for_each(|step| {
            thread::sleep(step.time.saturating_sub(start.elapsed()));
            self.give(step, Order::Apply, fabric)
        })
    }

    /// Returns each action with its time, for a caller that has its own clock.
    pub fn timeline(&self) -> impl Iterator<Item = (Duration, &Action)> {
        self.steps.iter().map(|step| (step.time, &step.action))
    }
}
