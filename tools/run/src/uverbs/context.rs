// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A user context: its doorbell pages, its event files, and the memory that its processes share.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_hw::abi::{self, Call, CallKind, ContextReply, Negotiation};
use ferrule_hw::extended::{self, Format};
use ferrule_hw::limits::PAGE_SIZE;
use ferrule_hw::{cmd, regs};
use rustix::fs::SealFlags;
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::method::Method;
use super::objects::Objects;
use super::{Result, Verb};
use crate::device::{Device, Sink};
use crate::driver::{Adapter, Located, Mapping};
use crate::files::{EventFile, Pipe};
use crate::process::{refuse, require};

/// The number of completion vectors. Programs spread their CQs over them, though here they are alike.
pub(super) const COMPLETION_VECTORS: u32 = 16;

/// An open uverbs file.
pub(crate) struct Context {
    pub(super) device: Rc<Device>,
    pub(super) objects: Objects,
    /// The doorbell pages and what the provider was told, from when it has asked for a context.
    allocated: Option<(cmd::Doorbells, ContextReply)>,
    /// The file for the events of an object that names none.
    default_events: Option<Rc<EventFile>>,
    /// The shared mappings, by their [session](crate::process::Caller::id) and address.
    shared: BTreeMap<(u64, u64), Rc<Mapping>>,
    _pipe: Pipe,
}

impl Context {
    pub(crate) fn new(device: Rc<Device>, pipe: Pipe) -> Self {
        Self {
            device,
            objects: Objects::default(),
            allocated: None,
            default_events: None,
            shared: BTreeMap::new(),
            _pipe: pipe,
        }
    }

    /// Returns whether a process has made this a context of `device`.
    pub(crate) fn is_of(&self, device: &Device) -> bool {
        self.allocated.is_some() && std::ptr::eq(&*self.device, device)
    }

    /// Returns how many objects and shared mappings the context has.
    pub(crate) fn object_count(&self) -> usize {
        self.objects.len() + self.shared.len()
    }

    pub(super) fn allocated(&self) -> Result<&(cmd::Doorbells, ContextReply)> {
        (self.allocated.as_ref()).ok_or_else(|| refuse(Errno::INVAL, "the file has no context"))
    }

    pub(super) fn adapter(&self) -> Result<Rc<Adapter>> {
        self.allocated().map(|_| Rc::clone(&self.device.adapter))
    }

    /// Writes a doorbell register, if it is in one of the context's pages.
    pub(crate) fn ring_doorbell(&self, offset: u64, value: u64) {
        let is_own = |offset: &usize| {
            let pages = self
                .allocated
                .iter()
                .flat_map(|(it, _)| [it.send, it.receive, it.completion]);
            offset % 8 == 0 && { pages }.any(|page| usize::from(page.0) == offset / PAGE_SIZE)
        };
        if let Some(offset) = usize::try_from(offset).ok().filter(is_own) {
            self.device.adapter.ring_doorbell(offset, value);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.objects
            .clear(|source| _ = self.device.unsubscribe(source));
        if let Some((pages, _)) = self.allocated {
            self.device.adapter.destroy(cmd::FreeDoorbells {
                send: Some(pages.send),
                receive: Some(pages.receive),
                completion: Some(pages.completion),
            });
        }
    }
}

impl Verb<'_> {
    pub(super) fn get_context(&mut self, method: &mut Method<'_>) -> Result {
        require(self.context.allocated.is_none(), "the file has a context")?;
        let request = Negotiation::decode(&method.driver_request::<2>(0)?).unwrap_or_default();
        let is_served = request.is_ferrule() && request.format() == Format::Extended;
        if !is_served || !request.has(abi::FEATURE_USER_DRIVER) {
            return Err(refuse(
                Errno::OPNOTSUPP,
                "the provider is not ferrule-run's own",
            ));
        }
        let granted = request.grant(Adapter::FEATURES).features | abi::FEATURE_USER_DRIVER;
        let allocate = cmd::AllocDoorbells {
            send: true,
            receive: true,
            completion: true,
        };
        let pages = (self.context.device.adapter).query(allocate, cmd::Doorbells::decode)?;
        let reply = ContextReply {
            device_id: regs::DEVICE_ID.into(),
            send_doorbell_kind: abi::SEND_DOORBELL_PAGE,
            send_doorbell_entry: 0,
            send_doorbells: pages.send.offset() as u64,
            receive_doorbells: pages.rq_doorbell_page().offset() as u64,
            completion_doorbells: pages.cq_doorbell_page().offset() as u64,
            granted: Negotiation::new(granted),
        };
        self.context.allocated = Some((pages, reply));
        self.query_context(method)
    }

    pub(super) fn query_context(&mut self, method: &mut Method<'_>) -> Result {
        const NUM_COMP_VECTORS: u16 = 0;
        const CORE_SUPPORT: u16 = 1;
        const OPTIONAL_MR_ACCESS: u64 = 1;
        method.driver_response(&self.context.allocated()?.1.encode())?;
        method.output(NUM_COMP_VECTORS, &COMPLETION_VECTORS)?;
        method.output(CORE_SUPPORT, &OPTIONAL_MR_ACCESS)
    }

    /// Opens an event file, whose descriptor the process stores at `address`.
    fn open_events(&mut self, event_size: usize, address: u64) -> Result<Rc<EventFile>> {
        self.context.allocated()?;
        let (file, reader) = EventFile::new(self.watcher, event_size)?;
        let file = Rc::new(file);
        self.event_files.insert(file.pipe.inode, Rc::clone(&file));
        self.opened = Some((reader, address));
        Ok(file)
    }

    pub(super) fn alloc_async_event(&mut self, method: &mut Method<'_>) -> Result {
        const FD_HANDLE: u16 = 0;
        let file = self.open_events(EventFile::ASYNC, method.set_handle(FD_HANDLE, 0)?)?;
        self.context.device.listen(&file);
        self.context.default_events.get_or_insert(file);
        Ok(())
    }

    pub(super) fn create_comp_channel(&mut self, method: &mut Method<'_>) -> Result {
        method.respond(&0u32)?;
        (self.open_events(EventFile::COMPLETION, method.response_address()?)).map(drop)
    }

    /// Returns where an object's events of one size go. `fd` is the file that the process has named.
    pub(super) fn sink(&self, event_size: usize, fd: Option<u64>, handle: u64) -> Result<Sink> {
        let is_right = |file: &&Rc<EventFile>| file.event_size == event_size;
        let file = match fd {
            Some(fd) => {
                let file = self.event_files.get(&self.caller.inode(fd)?);
                Some(file.filter(is_right).ok_or(Errno::BADF)?)
            }
            None => self.context.default_events.as_ref().filter(is_right),
        };
        Ok(Sink::new(file.cloned(), handle))
    }

    /// Returns how the adapter reaches `length` bytes at an `address` of the calling process.
    pub(super) fn locate(&self, address: u64, length: u64) -> Result<Located> {
        let id = self.caller.id;
        let nearest = self
            .context
            .shared
            .range((id, 0)..=(id, address))
            .next_back();
        match nearest.map(|((_, start), mapping)| mapping.locate(address - start, length)) {
            Some(Ok(shared)) => Ok(shared),
            _ => Ok((self.caller.mapping(&self.context.device.adapter)?).locate(address, length)?),
        }
    }

    /// Returns how the adapter reaches a doorbell record.
    pub(super) fn locate_record(&self, address: u64, size: usize) -> Result<Located> {
        require(address % 8 == 0, "a doorbell record is misaligned")?;
        self.locate(address, size as u64)
    }

    /// Executes one of the provider's own [`Call`]s.
    pub(super) fn call(&mut self, argument: u64) -> Result {
        let words = <[u64; 4]>::read_from_bytes(&self.caller.read(argument, 32)?).ok();
        let call = words.and_then(|words| Call::decode(&words).ok());
        let (call, adapter) = (call.ok_or(Errno::INVAL)?, self.context.adapter()?);
        match call.kind {
            CallKind::Doorbell => self.context.ring_doorbell(call.address, call.value),
            CallKind::Clock if adapter.is_stopped() => return Err(Errno::IO.into()),
            CallKind::Clock => {
                let page = self.context.allocated()?.0.cq_doorbell_page();
                let value = adapter.read(page.offset() + extended::CLOCK_OFFSET);
                (self.caller).write(argument, Call { value, ..call }.encode().as_bytes())?;
            }
            CallKind::Share => {
                let file = self.caller.file(call.fd.into())?;
                let is_sealed = rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
                let size = rustix::fs::fstat(file)?.st_size.unsigned_abs();
                require(
                    is_sealed && size >= call.value,
                    "a shared file may be too short",
                )?;
                let mapping = Mapping::of_file(adapter.bus(), adapter.index(), file, call.value)?;
                (self.context.shared).insert((self.caller.id, call.address), Rc::new(mapping));
            }
            CallKind::Unshare => _ = self.context.shared.remove(&(self.caller.id, call.address)),
        }
        Ok(())
    }
}
