// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The objects of a context, by their handles, and their destruction.

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;

use ferrule_hw::Pdn;
use rustix::io::Errno;

use super::abi::object;
use super::method::Method;
use super::{Result, Verb};
use crate::device::Source;
use crate::driver::Number;
use crate::process::refuse;

/// An object that a process knows by a handle. Dropping its last reference destroys it in the
/// adapter, so an object keeps a reference to each one that it uses.
pub(super) trait Object: Any {
    /// The object's ID in the `ioctl` interface.
    const ID: u16;

    /// Returns the name under which the object gets events, if it has any.
    fn source(&self) -> Option<Source> {
        None
    }

    /// Returns whether something other than a reference forbids destroying the object.
    fn is_busy(&self) -> bool {
        false
    }
}

struct Entry {
    id: u16,
    source: Option<Source>,
    object: Rc<dyn Any>,
    is_busy: fn(&dyn Any) -> bool,
}

#[derive(Default)]
pub(super) struct Objects {
    entries: HashMap<u32, Entry>,
    /// The handle of the next object, which is never in use.
    pub(super) next_handle: u32,
}

impl Objects {
    /// Adds an object, whose handle is [`Self::next_handle`].
    pub(super) fn insert<T: Object>(&mut self, object: T) {
        let entry = Entry {
            id: T::ID,
            source: object.source(),
            object: Rc::new(object),
            is_busy: |object| object.downcast_ref().is_some_and(T::is_busy),
        };
        self.entries.insert(self.next_handle, entry);
        while self.entries.contains_key(&self.next_handle) {
            self.next_handle = self.next_handle.wrapping_add(1);
        }
    }

    pub(super) fn get<T: Object>(&self, handle: u32) -> Result<Rc<T>> {
        let entry = self.entries.get(&handle);
        (entry.and_then(|entry| Rc::clone(&entry.object).downcast().ok()))
            .ok_or_else(|| refuse(Errno::INVAL, "a handle names no object of its kind"))
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Destroys every object, and passes the source of each to `unsubscribe`.
    pub(super) fn clear(&mut self, unsubscribe: impl Fn(Source)) {
        let mut entries = Vec::from_iter(self.entries.drain().map(|(_, entry)| entry));
        // The QPs stop first, so that no peer is told of a missing MR. An MR waits for its MWs.
        entries.sort_by_key(|entry| (entry.id != object::QP, entry.id != object::MW));
        for entry in entries {
            entry.source.map(&unsubscribe);
        }
    }
}

/// A protection domain, which to the adapter is only a number.
pub(super) struct Pd(Number);

impl Object for Pd {
    const ID: u16 = object::PD;
}

impl Pd {
    pub(super) fn pdn(&self) -> Pdn {
        Pdn(self.0.get())
    }
}

impl Verb<'_> {
    pub(super) fn alloc_pd(&mut self, method: &mut Method<'_>) -> Result {
        let pd = Pd(self.context.adapter()?.pds.allocate()?);
        method.respond(&self.context.objects.next_handle)?;
        self.context.objects.insert(pd);
        Ok(())
    }

    /// Destroys an object of any kind.
    pub(super) fn destroy(&mut self, method: &mut Method<'_>) -> Result {
        const HANDLE: u16 = 0;
        const RESPONSE: u16 = 1;
        let (handle, id) = (method.number(HANDLE)?, method.id().0);
        let entries = &mut self.context.objects.entries;
        let entry = entries.get(&handle).ok_or(Errno::NOENT)?;
        if entry.id != id {
            return Err(Errno::INVAL.into());
        }
        if Rc::strong_count(&entry.object) > 1 || (entry.is_busy)(&*entry.object) {
            return Err(refuse(Errno::BUSY, "the object is in use"));
        }
        let source = entries.remove(&handle).and_then(|entry| entry.source);
        match source.map(|source| self.context.device.unsubscribe(source)) {
            Some(counts) if id == object::CQ => method.output(RESPONSE, &counts),
            Some([_, asynchronous]) => method.output(RESPONSE, &asynchronous),
            None => Ok(()),
        }
    }
}
