// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starting runs, and looking at their fabrics.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ferrule_preload_abi::Peer;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_ferrule-run");
/// The time after which a run or a wait is taken to hang.
pub(crate) const WATCHDOG: Duration = Duration::from_secs(120);

/// Returns the path of the program in `helper/`, which is compiled on the first call.
pub(crate) fn helper() -> &'static str {
    const PATH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/ferrule-run-helper");
    static IS_BUILT: OnceLock<bool> = OnceLock::new();
    let build = || {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/run/helper");
        let files = fs::read_dir(directory)
            .unwrap()
            .map(|it| it.unwrap().path());
        let new = format!("{PATH}.{}", std::process::id());
        let status = Command::new("cc")
            .args(["-g", "-Wall", "-Wextra", "-pthread", "-o", &new])
            .args(files.filter(|path| path.extension().is_some_and(|it| it == "c")))
            .args(["-libverbs", "-lrdmacm"])
            .status();
        status.is_ok_and(|it| it.success()) && fs::rename(new, PATH).is_ok()
    };
    assert!(*IS_BUILT.get_or_init(build), "the helper does not build");
    PATH
}

/// Returns a command line of `ferrule-run`. Spaces separate the `options`.
pub(crate) fn command(options: &str, words: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .args(options.split_whitespace())
        .arg("--")
        .args(words);
    command
}

/// Returns a command line that runs a shell script.
pub(crate) fn shell(options: &str, script: &str) -> Command {
    command(options, &["sh", "-ec", script])
}

/// Returns a command line that runs a case of the helper. Spaces separate its arguments.
pub(crate) fn case(options: &str, case: &str) -> Command {
    let mut command = command(options, &[helper()]);
    command.args(case.split(' '));
    command
}

/// Returns a name that no other fabric has, as an option.
pub(crate) fn unique_name() -> String {
    format!("--name test-{:x}", fastrand::u64(..))
}

/// Waits for a condition that has no event.
#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WATCHDOG, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}

/// How a run has ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    /// The exit status, or minus the number of the signal that has killed the launcher.
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    /// Checks that the run has succeeded, and returns its output.
    #[track_caller]
    pub(crate) fn assert_success(self) -> String {
        self.assert(0, "").stdout
    }

    /// Checks the exit status, and that standard error contains `message`.
    #[track_caller]
    pub(crate) fn assert(self, status: i32, message: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(message),
            "expected status {status} and {message:?}, but found status {} and:\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }
}

/// A run in a process group of its own, which is killed if it hangs or if this is dropped.
pub(crate) struct Run {
    child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: File,
    _watchdog: mpsc::Sender<()>,
}

/// Runs a command with no input.
pub(crate) fn run(command: &mut Command) -> Outcome {
    Run::start(command).finish()
}

impl Run {
    pub(crate) fn start(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let command = command.stderr(stderr.try_clone().unwrap()).process_group(0);
        let mut child = command.spawn().unwrap();
        let ((_watchdog, end), pid) = (mpsc::channel(), Pid::from_child(&child));
        thread::spawn(move || {
            if end.recv_timeout(WATCHDOG) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = kill_process_group(pid, Signal::KILL);
            }
        });
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self {
            child,
            stdout,
            stderr,
            _watchdog,
        }
    }

    /// Starts a run that lasts until it is finished, and returns it with its fabric.
    pub(crate) fn hold(options: &str) -> (Self, Fabric) {
        let mut run = Self::start(&mut shell(options, "echo $FERRULE_CONTROL; exec cat"));
        let fabric = Fabric::at(&run.line());
        (run, fabric)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) fn write(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).unwrap();
    }

    fn errors(&mut self) -> String {
        let mut bytes = Vec::new();
        self.stderr.rewind().unwrap();
        self.stderr.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Returns the next line of the output.
    #[track_caller]
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        let length = self.stdout.read_line(&mut line).unwrap();
        assert_ne!(length, 0, "the output has ended: {}", self.errors());
        line.trim_end().into()
    }

    /// Ends the input, and waits for the run.
    pub(crate) fn finish(mut self) -> Outcome {
        self.child.stdin = None;
        self.wait()
    }

    /// Waits until the launcher has ended, and no process has its standard output any more.
    pub(crate) fn wait(mut self) -> Outcome {
        let mut stdout = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        let status = self.child.wait().unwrap();
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Outcome {
            status,
            stdout,
            stderr: self.errors(),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Returns a field of a process's or a thread's `status`, if that exists.
pub(crate) fn status_field(process: &Path, name: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let line = (status.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    line.split_whitespace().next().map(String::from)
}

/// Returns the directory of a process in `/proc`.
pub(crate) fn proc(pid: Pid) -> PathBuf {
    format!("/proc/{}", pid.as_raw_pid()).into()
}

pub(crate) fn is_alive(pid: Pid) -> bool {
    status_field(&proc(pid), "State").is_some_and(|state| state != "Z" && state != "X")
}

/// Runs `ferrule-ctl` outside any run.
pub(crate) fn ctl(socket: &Path, order: &str) -> Outcome {
    let mut command = Command::new(PROGRAM);
    command.arg0("ferrule-ctl").arg("--control").arg(socket);
    run(command.args(order.split(' ')))
}

/// A fabric that a test has started.
#[derive(Debug, PartialEq)]
pub(crate) struct Fabric {
    pub(crate) directory: PathBuf,
    pub(crate) pid: Pid,
}

impl Fabric {
    /// Takes the value of `FERRULE_CONTROL`.
    pub(crate) fn at(control: &str) -> Self {
        let peer = Peer::of(UnixStream::connect(control).unwrap()).unwrap();
        Self {
            directory: Path::new(control).parent().unwrap().into(),
            pid: peer.pid.unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn order(&self, order: &str) -> String {
        ctl(&self.directory.join("control"), order).assert_success()
    }

    /// Returns the ports in the status.
    pub(crate) fn ports(&self) -> Vec<Value> {
        let status: Value = serde_json::from_str(&self.order("status --json")).unwrap();
        status["ports"].as_array().unwrap().clone()
    }

    /// Returns the first adapter's QPs, other than QP1.
    pub(crate) fn qps(&self) -> Vec<Value> {
        let mut qps = self.ports()[0]["device"]["qps"].as_array().unwrap().clone();
        qps.retain(|qp| qp["qpn"] != 1);
        qps
    }

    /// Returns how many QPs, descriptors and shared mappings the fabric has.
    pub(crate) fn resources(&self) -> [usize; 3] {
        // The fabric has finished starting when it answers.
        let qps = self.qps().len();
        let descriptors = fs::read_dir(proc(self.pid).join("fd")).unwrap().count();
        let maps = fs::read_to_string(proc(self.pid).join("maps")).unwrap();
        [qps, descriptors, maps.matches(" rw-s ").count()]
    }
}
