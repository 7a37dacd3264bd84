// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The seccomp filter, which limits the adapter's system calls once its sockets and files are open.
//!
//! Any other call fails with `ENOSYS`. Killing the process instead would let one guest end the
//! adapter for all, by steering the C library into a rare call that it can do without, as when
//! `malloc` reads `/proc`. That error also makes the library fall back from `clone3`, whose flags a
//! filter cannot inspect, to `clone`.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// Calls that are allowed with any arguments.
const ALLOWED: &[c_long] = &[
    // File descriptors that are already open.
    libc::SYS_accept4,
    libc::SYS_close,
    libc::SYS_fstat,
    libc::SYS_lseek,
    libc::SYS_ppoll,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_shutdown,
    libc::SYS_statx,
    libc::SYS_write,
    libc::SYS_writev,
    // Memory.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Threads, time and signals.
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
];

/// Allows a call if the bits `mask` of one argument equal `value`.
fn only_if(argument: u8, mask: c_int, value: c_int) -> Result<Vec<SeccompRule>, BackendError> {
    let [mask, value] = [mask, value].map(|bits| u32::from_ne_bytes(bits.to_ne_bytes()).into());
    let test = SeccompCmpOp::MaskedEq(mask);
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?;
    Ok(vec![SeccompRule::new(vec![condition])?])
}

/// Allows a call if one argument is a null pointer.
fn only_if_null(argument: u8) -> Result<Vec<SeccompRule>, BackendError> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)?;
    Ok(vec![SeccompRule::new(vec![condition])?])
}

/// Allows `setsockopt` for the size into which the kernel segments a UDP socket's datagrams.
fn only_for_udp_segment() -> Result<Vec<SeccompRule>, BackendError> {
    let equals = |(argument, value): (u8, c_int)| {
        let value = value.unsigned_abs().into();
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value)
    };
    let conditions = [(1, libc::SOL_UDP), (2, libc::UDP_SEGMENT)].map(equals);
    Ok(vec![SeccompRule::new(Result::from_iter(conditions)?)?])
}

/// Compiles the filter. `broker` is the socket to the broker process.
fn filter(broker: RawFd) -> Result<BpfProgram, BackendError> {
    let pid = rustix::process::getpid().as_raw_nonzero().get();
    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|call| (*call, Vec::new())).collect();
    rules.extend([
        (libc::SYS_mmap, only_if(2, libc::PROT_EXEC, 0)?),
        (libc::SYS_mprotect, only_if(2, libc::PROT_EXEC, 0)?),
        (
            libc::SYS_clone,
            only_if(0, libc::CLONE_THREAD, libc::CLONE_THREAD)?,
        ),
        (libc::SYS_prctl, only_if(0, !0, libc::PR_SET_NAME)?),
        (
            libc::SYS_fcntl,
            [
                only_if(1, !0, libc::F_GETFD)?,
                only_if(1, !0, libc::F_GET_SEALS)?,
            ]
            .concat(),
        ),
        (libc::SYS_setsockopt, only_for_udp_segment()?),
        (libc::SYS_tgkill, only_if(0, !0, pid)?),
        // With an address, an inherited datagram socket could send to any other socket.
        (libc::SYS_sendto, only_if_null(4)?),
        (libc::SYS_sendmsg, only_if(0, !0, broker)?),
    ]);
    let refuse = SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, architecture)?.try_into()
}

/// Installs the filter, irreversibly, on every current and future thread of the process.
pub(crate) fn confine(broker: RawFd) -> io::Result<()> {
    (filter(broker).map_err(Into::into))
        .and_then(|program| seccompiler::apply_filter_all_threads(&program))
        .map_err(|error| io::Error::other(format!("cannot turn seccomp on: {error}")))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::net::UdpSocket;
    use std::os::unix::net::UnixDatagram;
    use std::process::Command;
    use std::thread;

    use rustix::fs::{AtFlags, CWD, unlinkat};
    use rustix::process::{getpid, test_kill_process};
    use vm_memory::MmapRegion;
    use vmm_sys_util::tempdir::TempDir;

    use super::*;

    fn map(protection: c_int) -> bool {
        let flags = libc::MAP_ANONYMOUS | libc::MAP_PRIVATE;
        MmapRegion::<()>::build(None, 4096, protection, flags).is_ok()
    }

    /// Returns the names of the attempts that succeed in a thread with this filter.
    fn successful_calls(program: Option<BpfProgram>) -> Vec<&'static str> {
        let directory = TempDir::new_with_prefix(std::env::temp_dir().join("ferrule")).unwrap();
        let [file, path] = ["file", "socket"].map(|name| directory.as_path().join(name));
        File::create(&file).unwrap();
        let _receiver = UnixDatagram::bind(&path).unwrap();
        let sender = UnixDatagram::unbound().unwrap();
        let attempt = move || {
            if let Some(program) = program {
                seccompiler::apply_filter(&program).unwrap();
            }
            let attempts = [
                ("thread", thread::spawn(|| {}).join().is_ok()),
                ("data", map(libc::PROT_READ | libc::PROT_WRITE)),
                ("unix", UnixDatagram::unbound().is_ok()),
                ("send", sender.send_to(b"?", &path).is_ok()),
                ("connect", sender.connect(&path).is_ok()),
                ("unlink", unlinkat(CWD, &file, AtFlags::empty()).is_ok()),
                ("code", map(libc::PROT_READ | libc::PROT_EXEC)),
                ("open", File::open("/dev/null").is_ok()),
                ("network", UdpSocket::bind("127.0.0.1:0").is_ok()),
                ("program", Command::new("true").status().is_ok()),
                ("signal", test_kill_process(getpid()).is_ok()),
            ];
            (attempts.into_iter())
                .filter_map(|(name, works)| works.then_some(name))
                .collect()
        };
        thread::spawn(attempt).join().unwrap()
    }

    #[test]
    fn the_filter_denies_files_networking_programs_and_executable_memory() {
        assert_eq!(successful_calls(None).len(), 11);
        assert_eq!(successful_calls(filter(-1).ok()), ["thread", "data"]);
    }
}
