// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A run's directory in the cache. It holds the logs and, until the run ends, the staging directory
//! with the run's private copies of the build artifacts.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::SystemTime,
};

use anyhow::{Context, Result};

use crate::build::{self, Cache};

/// The number of runs whose logs are kept.
const RUNS_KEPT: usize = 100;

pub(super) const STAGING: &str = "stage";
/// The file that a run keeps locked while it is active.
pub(super) const LOCK: &str = ".lock";

pub(super) struct RunDir {
    pub(super) path: PathBuf,
    /// A process that removes the staging directory when its standard input is closed.
    cleaner: Child,
    _in_use: Option<File>,
}

impl RunDir {
    pub(super) fn create(cache: &Cache) -> Result<Self> {
        let runs = cache.dir.join("runs");
        fs::create_dir_all(&runs)?;
        remove_leftovers(&runs)?;

        let time = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
        let path = runs.join(format!("{time}-{}", std::process::id()));
        fs::create_dir(&path)?;
        let _in_use = build::try_lock(&path.join(LOCK))?;
        // The pipe is closed however the lab ends, even by SIGKILL. The cleaner has its own process
        // group, so that it does not receive the terminal's signals.
        let cleaner = Command::new("sh")
            .args(["-c", r#"read -r _; exec rm -rf -- "$0""#])
            .arg(path.join(STAGING))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start sh")?;
        Ok(Self {
            path,
            cleaner,
            _in_use,
        })
    }

    pub(super) fn staging(&self) -> PathBuf {
        self.path.join(STAGING)
    }
}

impl Drop for RunDir {
    fn drop(&mut self) {
        // `wait` closes the cleaner's standard input before it waits.
        let _ = self.cleaner.wait();
    }
}

/// Removes the oldest runs, and any staging directory whose cleaner was killed with its run.
fn remove_leftovers(runs: &Path) -> Result<()> {
    let mut runs = Vec::from_iter(fs::read_dir(runs)?.flatten().map(|run| run.path()));
    runs.sort();
    for (age, run) in runs.iter().rev().enumerate() {
        let leftover = if age < RUNS_KEPT {
            &run.join(STAGING)
        } else {
            run
        };
        // A new run locks its directory before it creates the staging directory, so this function
        // cannot take the lock before that run does.
        if leftover.exists() {
            if let Ok(Some(_unused)) = build::try_lock(&run.join(LOCK)) {
                // If this fails, the next run tries again.
                let _ = fs::remove_dir_all(leftover);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_staging_directory_of_a_finished_run_is_removed() {
        let runs = std::env::temp_dir().join(format!("ferrule-runs-{}", std::process::id()));
        let (ended, running) = (runs.join("1"), runs.join("2"));
        for run in [&ended, &running] {
            fs::create_dir_all(run.join(STAGING).join("local")).unwrap();
        }
        let _in_use = build::try_lock(&running.join(LOCK)).unwrap();
        remove_leftovers(&runs).unwrap();
        assert!(ended.exists() && !ended.join(STAGING).exists());
        assert!(running.join(STAGING).exists());
        fs::remove_dir_all(runs).unwrap();
    }
}
