// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs programs in a build root, through scripts/sandbox.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::cache::{Artifact, Cache};

/// A step that finishes within this time is not announced, since it had little or nothing to do.
const ANNOUNCE_DELAY: Duration = Duration::from_secs(2);

/// A builder for a command that runs under bwrap(1).
pub(crate) struct Sandbox {
    script: PathBuf,
    root: PathBuf,
    options: Vec<OsString>,
}

impl Sandbox {
    /// Creates a sandbox for the build root at `root`.
    pub(crate) fn new(cache: &Cache, root: &Path) -> Self {
        Self {
            script: cache.checkout.join("tools/lab/scripts/sandbox"),
            root: root.into(),
            options: Vec::new(),
        }
    }

    /// Creates a sandbox for the base build root.
    pub(super) fn base(cache: &Cache) -> Self {
        Self::new(cache, &cache.root)
    }

    /// Adds a bwrap(1) option.
    pub(crate) fn option(mut self, name: &str, values: &[&dyn AsRef<OsStr>]) -> Self {
        self.options.push(name.into());
        self.options
            .extend(values.iter().map(|value| value.as_ref().into()));
        self
    }

    pub(crate) fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.option("--setenv", &[&name, &value])
    }

    pub(crate) fn chdir(self, path: impl AsRef<OsStr>) -> Self {
        self.option("--chdir", &[&path])
    }

    pub(crate) fn bind(self, host: impl AsRef<OsStr>, inside: impl AsRef<OsStr>) -> Self {
        self.option("--bind", &[&host, &inside])
    }

    pub(crate) fn bind_read_only(self, host: impl AsRef<OsStr>, inside: impl AsRef<OsStr>) -> Self {
        self.option("--ro-bind", &[&host, &inside])
    }

    pub(crate) fn command(self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(self.script);
        command.env("FERRULE_LAB_ROOT", self.root);
        command.args(self.options).arg("--").args(arguments);
        command
    }

    /// Runs one of the lab's scripts as a build step, with the directory of `artifact` as its first
    /// argument.
    pub(super) fn build(
        self,
        title: &str,
        artifact: &Artifact,
        name: &str,
        arguments: &[&str],
    ) -> Result<()> {
        let start = [&script(name), artifact.sandbox_path()];
        self.step(title, artifact, &[&start, arguments].concat())
    }

    /// Runs a build step in the checkout. The step's output goes to the log of `artifact`, and only
    /// `title` is printed. If the step fails, the error holds the end of the log.
    pub(super) fn step(self, title: &str, artifact: &Artifact, arguments: &[&str]) -> Result<()> {
        let log = artifact.log();
        let output = File::create(&log)?;
        let mut command = self.chdir("/src").command(arguments);
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);

        let (running, ended) = mpsc::channel::<()>();
        let status = thread::scope(|scope| {
            scope.spawn(move || {
                if ended.recv_timeout(ANNOUNCE_DELAY) == Err(RecvTimeoutError::Timeout) {
                    eprintln!("ferrule-lab: {title}");
                }
            });
            let _running = running;
            command.status()
        });
        ensure!(
            status.context("cannot enter the build root")?.success(),
            "{title} failed:\n{}\nThe full log is in {}",
            tail(&log, 60),
            log.display()
        );
        Ok(())
    }
}

/// Returns the sandbox path of one of the lab's scripts.
pub(crate) fn script(name: &str) -> String {
    format!("/src/tools/lab/scripts/{name}")
}

/// Returns the last `count` lines of a log.
pub(crate) fn tail(log: &Path, count: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
