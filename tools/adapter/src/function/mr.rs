// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions: the only way from a key and an address to guest memory.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ferrule_hw::cmd::{RegionKind, RegisterRegion};
use ferrule_hw::sqe::Registration;
use ferrule_hw::{Access, DmaAddress, Key, Pdn, Sge};
use ferrule_transport::{Atomic, Payload as _, Violation};
use vm_memory::VolatileMemory;

use super::limits::CAPABILITIES;
use super::pages::{Geometry, PageList, Pages};
use super::refusal::{Refusal, require};
use super::table::Table;
use crate::dma::{AddressSpace, Direction};
use crate::payload::{Payload, Pieces};

/// On whose behalf memory is accessed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Accessor {
    pub(super) pdn: Pdn,
    /// Whether it is a kernel queue pair, which alone may name bus addresses.
    pub(super) privileged: bool,
}

/// The addresses that a region covers, and the pages behind them.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: u64,
    length: u64,
    pages: Pages,
}

impl Span {
    fn new(
        start: u64,
        length: u64,
        list: PageList,
        count: u64,
        shift: u8,
    ) -> Result<Self, Refusal> {
        require(length <= 1 << CAPABILITIES.log2_region_size)?;
        require(start.checked_add(length.saturating_sub(1)).is_some())?;
        let offset = start & !u64::MAX.checked_shl(shift.into()).unwrap_or(0);
        let offset = if length == 0 { 0 } else { offset };
        let pages = Pages::new(
            &Geometry {
                list,
                count,
                shift,
                offset,
            },
            length,
        )?;
        Ok(Self {
            start,
            length,
            pages,
        })
    }
}

#[derive(Debug)]
enum Kind {
    Normal(Span),
    /// Its addresses are bus addresses.
    Dma,
    Fast {
        table: DmaAddress,
        /// The entries in `table`.
        capacity: u64,
        page_shift: u8,
        /// Present from a fast registration to its invalidation.
        span: Option<Span>,
    },
}

#[derive(Debug)]
struct Region {
    tag: u8,
    pdn: Pdn,
    access: Access,
    kind: Kind,
}

/// A function's regions, by the index in their keys.
pub(super) struct Regions(Table<Region>);

impl Regions {
    pub(super) fn new() -> Self {
        Self(Table::new(CAPABILITIES.regions()))
    }

    pub(super) fn register(&mut self, command: &RegisterRegion) -> Result<(), Refusal> {
        let RegisterRegion {
            key,
            pdn,
            access,
            start,
            length,
            page_shift,
            pages,
            levels,
            ..
        } = *command;
        let root = command.addresses[0];
        let kind = match command.kind {
            RegionKind::Dma => Kind::Dma,
            RegionKind::Normal => {
                let list = match levels {
                    0 => PageList::Inline(command.addresses),
                    1 => PageList::flat(root),
                    _ => PageList::Table {
                        root,
                        levels,
                        order: command.table_order,
                    },
                };
                Kind::Normal(Span::new(start, length, list, pages, page_shift)?)
            }
            RegionKind::Fast => {
                require(levels == 1)?;
                Span::new(0, 0, PageList::flat(root), pages, page_shift)?;
                Kind::Fast {
                    table: root,
                    capacity: pages,
                    page_shift,
                    span: None,
                }
            }
        };
        self.0.insert(
            key.index(),
            Region {
                tag: key.tag(),
                pdn,
                access,
                kind,
            },
        )
    }

    pub(super) fn deregister(&mut self, key: Key) -> Result<(), Refusal> {
        self.0.remove(key.index()).map(drop)
    }

    fn region_mut(&mut self, accessor: Accessor, key: Key) -> Result<&mut Region, Violation> {
        let region = self.0.get_mut(key.index()).ok_or(Violation::Key)?;
        (region.pdn == accessor.pdn)
            .then_some(region)
            .ok_or(Violation::Domain)
    }

    /// Gives a fast region that is not valid its pages, its rights and a new tag.
    pub(super) fn fast_register(
        &mut self,
        accessor: Accessor,
        request: &Registration,
    ) -> Result<(), Violation> {
        let region = self.region_mut(accessor, request.key)?;
        let Kind::Fast {
            table,
            capacity,
            page_shift,
            span: span @ None,
        } = &mut region.kind
        else {
            return Err(Violation::Key);
        };
        let count = u64::from(request.pages);
        if count > *capacity {
            return Err(Violation::Bounds);
        }
        let list = request
            .inline
            .map_or(PageList::flat(*table), PageList::Inline);
        let new = Span::new(
            request.start,
            request.length.into(),
            list,
            count,
            *page_shift,
        );
        *span = Some(new.map_err(|_| Violation::Bounds)?);
        (region.tag, region.access) = (request.key.tag(), request.access);
        Ok(())
    }

    /// Invalidates a fast region. One that is not valid stays so, whatever the tag.
    pub(super) fn invalidate(&mut self, accessor: Accessor, key: Key) -> Result<(), Violation> {
        let region = self.region_mut(accessor, key)?;
        match &mut region.kind {
            Kind::Fast { span, .. } if span.is_none() || region.tag == key.tag() => {
                *span = None;
                Ok(())
            }
            _ => Err(Violation::Key),
        }
    }

    /// Returns the view of the regions that a queue pair has.
    pub(super) fn view<'r, 'm>(
        &'r self,
        accessor: Accessor,
        memory: &'m AddressSpace,
    ) -> View<'r, 'm> {
        View {
            regions: &self.0,
            accessor,
            memory,
        }
    }
}

/// Guest memory as one queue pair may see it. An empty range is always allowed, whatever its key.
pub(super) struct View<'r, 'm> {
    regions: &'r Table<Region>,
    accessor: Accessor,
    memory: &'m AddressSpace,
}

impl<'r, 'm> View<'r, 'm> {
    /// Checks an access to a range that is not empty. `None` means that it is of bus addresses.
    fn authorize(&self, range: Sge, right: Access) -> Result<Option<&'r Span>, Violation> {
        let local = right == Access::LOCAL_READ || right == Access::LOCAL_WRITE;
        let span = if range.key == CAPABILITIES.dma_key && local && self.accessor.privileged {
            None
        } else {
            let region = self.regions.get(range.key.index());
            let region = region
                .filter(|region| region.tag == range.key.tag())
                .ok_or(Violation::Key)?;
            let span = match &region.kind {
                Kind::Normal(span)
                | Kind::Fast {
                    span: Some(span), ..
                } => Some(span),
                Kind::Dma if self.accessor.privileged => None,
                Kind::Dma | Kind::Fast { span: None, .. } => return Err(Violation::Key),
            };
            if region.pdn != self.accessor.pdn {
                return Err(Violation::Domain);
            }
            if !(region.access | Access::LOCAL_READ).contains(right) {
                return Err(Violation::Rights);
            }
            span
        };
        let last = range
            .address
            .checked_add(u64::from(range.length) - 1)
            .ok_or(Violation::Wrap)?;
        match span {
            Some(span) if range.address < span.start || last - span.start >= span.length => {
                Err(Violation::Bounds)
            }
            _ => Ok(span),
        }
    }

    /// Checks an access without making it.
    pub(super) fn check(&self, range: Sge, right: Access) -> Result<(), Violation> {
        match range.length {
            0 => Ok(()),
            _ => self.authorize(range, right).map(drop),
        }
    }

    /// Checks an access to a range of at most one packet, and appends its memory to `pieces`.
    pub(super) fn resolve(
        &self,
        range: Sge,
        right: Access,
        pieces: &mut Pieces<'m>,
    ) -> Result<(), Violation> {
        if range.length == 0 {
            return Ok(());
        }
        let direction = match right {
            Access::LOCAL_READ | Access::REMOTE_READ => Direction::Read,
            _ => Direction::Write,
        };
        let mut left = range.length as usize;
        let Some(span) = self.authorize(range, right)? else {
            return pieces.push(self.memory, DmaAddress(range.address), left, direction);
        };
        let mut position = range.address - span.start;
        while left > 0 {
            let (address, room) = span.pages.locate(self.memory, position)?;
            let length = left.min(usize::try_from(room).unwrap_or(usize::MAX));
            pieces.push(self.memory, address, length, direction)?;
            position += length as u64;
            left -= length;
        }
        Ok(())
    }

    /// Stores a payload at `address`, or on an error none of it. See [`Payload::copy_to`] for `last`.
    pub(super) fn write(
        &self,
        key: Key,
        address: u64,
        right: Access,
        payload: &Payload<'_>,
        last: bool,
    ) -> Result<(), Violation> {
        let mut pieces = Pieces::default();
        self.resolve(
            Sge {
                key,
                address,
                length: payload.length(),
            },
            right,
            &mut pieces,
        )?;
        payload.copy_to(&pieces, last);
        Ok(())
    }

    /// Runs a peer's atomic as a host atomic, so that it is atomic against the guest's CPUs too.
    pub(super) fn atomic(&self, key: Key, address: u64, atomic: Atomic) -> Result<u64, Violation> {
        let mut pieces = Pieces::default();
        self.resolve(
            Sge {
                key,
                address,
                length: Atomic::SIZE,
            },
            Access::REMOTE_ATOMIC,
            &mut pieces,
        )?;
        let word = pieces
            .first()
            .and_then(|piece| piece.get_atomic_ref::<AtomicU64>(0).ok());
        let word = word.ok_or(Violation::Unreachable)?;
        Ok(match atomic {
            Atomic::FetchAdd(add) => word.fetch_add(add, SeqCst),
            Atomic::CompareSwap { compare, swap } => {
                let (Ok(original) | Err(original)) =
                    word.compare_exchange(compare, swap, SeqCst, SeqCst);
                original
            }
        })
    }
}
