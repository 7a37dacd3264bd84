// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions and windows: the only way from a key and an address to guest memory.

mod view;
mod window;

use ferrule_hw::cmd::{RegionKind, RegisterRegion};
use ferrule_hw::extended::{RegionStatus, WindowKind};
use ferrule_hw::sqe::Registration;
use ferrule_hw::{Access, DmaAddress, Key, Pdn};
use ferrule_transport::Violation;

use super::limits::CAPABILITIES;
use super::pages::{Geometry, PageList, Pages};
use super::qp::Serial;
use super::refusal::{Refusal, require};
use super::table::Table;
use crate::dma::AddressSpace;
use window::Bound;

pub(super) use view::View;

/// On whose behalf memory is accessed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Accessor {
    pub(super) pdn: Pdn,
    /// Whether it is a kernel queue, which alone may name bus addresses.
    pub(super) privileged: bool,
    /// The queue pair, unless it is a shared queue.
    pub(super) qp: Option<Serial>,
}

/// Returns the last address of a range that is not empty.
fn last_of(address: u64, length: u64) -> Result<u64, Violation> {
    address.checked_add(length - 1).ok_or(Violation::Wrap)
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

    /// Returns how far into the span a range starts, which is not empty and must lie within it.
    fn position(&self, address: u64, length: u64) -> Result<u64, Violation> {
        let last = last_of(address, length)?;
        (address.checked_sub(self.start))
            .filter(|_| last - self.start < self.length)
            .ok_or(Violation::Bounds)
    }
}

#[derive(Debug)]
enum Kind {
    Normal {
        span: Span,
        /// No other region of the function has had it.
        generation: u64,
        bound_windows: u32,
    },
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
    Window {
        kind: WindowKind,
        bound: Option<Bound>,
    },
}

#[derive(Debug)]
struct Region {
    tag: u8,
    pdn: Pdn,
    access: Access,
    kind: Kind,
}

/// A function's regions and windows.
pub(super) struct Regions {
    /// By the index in their keys.
    table: Table<Region>,
    /// The latest generation.
    generation: u64,
}

impl Regions {
    pub(super) fn new() -> Self {
        Self {
            table: Table::new(CAPABILITIES.regions()),
            generation: 0,
        }
    }

    fn make(&mut self, command: &RegisterRegion, access: Access) -> Result<Region, Refusal> {
        let RegisterRegion {
            key,
            pdn,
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
                self.generation += 1;
                Kind::Normal {
                    span: Span::new(start, length, list, pages, page_shift)?,
                    generation: self.generation,
                    bound_windows: 0,
                }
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
        Ok(Region {
            tag: key.tag(),
            pdn,
            access,
            kind,
        })
    }

    pub(super) fn register(
        &mut self,
        command: &RegisterRegion,
        access: Access,
    ) -> Result<(), Refusal> {
        let region = self.make(command, access)?;
        self.table.insert(command.key.index(), region)
    }

    /// Puts a normal region in the place of another that has the same key.
    pub(super) fn reregister(
        &mut self,
        command: &RegisterRegion,
        access: Access,
    ) -> Result<(), Refusal> {
        let new = self.make(command, access)?;
        let old = self.table.find(command.key.index())?;
        let normal = |region: &Region| matches!(region.kind, Kind::Normal { .. });
        require(normal(old) && normal(&new) && old.tag == new.tag)?;
        *old = new;
        Ok(())
    }

    /// Returns the tag that the region at `index` was last given.
    pub(super) fn tag(&self, index: u32) -> Option<u8> {
        Some(self.table.get(index)?.tag)
    }

    pub(super) fn deregister(&mut self, key: Key) -> Result<(), Refusal> {
        if let Kind::Window { bound, .. } = self.table.remove(key.index())?.kind {
            self.count_binding(bound, -1);
        }
        Ok(())
    }

    pub(super) fn status(&mut self, key: Key) -> Result<RegionStatus, Refusal> {
        match self.table.find(key.index())?.kind {
            Kind::Normal { bound_windows, .. } => Ok(RegionStatus { bound_windows }),
            _ => Err(Refusal::Invalid),
        }
    }

    fn region_mut(&mut self, accessor: Accessor, key: Key) -> Result<&mut Region, Violation> {
        let region = self.table.get_mut(key.index()).ok_or(Violation::Key)?;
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
            request.page_shift.unwrap_or(*page_shift),
        );
        *span = Some(new.map_err(|_| Violation::Bounds)?);
        (region.tag, region.access) = (request.key.tag(), request.access);
        Ok(())
    }

    /// Invalidates a fast region or a type 2 window. One that is not valid stays so, whatever the
    /// tag. A window is invalidated only through the queue pair that bound it.
    pub(super) fn invalidate(&mut self, accessor: Accessor, key: Key) -> Result<(), Violation> {
        let region = self.region_mut(accessor, key)?;
        let current = region.tag == key.tag();
        match &mut region.kind {
            Kind::Fast { span, .. } if span.is_none() || current => *span = None,
            Kind::Window {
                kind: WindowKind::Type2,
                bound,
            } if bound.is_none_or(|bound| current && bound.admits(accessor)) => {
                let old = bound.take();
                self.count_binding(old, -1);
            }
            _ => return Err(Violation::Key),
        }
        Ok(())
    }

    /// Returns the view of the regions that a queue has.
    pub(super) fn view<'r, 'm>(
        &'r self,
        accessor: Accessor,
        memory: &'m AddressSpace,
    ) -> View<'r, 'm> {
        View {
            regions: self,
            accessor,
            memory,
        }
    }
}
