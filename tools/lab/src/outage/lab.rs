// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A run with two guests, in which the script guest/outage executes the test's requests.

use std::{
    env,
    fs::{self, File},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use ferrule_qemu::Monitor;
use rustix::process::Pid;

use super::processes::{self, Processes};
use crate::{
    build::{Cache, tail},
    guest_id::GuestId,
    run::scratch,
};

pub(super) const GUESTS: [GuestId; 2] = [GuestId(1), GuestId(2)];

/// How long a guest may take to reach a state that the test expects.
const STATE_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_PERIOD: Duration = Duration::from_millis(100);
const OUTPUT: &str = "output";

pub(super) struct Lab {
    process: Child,
    /// The guests' working directory, which holds the files of requests and replies.
    folder: PathBuf,
    /// How many requests each guest has been sent.
    requests: [u32; 2],
    last_port: u16,
}

impl Lab {
    /// Starts a run. Runs that go on at the same time need different values of `index`.
    pub(super) fn start(index: usize, options: &str) -> Result<Self> {
        let scripts = Cache::from_env()?.checkout.join("tools/lab/guest");
        let folder = env::temp_dir().join(format!("ferrule-{}-{index}", std::process::id()));
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let output = File::create(folder.join(OUTPUT))?;
        let process = Command::new(env::current_exe()?)
            .args(["run", "--guests=2", "--cpus=2", "--timeout=1800"])
            .args(options.split(' '))
            .arg("--share")
            .args([&scripts, &"--".into(), &scripts.join("outage")])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;
        Ok(Self {
            process,
            folder,
            requests: [0; 2],
            last_port: 7000,
        })
    }

    /// Returns a port number that no rping of this run has listened on.
    pub(super) fn new_port(&mut self) -> u16 {
        self.last_port += 1;
        self.last_port
    }

    pub(super) fn processes(&self) -> Result<Processes> {
        Processes::of(Pid::from_child(&self.process))
    }

    /// Connects to the monitor of a guest's QEMU, whose socket is in the run's mount namespace.
    pub(super) fn monitor(&self, guest: GuestId) -> Result<Monitor> {
        let qemu = self.processes()?.qemus[guest.index()];
        let socket = processes::path(qemu, &format!("root{}", scratch(guest, "monitor")));
        let monitor = UnixStream::connect(socket).and_then(Monitor::new);
        monitor.with_context(|| format!("cannot reach the monitor of {guest}"))
    }

    /// Returns the path of one of the files that belong to a guest's latest request.
    fn file(&self, kind: &str, guest: GuestId) -> PathBuf {
        let number = self.requests[guest.index()];
        self.folder.join(format!("{kind}.{}.{number}", guest.0))
    }

    fn send(&mut self, guest: GuestId, request: &str) -> Result<()> {
        self.requests[guest.index()] += 1;
        let unfinished = self.file("new-order", guest);
        fs::write(&unfinished, format!("{request}\n"))?;
        Ok(fs::rename(unfinished, self.file("order", guest))?)
    }

    /// Waits for a reply, and returns the request's output. The run's `--timeout` bounds the wait.
    fn receive(&mut self, guest: GuestId, request: &str) -> Result<String> {
        loop {
            let reply = fs::read_to_string(self.file("reply", guest)).unwrap_or_default();
            let lines = reply.strip_suffix('\n').unwrap_or_default();
            let (output, last) = lines.rsplit_once('\n').unwrap_or(("", lines));
            if let Some(status) = last.strip_prefix("status ") {
                ensure!(status == "0", "in {guest}, `{request}` failed:\n{lines}");
                return Ok(output.into());
            }
            if let Some(status) = self.process.try_wait()? {
                bail!("the lab ended with {status} before {guest} had answered `{request}`");
            }
            thread::sleep(POLL_PERIOD);
        }
    }

    /// Executes a request in a guest, and returns its output.
    pub(super) fn ask(&mut self, guest: GuestId, request: &str) -> Result<String> {
        self.send(guest, request)?;
        self.receive(guest, request)
    }

    /// Executes a request in both guests at the same time, and returns the output of each.
    pub(super) fn ask_both(&mut self, request: &str) -> Result<[String; 2]> {
        let [first, second] = GUESTS;
        self.send(first, request)?;
        self.send(second, request)?;
        Ok([
            self.receive(first, request)?,
            self.receive(second, request)?,
        ])
    }

    /// Repeats a request until its output is as expected.
    pub(super) fn ask_until(
        &mut self,
        guest: GuestId,
        request: &str,
        is_expected: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            let output = self.ask(guest, request)?;
            if is_expected(&output) {
                return Ok(());
            }
            ensure!(
                start.elapsed() < STATE_TIMEOUT,
                "in {guest}, `{request}` still gives {output}"
            );
        }
    }

    /// Ends the run, and fails if the lab does.
    pub(super) fn finish(&mut self) -> Result<()> {
        for guest in GUESTS {
            self.send(guest, "finish")?;
        }
        let status = self.process.wait()?;
        ensure!(status.success(), "the lab ended with {status}");
        Ok(())
    }

    /// Adds the last lines of the lab's output to an error.
    pub(super) fn explain(&self, error: &Error) -> Error {
        anyhow!("{error:#}\n{}", tail(&self.folder.join(OUTPUT), 20))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // The run's processes die with the lab, even those that are stopped.
        let _ = (self.process.kill(), self.process.wait());
        let _ = fs::remove_dir_all(&self.folder);
    }
}
