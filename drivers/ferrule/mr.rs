// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions.

use crate::{
    adapter::Live,
    device::Ferrule,
    number::Number,
    pd::Pd,
    translation::Translation, //
};
use ferrule_hw::{
    cmd::{
        DeregisterRegion,
        RegionKind,
        RegisterRegion, //
    },
    limits::{
        INLINE_PAGES,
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
    prelude::*,
    sync::atomic::Relaxed, //
};
use rdma::{
    dma::Words,
    mr::{
        self,
        FastRegion,
        Keys,
        MemoryRegion,
        UserRegion, //
    },
    sync::MaySleep,
    umem::Umem,
    wr, //
};

/// The adapter's form of `access`.
pub(crate) fn rights(access: mr::Access) -> Access {
    [
        (mr::Access::LOCAL_WRITE, Access::LOCAL_WRITE),
        (mr::Access::REMOTE_READ, Access::REMOTE_READ),
        (mr::Access::REMOTE_WRITE, Access::REMOTE_WRITE),
        (mr::Access::REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
    ]
    .into_iter()
    .filter(|(asked, _)| access.contains(*asked))
    .fold(Access::LOCAL_READ, |all, (_, right)| all | right)
}

/// The memory that the adapter may use for as long as it has the region.
enum Backing {
    User {
        _translation: Translation,
        _memory: Umem,
    },
    /// The table of the pages of the next fast registration.
    Fast(Words),
    Dma,
}

pub(crate) struct Mr<'a> {
    _live: Live<'a, DeregisterRegion>,
    backing: Backing,
    _number: Number,
    key: Key,
}

/// The command for a region with no pages, and as yet no key.
fn command(pd: &Pd, kind: RegionKind, access: Access) -> RegisterRegion {
    RegisterRegion {
        key: Key(0),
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
        command: RegisterRegion,
        backing: Backing,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let number = Number::take(&device.numbers.regions)?;
        let key = Key::new(
            number.get(),
            device.numbers.tags.fetch_add(1, Relaxed) as u8,
        );
        let command = RegisterRegion { key, ..command };
        Ok(Self {
            _live: Live::create(&device.adapter, command, DeregisterRegion { key }, sleep)?,
            backing,
            _number: number,
            key,
        })
    }
}

impl<'a> MemoryRegion<Ferrule<'a>> for Mr<'a> {
    fn new_user(
        device: &Ferrule<'a>,
        pd: &Pd,
        region: UserRegion,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let UserRegion {
            mut memory,
            start,
            length,
            access,
        } = region;
        let pages = memory.pages(REGION_PAGE_SIZES, start)?;
        let (page_size, count) = (pages.page_size(), pages.len());
        // Only the command for a tree has room for a length of more than 32 bits.
        let large = Translation::needs_tree(count) || u32::try_from(length).is_err();
        let translation = match large && device.capabilities.table_levels {
            true => Translation::tree(device.adapter.pdev(), pages),
            false => Translation::flat(device.adapter.pdev(), pages, INLINE_PAGES),
        }?;
        let command = RegisterRegion {
            start,
            length,
            page_shift: page_size.trailing_zeros().try_into()?,
            pages: count.try_into()?,
            levels: translation.levels,
            addresses: translation.addresses,
            ..command(pd, RegionKind::Normal, rights(access))
        };
        let backing = Backing::User {
            _translation: translation,
            _memory: memory,
        };
        Self::register(device, command, backing, sleep)
    }

    fn new_dma(
        device: &Ferrule<'a>,
        pd: &Pd,
        access: mr::Access,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let command = command(pd, RegionKind::Dma, rights(access));
        Self::register(device, command, Backing::Dma, sleep)
    }

    fn keys(&self) -> Keys {
        Keys {
            local: self.key.0,
            remote: self.key.0,
        }
    }
}

impl<'a> FastRegion<Ferrule<'a>> for Mr<'a> {
    fn new_fast(device: &Ferrule<'a>, pd: &Pd, pages: u32, sleep: &MaySleep) -> Result<Self> {
        let table = Words::zeroed(device.adapter.pdev().as_ref(), pages.try_into()?)?;
        // Each registration brings its own rights.
        let most =
            Access::LOCAL_READ | Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let mut command = command(pd, RegionKind::Fast, most);
        (command.pages, command.levels) = (pages.into(), 1);
        command.addresses[0] = DmaAddress(table.address());
        Self::register(device, command, Backing::Fast(table), sleep)
    }

    fn set_page(&self, index: u32, address: u64, size: u32) -> Result {
        match &self.backing {
            // The page size was fixed when the region was made.
            Backing::Fast(table) if size as usize == PAGE_SIZE => {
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
    let Backing::Fast(table) = &region.backing else {
        return Err(EINVAL);
    };
    if key.index() != region.key.index() {
        return Err(EINVAL);
    }
    let first_pages = || core::array::from_fn(|index| DmaAddress(table.load(index).unwrap_or(0)));
    Ok(sqe::Registration {
        key,
        start: request.start,
        length: request.length.try_into()?,
        access: rights(request.access),
        pages: request.pages,
        inline: (request.pages as usize <= INLINE_PAGES).then(first_pages),
    })
}
