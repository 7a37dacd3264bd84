// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starts the process of a session: its terminal or pipes, its root, its directory and its user.

use std::{
    ffi::{CString, OsString},
    fs::File,
    io::{self, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::lchown, process::CommandExt},
    },
    path::Path,
    process::{Child, Command},
};

use rustix::{
    fs::{Mode, fchmod},
    pipe::{PipeFlags, pipe_with},
    process::{self, Gid, Uid},
    pty::{self, OpenptFlags},
    stdio,
    termios::{self, Winsize},
    thread,
};

use crate::{
    LAB_FAILED,
    guest::own_root,
    protocol::{
        Plan,
        session::{Job, Size},
    },
    user::User,
};

/// The exit statuses with which a shell reports a command that it cannot execute or find.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The command for a session without one.
const SHELL: [&str; 3] = [
    "sh",
    "-c",
    "command -v bash >/dev/null && exec bash; exec sh",
];

/// A running command, and the agent's ends of its standard streams.
pub(super) struct Started {
    pub(super) child: Child,
    pub(super) stdin: File,
    pub(super) stdout: File,
    /// `None` if the command has a terminal, which merges its two outputs.
    pub(super) stderr: Option<File>,
}

pub(super) fn resize(terminal: &File, [ws_row, ws_col]: Size) -> io::Result<()> {
    let size = Winsize {
        ws_row,
        ws_col,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(termios::tcsetwinsize(terminal, size)?)
}

/// Gives `command` a new terminal or three pipes, and returns the other ends.
fn connect(command: &mut Command, job: &Job) -> io::Result<(File, File, Option<File>)> {
    // This lets the processes of other users open /dev/stdin, /dev/stdout and /dev/stderr.
    let for_all = |fd: OwnedFd| fchmod(&fd, Mode::from(0o666)).map(|()| fd);
    if let Some(terminal) = &job.terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags)?);
        pty::unlockpt(&master)?;
        resize(&master, terminal.size)?;
        let slave = for_all(pty::ioctl_tiocgptpeer(&master, flags)?)?;
        command
            .env("TERM", &terminal.term)
            .stdin(slave.try_clone()?);
        command.stdout(slave.try_clone()?).stderr(slave);
        return Ok((master.try_clone()?, master, None));
    }
    let pipe = || pipe_with(PipeFlags::CLOEXEC).and_then(|(from, to)| Ok((for_all(from)?, to)));
    let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
    command.stdin(input).stdout(output).stderr(errors);
    Ok((stdin.into(), stdout.into(), Some(stderr.into())))
}

/// Starts a job. An error has the exit status and the message that stand for the command's.
pub(super) fn start(
    plan: &Plan,
    variables: &[(String, String)],
    job: &Job,
) -> Result<Started, (u8, String)> {
    let root = if plan.options.system.is_own() {
        own_root::ROOT
    } else {
        "/"
    };
    let user = match &job.process.user {
        Some(name) => User::find(name, Path::new(root)).map_err(|it| (LAB_FAILED, it))?,
        None => plan.user.clone().unwrap_or_else(User::root),
    };
    let shell = SHELL.map(OsString::from);
    let (program, arguments) = (job.words.split_first()).unwrap_or((&shell[0], &shell[1..]));
    let mut command = Command::new(program);
    command.args(arguments).env_clear();
    command.envs([("HOME", &user.home), ("USER", &user.name)]);
    let given = plan
        .options
        .system
        .process
        .env
        .iter()
        .chain(&job.process.env);
    command.envs(variables.iter().chain(given).cloned());

    let is_shared = |dir: &&Path| {
        plan.shares
            .iter()
            .any(|share| Path::starts_with(dir, share))
    };
    // The files of an image have lost their owners. This changes only the guest's overlay.
    let home = Path::new(&user.home);
    if user.home.starts_with("/home/") && !is_shared(&home) {
        let _ = lchown(
            format!("{root}/{}", user.home),
            Some(user.uid),
            Some(user.gid),
        );
    }
    let directory = job
        .directory
        .as_deref()
        .filter(is_shared)
        .unwrap_or(&plan.working_directory);
    let mut spawn = || {
        let (stdin, stdout, stderr) = connect(&mut command, job)?;
        enter(&mut command, root, directory, &user, job.terminal.is_some())?;
        Ok(Started {
            child: command.spawn()?,
            stdin,
            stdout,
            stderr,
        })
    };
    spawn().map_err(|error: io::Error| {
        let status = if error.kind() == ErrorKind::NotFound {
            NOT_FOUND
        } else {
            CANNOT_EXECUTE
        };
        (
            status,
            format!("cannot run {}: {error}", program.to_string_lossy()),
        )
    })
}

/// Makes `command` start in a session of its own, as `user`, in `directory` below `root`.
fn enter(
    command: &mut Command,
    root: &str,
    directory: &Path,
    user: &User,
    has_terminal: bool,
) -> io::Result<()> {
    let (root, directory) = (
        CString::new(root)?,
        CString::new(directory.as_os_str().as_bytes())?,
    );
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    let prepare = move || {
        process::setsid()?;
        if has_terminal {
            process::ioctl_tiocsctty(stdio::stdin())?;
        }
        process::chroot(root.as_c_str())?;
        process::chdir(directory.as_c_str())?;
        // The child has only one thread, so these change the whole process.
        thread::set_thread_gid(gid)?;
        Ok(thread::set_thread_uid(uid)?)
    };
    // SAFETY: The closure only makes system calls. It neither allocates nor takes a lock, so it may
    // run between `fork` and `exec`.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}
