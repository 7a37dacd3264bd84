// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs programs in a build root, by scripts/sandbox.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{Cache, Root, cache::Product};

/// A step that ends sooner found nothing to do, and is not shown.
const QUIET_PERIOD: Duration = Duration::from_secs(2);
const PROGRESS_PERIOD: Duration = Duration::from_secs(15);

pub(crate) struct Sandbox {
    script: PathBuf,
    root: PathBuf,
    options: Vec<OsString>,
}

impl Sandbox {
    pub(crate) fn new(cache: &Cache, root: &Root) -> Self {
        Self {
            script: cache.checkout.join("tools/lab/scripts/sandbox"),
            root: root.path.clone(),
            options: Vec::new(),
        }
    }

    /// Adds an option of bwrap(1).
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

    /// Runs a step of building `product` in the checkout, with its output in the product's log and
    /// its progress on standard error.
    pub(super) fn step(self, title: &str, product: &Product, arguments: &[&str]) -> Result<()> {
        let log = product.log();
        let output = File::create(&log)?;
        let mut command = self.chdir("/src").command(arguments);
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);

        let (running, ended) = mpsc::channel::<()>();
        let status = thread::scope(|scope| {
            let log = &log;
            scope.spawn(move || show_progress(title, log, &ended));
            let _running = running;
            command.status()
        });
        ensure!(
            status.context("cannot enter the build root")?.success(),
            "{title} failed:\n{}\nThe whole log is {}",
            tail(&log, 60),
            log.display()
        );
        Ok(())
    }
}

/// The path in a sandbox of one of the lab's scripts.
pub(crate) fn script(name: &str) -> String {
    format!("/src/tools/lab/scripts/{name}")
}

fn show_progress(title: &str, log: &Path, ended: &mpsc::Receiver<()>) {
    let start = Instant::now();
    let outlasts = |period| ended.recv_timeout(period) == Err(RecvTimeoutError::Timeout);
    if outlasts(QUIET_PERIOD) {
        eprintln!("ferrule-lab: {title}");
        while outlasts(PROGRESS_PERIOD) {
            let seconds = start.elapsed().as_secs();
            let line = tail(log, 1);
            eprintln!(
                "  {:3}:{:02}  {:.68}",
                seconds / 60,
                seconds % 60,
                line.trim()
            );
        }
    }
}

/// The last `count` lines of a log.
pub(crate) fn tail(log: &Path, count: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
