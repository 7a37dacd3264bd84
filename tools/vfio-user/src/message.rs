// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The vfio-user commands that a function knows.

use rustix::io::Errno;

/// The most bytes in one access to a region: all of a configuration space.
pub(crate) const MAX_TRANSFER: usize = 4096;

/// Part of a region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionOffset {
    pub(crate) offset: usize,
    pub(crate) region: u32,
}

/// A command whose lengths have been checked.
#[derive(Debug)]
pub(crate) enum Command<'a> {
    /// The client's capabilities concern only messages that the adapter never sends.
    Version,
    Map {
        flags: u32,
        offset: u64,
        address: u64,
        length: u64,
    },
    Unmap {
        flags: u32,
        address: u64,
        length: u64,
    },
    DescribeDevice,
    DescribeRegion(u32),
    DescribeInterrupts(u32),
    SetInterrupts {
        flags: u32,
        index: u32,
        start: u32,
        count: u32,
    },
    Read(RegionOffset, usize),
    Write(RegionOffset, &'a [u8]),
    Reset,
}

/// What is left of a message. Its fields are in the host's byte order.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Errno> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Errno::INVAL)?;
        self.0 = rest;
        Ok(*field)
    }

    fn word(&mut self) -> Result<u32, Errno> {
        self.take().map(u32::from_ne_bytes)
    }

    fn long(&mut self) -> Result<u64, Errno> {
        self.take().map(u64::from_ne_bytes)
    }

    /// Takes the flags, and the size before them, which repeats what the header says.
    fn flags(&mut self) -> Result<u32, Errno> {
        self.word()?;
        self.word()
    }

    fn access(&mut self) -> Result<(RegionOffset, usize), Errno> {
        let offset = usize::try_from(self.long()?).unwrap_or(usize::MAX);
        let (region, count) = (self.word()?, self.word()? as usize);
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
            2 => Self::Map {
                flags: fields.flags()?,
                offset: fields.long()?,
                address: fields.long()?,
                length: fields.long()?,
            },
            3 => Self::Unmap {
                flags: fields.flags()?,
                address: fields.long()?,
                length: fields.long()?,
            },
            4 => Self::DescribeDevice,
            5 => Self::DescribeRegion(fields.flags().and_then(|_| fields.word())?),
            7 => Self::DescribeInterrupts(fields.flags().and_then(|_| fields.word())?),
            8 => Self::SetInterrupts {
                flags: fields.flags()?,
                index: fields.word()?,
                start: fields.word()?,
                count: fields.word()?,
            },
            9 => (fields.access()).map(|(place, count)| Self::Read(place, count))?,
            10 => match fields.access()? {
                (place, count) if count == fields.0.len() => Self::Write(place, fields.0),
                _ => return Err(Errno::INVAL),
            },
            13 => Self::Reset,
            _ => return Err(Errno::NOTSUP),
        })
    }
}
