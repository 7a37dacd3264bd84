// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The processes that use the fabric, and the system calls that they make.

mod memory;

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ferrule_device::ForeignMemory;
use ferrule_hw::driver::Refusal;
use ferrule_preload_abi::Reply;
use rustix::io::Errno;
use tracing::debug;

use crate::driver::{Adapter, Mapping};
pub(crate) use memory::Memory;

/// The reply to a call that has not succeeded, or not yet.
pub(crate) struct Stop(pub(crate) Reply);

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        let errno = error.raw_os_error().unsigned_abs().into();
        Self(Reply::Failed { errno })
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(why) => refuse(Errno::INVAL, why),
            Refusal::Unsupported(why) => refuse(Errno::OPNOTSUPP, why),
        }
    }
}

/// Logs why a call fails, for `--verbose`.
pub(crate) fn refuse(error: Errno, why: &str) -> Stop {
    debug!("a verb was refused, because {why}: {error}");
    error.into()
}

/// Fails with `EINVAL` unless `condition` holds. `otherwise` is a clause for the log.
pub(crate) fn require(condition: bool, otherwise: &str) -> Result<(), Stop> {
    (condition.then_some(())).ok_or_else(|| refuse(Errno::INVAL, otherwise))
}

/// A process that has a session, and the system call that it is making.
pub(crate) struct Caller {
    /// A number that no other session has had.
    pub(crate) id: u64,
    memory: Arc<Memory>,
    /// The mapping of the process's address space for each device, while any object needs it.
    mappings: RefCell<HashMap<usize, Weak<Mapping>>>,
    /// The descriptors that the process has sent for this call, or `None` for one that is not open.
    pub(crate) descriptors: HashMap<u64, Option<OwnedFd>>,
    /// Whether the process has faulted in the memory that this call registers.
    pub(crate) is_prepared: bool,
}

impl Caller {
    pub(crate) fn new(id: u64, memory: Memory) -> Self {
        Self {
            id,
            memory: Arc::new(memory),
            mappings: RefCell::default(),
            descriptors: HashMap::new(),
            is_prepared: false,
        }
    }

    /// Returns `length` bytes of the process's memory.
    pub(crate) fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        (self.memory.read(address, &mut bytes)).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        (self.memory.write(address, [bytes, &[]])).map_err(|_| Errno::FAULT)
    }

    /// Returns the file that the process has open as `fd`. The call must have had no effect so far.
    pub(crate) fn file(&self, fd: u64) -> Result<BorrowedFd<'_>, Stop> {
        let file = self.descriptors.get(&fd);
        let file = file.ok_or(Stop(Reply::NeedsDescriptor { fd }))?;
        Ok(file.as_ref().ok_or(Errno::BADF)?.as_fd())
    }

    /// Returns the inode number of [`Self::file`].
    pub(crate) fn inode(&self, fd: u64) -> Result<u64, Stop> {
        Ok(rustix::fs::fstat(self.file(fd)?)?.st_ino)
    }

    /// Has the process fault in a range and check its access. The call must have had no effect so far.
    pub(crate) fn prepare(&self, address: u64, length: u64, writable: bool) -> Result<(), Stop> {
        let writable = writable.into();
        match self.is_prepared || length == 0 {
            true => Ok(()),
            false => Err(Stop(Reply::NeedsMemory {
                address,
                length,
                writable,
            })),
        }
    }

    /// Returns the process's address space, as `adapter` reaches it.
    pub(crate) fn mapping(&self, adapter: &Adapter) -> Result<Rc<Mapping>, Errno> {
        let mut mappings = self.mappings.borrow_mut();
        let known = mappings.entry(adapter.index()).or_default();
        known.upgrade().map(Ok).unwrap_or_else(|| {
            let memory = Arc::clone(&self.memory);
            let mapping = Rc::new(Mapping::of_process(adapter.bus(), adapter.index(), memory)?);
            *known = Rc::downgrade(&mapping);
            Ok(mapping)
        })
    }
}
