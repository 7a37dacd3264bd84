// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decodes the vfio-user commands that the server supports.

use rustix::io::Errno;

/// The maximum number of bytes in one region access, which is the size of a configuration space.
pub(crate) const MAX_TRANSFER: usize = 4096;

/// An offset in a VFIO region, such as a BAR or the configuration space.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionOffset {
    pub(crate) offset: usize,
    pub(crate) region: u32,
}

/// A command whose lengths have been checked.
#[derive(Debug)]
pub(crate) enum Command<'a> {
    /// The client's capabilities are ignored, because they concern only messages that the server
    /// never sends.
    Version,
    DmaMap {
        flags: u32,
        offset: u64,
        address: u64,
        length: u64,
    },
    DmaUnmap {
        flags: u32,
        address: u64,
        length: u64,
    },
    GetDeviceInfo,
    GetRegionInfo(u32),
    GetIrqInfo(u32),
    SetIrqs {
        flags: u32,
        index: u32,
        start: u32,
        count: u32,
    },
    RegionRead(RegionOffset, usize),
    RegionWrite(RegionOffset, &'a [u8]),
    Reset,
}

/// The fields of a message that remain to be decoded. They are in the host's byte order.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Errno> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Errno::INVAL)?;
        self.0 = rest;
        Ok(*field)
    }

    fn u32(&mut self) -> Result<u32, Errno> {
        self.take().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Result<u64, Errno> {
        self.take().map(u64::from_ne_bytes)
    }

    /// Skips `argsz`, which the header's size makes redundant, and returns the flags that follow
    /// it.
    fn flags(&mut self) -> Result<u32, Errno> {
        self.u32()?;
        self.u32()
    }

    /// Returns the position and the length of a region access.
    fn access(&mut self) -> Result<(RegionOffset, usize), Errno> {
        let offset = usize::try_from(self.u64()?).unwrap_or(usize::MAX);
        let (region, count) = (self.u32()?, self.u32()? as usize);
        (count <= MAX_TRANSFER)
            .then_some((RegionOffset { offset, region }, count))
            .ok_or(Errno::INVAL)
    }
}

impl<'a> Command<'a> {
    pub(crate) fn decode(number: u16, body: &'a [u8]) -> Result<Self, Errno> {
        let mut fields = Fields(body);
        Ok(match number {
            1 if fields.take()? == [0, 0] => Self::Version,
            2 => Self::DmaMap {
                flags: fields.flags()?,
                offset: fields.u64()?,
                address: fields.u64()?,
                length: fields.u64()?,
            },
            3 => Self::DmaUnmap {
                flags: fields.flags()?,
                address: fields.u64()?,
                length: fields.u64()?,
            },
            4 => Self::GetDeviceInfo,
            5 => Self::GetRegionInfo(fields.flags().and_then(|_| fields.u32())?),
            7 => Self::GetIrqInfo(fields.flags().and_then(|_| fields.u32())?),
            8 => Self::SetIrqs {
                flags: fields.flags()?,
                index: fields.u32()?,
                start: fields.u32()?,
                count: fields.u32()?,
            },
            9 => (fields.access()).map(|(at, count)| Self::RegionRead(at, count))?,
            10 => match fields.access()? {
                (at, count) if count == fields.0.len() => Self::RegionWrite(at, fields.0),
                _ => return Err(Errno::INVAL),
            },
            13 => Self::Reset,
            _ => return Err(Errno::NOTSUP),
        })
    }
}
