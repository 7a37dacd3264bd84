// SPDX-License-Identifier: GPL-2.0 OR MIT

//! This process's connection to the fabric.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, Ordering};
use std::{hash, ptr};

use ferrule_preload_abi::{self as abi, Mailbox, Peer, Reply, Request};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{PTracer, Pid, getpid};
use rustix::thread::Timespec;
use rustix::thread::futex::{self, Flags};

/// The time between two attempts at a call that waits for ARP.
const RETRY_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 1_000_000,
};

/// The latest session of this process or of an ancestor. A session is never freed.
static LATEST: AtomicPtr<Session> = AtomicPtr::new(ptr::null_mut());

/// The ID of this process or of an ancestor, if the program has called `PR_SET_PTRACER` there.
pub(crate) static HAS_PTRACER: AtomicI32 = AtomicI32::new(0);

/// Returns the directory from which this library was loaded, which is the fabric's.
pub(crate) fn directory() -> &'static [u8] {
    static DIRECTORY: OnceLock<&[u8]> = OnceLock::new();
    DIRECTORY.get_or_init(|| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: On success `dladdr` fills in `info`. The name lasts while this library is loaded.
        let path = unsafe {
            match libc::dladdr(ptr::from_ref(&LATEST).cast(), info.as_mut_ptr()) {
                0 => c"",
                _ => CStr::from_ptr(info.assume_init().dli_fname),
            }
        };
        let mut parts = path.to_bytes().rsplitn(2, |byte| *byte == b'/');
        parts.nth(1).unwrap_or_default()
    })
}

/// How a call has ended, if it has not failed.
pub(crate) enum Outcome {
    /// It has succeeded, and may have opened a file.
    Done(Option<OwnedFd>),
    /// See [`Reply::Blocked`].
    Blocked,
}

/// The exclusive use of a session, from a request until its reply.
///
/// Signals are blocked meanwhile, as they are held back during a system call. A handler may use the
/// device, call `exit` or jump away.
///
/// Threads get their exchanges in the order in which they ask. Otherwise one that tears a connection
/// down could hold off another's read of an event for so long that the event is withdrawn.
struct Exchange {
    session: &'static Session,
    mask: libc::sigset_t,
}

impl Exchange {
    fn begin(session: &'static Session) -> Self {
        let (mut all, mut mask) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: Zeros are a valid set.
        let mask = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), mask.as_mut_ptr());
            mask.assume_init()
        };
        let ticket = session.next_ticket.fetch_add(1, Ordering::SeqCst);
        loop {
            match session.now_serving.load(Ordering::SeqCst) {
                current if current == ticket => return Self { session, mask },
                current => _ = futex::wait(&session.now_serving, Flags::PRIVATE, current, None),
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let now_serving = &self.session.now_serving;
        let next = now_serving.fetch_add(1, Ordering::SeqCst).wrapping_add(1);
        if self.session.next_ticket.load(Ordering::SeqCst) != next {
            let _ = futex::wake(now_serving, Flags::PRIVATE, i32::MAX.unsigned_abs());
        }
        // SAFETY: The set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.mask, ptr::null_mut()) };
    }
}

pub(crate) struct Session {
    owner: Pid,
    /// The program may close this descriptor, and its number may then be reused.
    socket: RawFd,
    inode: u64,
    /// A ticket lock, which an [`Exchange`] holds.
    next_ticket: AtomicU32,
    now_serving: AtomicU32,
    pub(crate) mailbox: Mailbox,
    /// Whether a thread serves the mailbox.
    pub(crate) is_served: AtomicBool,
}

impl Session {
    /// Returns whether this process or an ancestor has ever had a session.
    pub(crate) fn has_started() -> bool {
        !LATEST.load(Ordering::Relaxed).is_null()
    }

    /// Returns this process's session, if it has one.
    pub(crate) fn existing() -> Option<&'static Self> {
        Self::if_usable(LATEST.load(Ordering::Acquire))
    }

    fn if_usable(latest: *mut Self) -> Option<&'static Self> {
        // SAFETY: `LATEST` holds only null and leaked boxes.
        let session = unsafe { latest.as_ref() }.filter(|it| it.owner == getpid())?;
        let status = rustix::fs::fstat(session.socket()).ok()?;
        (status.st_ino == session.inode).then_some(session)
    }

    /// Returns this process's session, which is started if necessary.
    pub(crate) fn current() -> Result<&'static Self, Errno> {
        let latest = LATEST.load(Ordering::Acquire);
        if let Some(session) = Self::if_usable(latest) {
            return Ok(session);
        }
        let session = Box::into_raw(Box::new(Self::start().map_err(complain)?));
        match LATEST.compare_exchange(latest, session, Ordering::AcqRel, Ordering::Acquire) {
            // SAFETY: The box is leaked.
            Ok(_) => Ok(unsafe { &*session }),
            // Another thread has been quicker.
            Err(_) => {
                // SAFETY: No other thread has seen the new value, which owns its socket.
                unsafe { drop(OwnedFd::from_raw_fd(Box::from_raw(session).socket)) };
                Self::current()
            }
        }
    }

    fn start() -> Result<Self, (&'static str, Errno)> {
        let open = |path: &CStr, access| {
            rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty()).map_err(|error| {
                match error {
                    Errno::ACCESS => (
                        "it is not dumpable, so it cannot open its memory in /proc",
                        error,
                    ),
                    _ => ("it cannot open its own files in /proc", error),
                }
            })
        };
        // `/proc/self` has no memory once the main thread has exited.
        let memory = open(c"/proc/thread-self/mem", OFlags::RDWR)?;
        let status = open(c"/proc/self/stat", OFlags::RDONLY)?;
        let greet = || {
            let path = [directory(), b"/", abi::SOCKET.as_bytes()].concat();
            let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
            let mut socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
            // A program that has closed its standard streams may still write to them.
            if socket.as_raw_fd() <= libc::STDERR_FILENO {
                socket = rustix::io::fcntl_dupfd_cloexec(&socket, libc::STDERR_FILENO + 1)?;
            }
            let address = SocketAddrUnix::new(path.as_slice())?;
            rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address))?;
            // Yama lets the fabric use `process_vm_readv` only if it is this process's one ptracer.
            // The program's own choice stands, and the fabric then uses `/proc`, which is slower.
            let is_free = HAS_PTRACER.load(Ordering::Relaxed) != getpid().as_raw_pid();
            if let (true, Ok(Peer { pid: Some(pid), .. })) = (is_free, Peer::of(&socket)) {
                let _ = rustix::process::set_ptracer(PTracer::ProcessID(pid));
            }
            let (mailbox, page) = Mailbox::create(unlikely_address())?;
            let hello = Request::Hello {
                mailbox: mailbox.address(),
            };
            abi::send(&socket, &hello, &[&page, &memory, &status].map(AsFd::as_fd))?;
            if let (Reply::Failed { errno }, _) = abi::receive(&socket)? {
                return Err(to_errno(errno));
            }
            Ok(Self {
                owner: getpid(),
                inode: rustix::fs::fstat(&socket)?.st_ino,
                socket: socket.into_raw_fd(),
                next_ticket: AtomicU32::new(0),
                now_serving: AtomicU32::new(0),
                mailbox,
                is_served: AtomicBool::new(false),
            })
        };
        greet().map_err(|error| ("it cannot join the fabric", error))
    }

    fn socket(&self) -> BorrowedFd<'_> {
        // SAFETY: The descriptor is not -1, and it is only passed to the kernel, which checks it.
        unsafe { BorrowedFd::borrow_raw(self.socket) }
    }

    /// Sends a request that has no reply.
    pub(crate) fn post(&self, request: Request) -> Result<(), Errno> {
        abi::send(self.socket(), &request, &[]).map_err(|_| Errno::IO)
    }

    /// Sends a request, supplies whatever the fabric needs for it, and returns its result. If the
    /// fabric has ended, the error is `EIO`, as for a device that has been removed.
    pub(crate) fn call(&'static self, request: Request) -> Result<Outcome, Errno> {
        self.call_with_memory(request, |_, _, _, _| Err(Errno::IO))
    }

    /// Makes a [call](Self::call) that may register memory. `prepare` gets the address and the
    /// length of that memory, and whether it has to be writable.
    pub(crate) fn call_with_memory(
        &'static self,
        request: Request,
        prepare: fn(&'static Self, u64, u64, bool) -> Result<(), Errno>,
    ) -> Result<Outcome, Errno> {
        let mut exchange = Exchange::begin(self);
        loop {
            self.post(request)?;
            let (reply, mut files) = abi::receive(self.socket()).map_err(|_| Errno::IO)?;
            match reply {
                Reply::Done => return Ok(Outcome::Done(files.pop())),
                Reply::Blocked => return Ok(Outcome::Blocked),
                Reply::Failed { errno } => return Err(to_errno(errno)),
                Reply::Install { address } => {
                    let fd = files.pop().ok_or(Errno::MFILE)?.into_raw_fd();
                    let address = usize::try_from(address).map_err(|_| Errno::FAULT)?;
                    // SAFETY: The address is in the call's response, to which the fabric has written.
                    unsafe {
                        ptr::with_exposed_provenance_mut::<c_int>(address).write_unaligned(fd)
                    };
                    return Ok(Outcome::Done(None));
                }
                Reply::NeedsDescriptor { fd } => {
                    let raw = RawFd::try_from(fd).ok();
                    // SAFETY: The number is not -1, and it is only passed to the kernel.
                    let file = raw.map(|raw| unsafe { BorrowedFd::borrow_raw(raw) });
                    let answer = Request::Descriptor { fd };
                    abi::send(self.socket(), &answer, file.as_slice())
                        .or_else(|_| self.post(answer))?;
                }
                Reply::NeedsMemory {
                    address,
                    length,
                    writable,
                } => {
                    // Other threads go on while the pages are faulted in.
                    drop(exchange);
                    prepare(self, address, length, writable != 0)?;
                    exchange = Exchange::begin(self);
                    self.post(Request::Prepared)?;
                }
                Reply::Later => {
                    drop(exchange);
                    let _ = rustix::thread::nanosleep(&RETRY_INTERVAL);
                    exchange = Exchange::begin(self);
                }
            }
        }
    }
}

fn to_errno(code: u64) -> Errno {
    let code = i32::try_from(code).ok().filter(|it| (1..4096).contains(it));
    code.map_or(Errno::IO, Errno::from_raw_os_error)
}

/// Returns a random address, at which another process is unlikely to have anything.
fn unlikely_address() -> usize {
    let random = hash::BuildHasher::hash_one(&hash::RandomState::new(), getpid());
    usize::try_from((1 << 45) + (random >> 36 << 16)).unwrap_or(0)
}

/// Says once why this process cannot use the device. libibverbs would give only an error number.
fn complain((why, error): (&str, Errno)) -> Errno {
    static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
    if !HAS_COMPLAINED.swap(true, Ordering::Relaxed) {
        let pid = getpid().as_raw_nonzero();
        let message = format!("ferrule-run: process {pid} has no RDMA device: {why}: {error}\n");
        // SAFETY: The descriptor is not -1, and it is only passed to the kernel, which checks it.
        let stderr = unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
        // The C library's `write` would be a cancellation point.
        let _ = rustix::io::write(stderr, message.as_bytes());
    }
    error
}
