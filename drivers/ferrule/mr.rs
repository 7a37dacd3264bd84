// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions.

use crate::{
    context::Context,
    device::Ferrule,
    live::{
        Live,
        Resources, //
    },
    number::Number,
    pd::Pd,
    placement::order,
    translation::Translation, //
};
use ferrule_hw::{
    cmd::{
        Command,
        DeregisterRegion,
        RegionKind,
        RegisterRegion, //
    },
    extended::{
        Format,
        QueryRegion,
        RegionStatus,
        RegisterExtendedRegion,
        ReregisterRegion,
        FEATURE_REGIONS, //
    },
    limits::{
        INLINE_PAGES,
        MAX_FAST_PAGES,
        PAGE_SHIFT,
        PAGE_SIZE,
        REGION_PAGE_SIZES, //
    },
    sqe,
    Access,
    DmaAddress,
    Key, //
};
use kernel::{
    page,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};
use kernel_ext::{
    dma::Words,
    sync::MaySleep, //
};
use rdma::{
    log::refuse,
    mr::{
        self,
        FastRegion,
        Keys,
        MemoryRegion,
        Reregister,
        Reregistration,
        UserRegion, //
    },
    umem::Umem,
    wr, //
};

/// How many entries of a fast region's table one of the CPU's pages takes.
pub(crate) const PIECES_PER_PAGE: u32 = (page::PAGE_SIZE / PAGE_SIZE) as u32;

/// The adapter's form of `access`.
pub(crate) fn rights(access: mr::Access) -> Access {
    [
        (mr::Access::LOCAL_WRITE, Access::LOCAL_WRITE),
        (mr::Access::REMOTE_READ, Access::REMOTE_READ),
        (mr::Access::REMOTE_WRITE, Access::REMOTE_WRITE),
        (mr::Access::REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
        (mr::Access::BIND, Access::BIND),
        (mr::Access::REMOTE_FLUSH, Access::REMOTE_FLUSH),
    ]
    .into_iter()
    .filter(|(asked, _)| access.contains(*asked))
    .fold(Access::LOCAL_READ, |all, (_, right)| all | right)
}

/// A process's memory, and the adapter's way to it.
struct Mapped {
    translation: Translation,
    region: UserRegion,
    page_shift: u8,
    pages: u64,
}

impl Mapped {
    fn new(device: &Ferrule<'_>, mut region: UserRegion) -> Result<Self> {
        if region.length == 0 && device.format() == Format::Base {
            // No other driver asks a card for one.
            return Err(refuse(EINVAL, fmt!("this adapter has no MRs of length 0")));
        }
        let pages = region.memory.pages(REGION_PAGE_SIZES, region.start)?;
        let (page_size, count) = (pages.page_size(), pages.len());
        // Only the command for a tree has room for a length of more than 32 bits.
        let large = Translation::needs_tree(count) || u32::try_from(region.length).is_err();
        let translation = match large && device.capabilities.table_levels {
            true => Translation::tree(device.adapter.pdev(), pages),
            false => Translation::flat(device.adapter.pdev(), pages, INLINE_PAGES),
        }?;
        Ok(Self {
            page_shift: page_size.trailing_zeros().try_into()?,
            pages: count.try_into()?,
            translation,
            region,
        })
    }

    /// The command for a region on this memory. Its base has no room for the extensions' rights.
    fn command(&self, key: Key, pd: &Pd, access: mr::Access) -> RegisterExtendedRegion {
        let access = rights(access);
        let base = RegisterRegion {
            start: self.region.start,
            length: self.region.length,
            page_shift: self.page_shift,
            pages: self.pages,
            levels: self.translation.levels,
            table_order: match self.translation.levels {
                0 | 1 => 0,
                _ => order(page::PAGE_SIZE),
            },
            addresses: self.translation.addresses,
            ..command(key, pd, RegionKind::Normal, access)
        };
        RegisterExtendedRegion { base, access }
    }
}

/// The memory that the adapter may use for as long as it has the region.
enum Backing {
    User(Mapped, mr::Access),
    /// The table of the pages of the next fast registration.
    Fast(Words),
    Dma,
}

struct MrResources {
    backing: Backing,
    pd: Pd,
    _number: Number,
}

impl Resources for MrResources {
    fn reaches_borrowed_memory(&self) -> bool {
        !matches!(self.backing, Backing::User(..))
    }
}

pub(crate) struct Mr<'a> {
    live: Live<'a, DeregisterRegion, MrResources>,
    /// The key that it was created with.
    key: Key,
    /// The key of its last fast registration, or else the same.
    current_key: Atomic<u32>,
    /// log2 of the size of the pages in a fast region's table.
    fast_page_shift: Atomic<u32>,
    /// Whether the adapter has [`FEATURE_REGIONS`].
    has_region_features: bool,
}

impl Drop for Mr<'_> {
    fn drop(&mut self) {
        self.live.destruction.key = Key(self.current_key.load(Relaxed));
    }
}

/// The command for a region with no pages.
fn command(key: Key, pd: &Pd, kind: RegionKind, access: Access) -> RegisterRegion {
    RegisterRegion {
        key,
        pdn: pd.pdn(),
        kind,
        access,
        start: 0,
        length: 0,
        page_shift: PAGE_SHIFT,
        pages: 0,
        levels: 0,
        table_order: 0,
        addresses: [DmaAddress(0); INLINE_PAGES],
    }
}

impl<'a> Mr<'a> {
    fn register(
        device: &Ferrule<'a>,
        pd: &Pd,
        (number, key): (Number, Key),
        command: impl Into<Command>,
        backing: Backing,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let resources = MrResources {
            backing,
            pd: pd.clone(),
            _number: number,
        };
        let destruction = DeregisterRegion { key };
        Ok(Self {
            live: Live::create(&device.adapter, command, destruction, resources, sleep)?,
            key,
            current_key: Atomic::new(key.0),
            fast_page_shift: Atomic::new(PAGE_SHIFT.into()),
            has_region_features: device.has(FEATURE_REGIONS),
        })
    }

    fn backing(&self) -> &Backing {
        &self.live.resources.backing
    }
}

impl<'a> MemoryRegion<Ferrule<'a>> for Mr<'a> {
    fn new_user(
        device: &Ferrule<'a>,
        context: &Context<'a>,
        pd: &Pd,
        region: UserRegion,
        access: mr::Access,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let mapped = Mapped::new(device, region)?;
        let (number, key) = device.numbers.take_key()?;
        let extended = mapped.command(key, pd, access);
        let command: Command = match device.format_for(Some(context)) {
            Format::Base => extended.base.into(),
            Format::Extended => extended.into(),
        };
        let backing = Backing::User(mapped, access);
        Self::register(device, pd, (number, key), command, backing, sleep)
    }

    fn new_dma(
        device: &Ferrule<'a>,
        pd: &Pd,
        access: mr::Access,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let (number, key) = device.numbers.take_key()?;
        let command = command(key, pd, RegionKind::Dma, rights(access));
        Self::register(device, pd, (number, key), command, Backing::Dma, sleep)
    }

    fn keys(&self) -> Keys {
        Keys {
            lkey: self.key.0,
            rkey: self.key.0,
        }
    }

    fn has_bound_windows(&self, sleep: &MaySleep) -> bool {
        let allows_binding = self
            .registered()
            .is_some_and(|(_, access)| access.contains(mr::Access::BIND));
        // An adapter is not believed about a domain that has no windows.
        if !(allows_binding && self.has_region_features && self.live.resources.pd.has_windows()) {
            return false;
        }
        let reply = self
            .live
            .adapter
            .execute(QueryRegion { key: self.key }, sleep);
        reply.is_ok_and(|words| {
            RegionStatus::decode(&words).is_ok_and(|status| status.bound_windows != 0)
        })
    }
}

impl<'a> Reregister<Ferrule<'a>> for Mr<'a> {
    fn registered(&self) -> Option<(&Umem, mr::Access)> {
        match self.backing() {
            Backing::User(mapped, access) => Some((&mapped.region.memory, *access)),
            Backing::Fast(_) | Backing::Dma => None,
        }
    }

    fn reregister(
        &mut self,
        device: &Ferrule<'a>,
        to: Reregistration<'_, Ferrule<'a>>,
        sleep: &MaySleep,
    ) -> Result {
        let Backing::User(mapped, access) = &mut self.live.resources.backing else {
            return Err(EINVAL);
        };
        let moved = to.region.map(|region| Mapped::new(device, region));
        let moved = moved.transpose()?;
        let region = (moved.as_ref().unwrap_or(mapped)).command(self.key, to.pd, to.access);
        device.adapter.execute(ReregisterRegion { region }, sleep)?;
        // Only now has the adapter finished with the old memory, which this releases.
        if let Some(moved) = moved {
            *mapped = moved;
        }
        *access = to.access;
        self.live.resources.pd = to.pd.clone();
        Ok(())
    }
}

impl<'a> FastRegion<Ferrule<'a>> for Mr<'a> {
    fn new_fast(device: &Ferrule<'a>, pd: &Pd, pages: u32, sleep: &MaySleep) -> Result<Self> {
        // On a card the page size is fixed here, before the consumer says which it maps. Larger
        // pages are then given in pieces of 4 KiB, so the table is the longest that a card takes.
        let pages = match device.has(FEATURE_REGIONS) {
            true => pages,
            false => MAX_FAST_PAGES,
        };
        let table = Words::zeroed(device.adapter.pdev().as_ref(), pages.try_into()?)?;
        // Each registration brings its own rights.
        let most =
            Access::LOCAL_READ | Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let (number, key) = device.numbers.take_key()?;
        let mut command = command(key, pd, RegionKind::Fast, most);
        (command.pages, command.levels) = (pages.into(), 1);
        command.addresses[0] = DmaAddress(table.address());
        Self::register(
            device,
            pd,
            (number, key),
            command,
            Backing::Fast(table),
            sleep,
        )
    }

    fn page_size(&self, size: u32) -> u32 {
        match self.has_region_features {
            true => size,
            false => PAGE_SIZE as u32,
        }
    }

    fn set_page(&self, index: u32, address: u64, size: u32) -> Result {
        let is_supported = size.is_power_of_two() && u64::from(size) & REGION_PAGE_SIZES != 0;
        match self.backing() {
            Backing::Fast(table) if is_supported => {
                self.fast_page_shift.store(size.ilog2(), Relaxed);
                table.store(index.try_into()?, address)
            }
            _ => Err(EINVAL),
        }
    }
}

/// The adapter's form of a fast registration.
pub(crate) fn registration(
    request: &wr::Registration<'_, Ferrule<'_>>,
) -> Result<sqe::Registration> {
    let (region, key) = (request.region, Key(request.key));
    let Backing::Fast(table) = region.backing() else {
        return Err(EINVAL);
    };
    if key.index() != region.key.index() {
        return Err(EINVAL);
    }
    region.current_key.store(key.0, Relaxed);
    let first_pages = || core::array::from_fn(|index| DmaAddress(table.load(index).unwrap_or(0)));
    Ok(sqe::Registration {
        key,
        start: request.start,
        length: request.length.try_into()?,
        access: rights(request.access),
        pages: request.pages,
        page_shift: (region.has_region_features)
            .then(|| region.fast_page_shift.load(Relaxed) as u8),
        inline: (request.pages as usize <= INLINE_PAGES).then(first_pages),
    })
}
