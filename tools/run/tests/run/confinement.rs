// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running with few privileges, keeping users apart, and the programs that cannot be served.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;
use std::thread;

use rustix::process::geteuid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;

use crate::harness::*;

/// Two users that own nothing.
const USERS: [u32; 2] = [65532, 65533];

/// System calls that Docker's default profile refuses, or has refused, without capabilities.
const REFUSED: [i64; 27] = [
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_chroot,
    libc::SYS_fanotify_init,
    libc::SYS_fsopen,
    libc::SYS_get_mempolicy,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_kcmp,
    libc::SYS_keyctl,
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_mount,
    libc::SYS_move_pages,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_pivot_root,
    libc::SYS_process_madvise,
    libc::SYS_ptrace,
    libc::SYS_set_mempolicy,
    libc::SYS_setns,
    libc::SYS_umount2,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
];

/// Makes `calls` fail with `errno` in this thread and its children. This sets `no_new_privs`.
fn refuse(calls: &[i64], errno: i32) {
    let rules = BTreeMap::from_iter(calls.iter().map(|call| (*call, Vec::new())));
    let (error, architecture) = (
        SeccompAction::Errno(errno.unsigned_abs()),
        std::env::consts::ARCH,
    );
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        error,
        architecture.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Returns `setpriv`, which starts a program as `user`, with no capabilities.
fn switch_to(user: u32) -> Command {
    let mut command = Command::new("setpriv");
    command.args([format!("--reuid={user}"), format!("--regid={user}")]);
    command.args(["--clear-groups", "--no-new-privs"]);
    command
}

fn can_switch() -> bool {
    run(switch_to(USERS[0]).arg("true")).status == 0
}

/// A directory that is `TMPDIR` for every user, with `./ferrule-run` and `./helper`.
struct Public(TempDir);

impl Public {
    fn new() -> Self {
        let directory = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o1777)).unwrap();
        // A file that this process had open for writing could be busy in the child of another test.
        for (from, to) in [(PROGRAM, "ferrule-run"), (helper(), "helper")] {
            run(Command::new("install")
                .args([from, to])
                .current_dir(&directory))
            .assert_success();
        }
        Self(directory)
    }

    /// Returns a script that runs here with no capabilities, and as `user` if that is possible.
    fn script(&self, user: u32, script: &str) -> Command {
        let mut command = switch_to(user);
        if !can_switch() {
            println!("This process cannot switch users, so it keeps its own.");
            command = Command::new("setpriv");
            command.args(["--no-new-privs", "--inh-caps=-all", "--ambient-caps=-all"]);
            command.args(geteuid().is_root().then_some("--bounding-set=-all"));
        }
        command.args(["sh", "-ec", script]).current_dir(&self.0);
        command.env("TMPDIR", self.0.path());
        command
    }
}

#[test]
fn it_works_unprivileged_under_a_containers_seccomp_profile() {
    let script = "grep -q '^CapEff:.0*$' /proc/self/status; grep -q '^Seccomp:.2' /proc/self/status
        ./ferrule-run --adapters 2 sh -ec '
            ./helper traffic 0 1 20; ./helper stopped_target
            ./helper kills 4 1; ferrule-ctl status'";
    let (public, copies) = (
        Public::new(),
        [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev],
    );
    for also_refused in [&[][..], &copies] {
        let mut command = public.script(USERS[0], script);
        let calls = [&REFUSED, also_refused].concat();
        let confined = thread::spawn(move || {
            refuse(&calls, libc::EPERM);
            refuse(&[libc::SYS_clone3], libc::ENOSYS);
            run(&mut command)
        });
        confined.join().unwrap().assert_success();
    }
}

/// Returns the words that start a program in a new PID namespace, with the outer one's `/proc`.
fn unshare() -> &'static str {
    let ways = [
        "unshare --pid --fork",
        "unshare --map-current-user --pid --fork",
    ];
    let works =
        |way: &&str| run(Command::new("sh").args(["-c", &format!("{way} true")])).status == 0;
    ways.into_iter()
        .find(works)
        .expect("this test needs a PID namespace")
}

#[test]
fn it_works_across_pid_namespaces() {
    let (name, unshare) = (unique_name(), unshare());
    let outside = |script: String| {
        let mut command = Command::new("sh");
        Run::start(command.args(["-ec", &script, PROGRAM, helper()]))
    };
    // The command is in a child namespace, then the whole run, and then only the fabric.
    let traffic = "\"$1\" traffic 0 0 20";
    outside(format!("\"$0\" {unshare} {traffic}"))
        .finish()
        .assert_success();
    let (first, _) = Run::hold(&name);
    outside(format!("{unshare} \"$0\" {name} {traffic}"))
        .finish()
        .assert_success();
    first.finish().assert_success();
    let name = unique_name();
    let mut first = outside(format!("{unshare} \"$0\" {name} sh -c 'echo ready; cat'"));
    first.line();
    run(&mut case(&name, "traffic 0 0 20")).assert_success();
    first.finish().assert_success();

    // An orphan is found although `/proc` has other IDs. It would keep the pipe open.
    let orphan = "\"$0\" sh -c \"sleep 1000 &\" | cat";
    outside(format!("{unshare} sh -ec '{orphan}' \"$0\""))
        .finish()
        .assert_success();
}

#[test]
fn a_fabric_is_closed_to_other_users() {
    let (public, name) = (Public::new(), unique_name());
    let hold = format!("exec ./ferrule-run {name} sh -c 'echo $FERRULE_CONTROL; cat'");
    let mut owner = Run::start(&mut public.script(USERS[0], &hold));
    let fabric = Fabric::at(&owner.line());
    let [control, sessions] = ["control", "sessions"].map(|it| fabric.directory.join(it));
    for path in [&fabric.directory, &control, &sessions] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o77, 0);
    }
    if !can_switch() {
        return println!("Only the modes have been checked.");
    }
    let other = |script: String| run(&mut public.script(USERS[1], &script));
    other(format!("ls {}", fabric.directory.display())).assert(2, "Permission denied");
    for path in [control, sessions] {
        let answer = other(format!("./helper knock {}", path.display()));
        assert_eq!(answer.assert_success(), "Permission denied\n");
    }
    // The name is another fabric's for another user, and the owner's name grants that user nothing.
    let own = other(hold).assert_success();
    assert!(!Path::new(&own).starts_with(&fabric.directory));
    let socket = format!("@ferrule-run/{}/{}", USERS[0], &name["--name ".len()..]);
    let knock = format!("./helper knock {socket}");
    assert_eq!(other(knock.clone()).assert_success(), "closed\n");
    assert_eq!(
        run(&mut public.script(USERS[0], &knock)).assert_success(),
        "answered\n"
    );
    owner.finish().assert_success();

    // A run does not join a socket that another user has put at its name.
    let mut squatter =
        Run::start(&mut public.script(USERS[1], &format!("./helper occupy {socket}2")));
    squatter.line();
    let join = format!("./ferrule-run {name}2 true");
    run(&mut public.script(USERS[0], &join)).assert(125, "taken by another user");
    squatter.finish().assert_success();
}

#[test]
fn a_static_program_gets_a_message() {
    let directory = tempfile::tempdir().unwrap();
    let script = "echo 'int main(void) { return 7; }' | cc -static -xc -o program -";
    run(Command::new("sh")
        .args(["-c", script])
        .current_dir(&directory))
    .assert_success();
    let outcome = run(command("", &["./program"]).current_dir(&directory));
    outcome.assert(
        7,
        "./program is statically linked, so it will see no RDMA device",
    );
}

#[test]
fn a_setuid_program_gets_a_message() {
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join("true");
    run(Command::new("install").arg("/bin/true").arg(&copy)).assert_success();
    let is_given_away = chown(&copy, Some(USERS[0]), None).is_ok();
    fs::set_permissions(&copy, Permissions::from_mode(0o4755)).unwrap();
    // Without a second user, this needs a program that is set-user-ID already.
    let mut command = command("", &[]);
    match is_given_away {
        true => command.arg(&copy),
        false => command.args(["/usr/bin/mount", "--version"]),
    };
    let outcome = run(&mut command).assert(0, "");
    let is_foreign = is_given_away
        || fs::metadata("/usr/bin/mount")
            .is_ok_and(|it| it.mode() & 0o4000 != 0 && it.uid() != geteuid().as_raw());
    println!("The program belongs to another user: {is_foreign}.");
    assert_eq!(
        outcome.stderr.contains("is set-user-ID or set-group-ID"),
        is_foreign
    );
}

#[test]
fn a_program_that_is_not_dumpable_gets_a_message() {
    let public = Public::new();
    run(&mut public.script(USERS[0], "./ferrule-run ./helper not_dumpable_later")).assert_success();
    let outcome = run(&mut public.script(USERS[0], "./ferrule-run ./helper not_dumpable"));
    // The files in `/proc` of such a process belong to root, which therefore still has a device.
    match geteuid().is_root() && !can_switch() {
        true => assert_eq!(outcome.assert_success(), "opened\n"),
        false => assert_eq!(outcome.assert(0, "it is not dumpable").stdout, "refused\n"),
    }
}
