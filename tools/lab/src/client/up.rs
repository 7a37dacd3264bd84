// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `up`, which starts a lab in a process of its own and returns once that is ready.
//!
//! The caller stays tied to that process by three pipes until then. It shows the lab's standard
//! error, waits for a line on its standard output, and then writes a byte to its standard input. If
//! the caller is interrupted before that, the lab ends.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    process::{self, Command, Stdio},
    thread,
};

use anyhow::{Context, Result};

use crate::{LAB_FAILED, options::Options, protocol::Task, run};

/// The environment variable that marks the lab's own process.
const IS_DETACHED: &str = "FERRULE_LAB_DETACHED";

/// Starts the lab called `name`, and returns zero once its guests are ready.
pub(crate) fn up(options: &Options, name: &str) -> Result<u8> {
    if env::var_os(IS_DETACHED).is_some() {
        return stay_up(options, name);
    }
    let mut lab = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(IS_DETACHED, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = lab
        .stdin
        .take()
        .zip(lab.stdout.take())
        .zip(lab.stderr.take());
    let ((mut stdin, stdout), mut stderr) = pipes.context("the lab has no pipes")?;
    let messages = thread::spawn(move || io::copy(&mut stderr, &mut io::stderr()));
    if BufReader::new(stdout).read_line(&mut String::new())? != 0 {
        return Ok(stdin.write_all(&[0]).map(|()| 0)?);
    }
    let _ = messages.join();
    let status = lab.wait()?.code().and_then(|code| code.try_into().ok());
    Ok(status.filter(|status| *status != 0).unwrap_or(LAB_FAILED))
}

/// Runs the lab, away from the caller's terminal.
fn stay_up(options: &Options, name: &str) -> Result<u8> {
    rustix::process::setsid()?;
    let null = File::options().write(true).open("/dev/null")?;
    thread::spawn(move || match io::stdin().read_exact(&mut [0]) {
        Ok(()) => rustix::stdio::dup2_stderr(null),
        Err(_) => process::exit(LAB_FAILED.into()),
    });
    run::launch(options, Task::Stay, Some(name))
}
