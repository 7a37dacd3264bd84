// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arguments and results of one `RDMA_VERBS_IOCTL`.

use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Result;
use super::abi::{Attribute, IoctlHeader};
use crate::process::{Caller, Stop, refuse, require};

/// The attributes that carry a `write` command and its response.
const CORE_IN: u16 = 0;
const CORE_OUT: u16 = 1;
/// The attributes that carry the provider's own request and response.
const UHW_IN: u16 = 0x1000;
const UHW_OUT: u16 = 0x1001;
const MANDATORY: u16 = 1 << 0;
const VALID_OUTPUT: u16 = 1 << 1;
/// The most bytes that the header and the attributes have together.
const MAX_LENGTH: usize = 4096;

pub(super) struct Method<'a> {
    caller: &'a Caller,
    header: IoctlHeader,
    /// The address of the first attribute.
    address: u64,
    attributes: Vec<Attribute>,
}

impl<'a> Method<'a> {
    pub(super) fn read(caller: &'a Caller, address: u64) -> Result<Self> {
        const HEADER: usize = size_of::<IoctlHeader>();
        let header = IoctlHeader::read_from_bytes(&caller.read(address, HEADER)?).ok();
        let header = header.ok_or(Errno::FAULT)?;
        let length = usize::from(header.num_attrs) * size_of::<Attribute>();
        let is_whole = usize::from(header.length) == HEADER + length;
        require(
            is_whole && HEADER + length <= MAX_LENGTH,
            "its length is wrong",
        )?;
        if (header.reserved1, header.reserved2) != (0, 0) {
            return Err(Errno::PROTONOSUPPORT.into());
        }
        let address = address.wrapping_add(HEADER as u64);
        let bytes = caller.read(address, length)?;
        let attributes = bytes.chunks(size_of::<Attribute>());
        Ok(Self {
            caller,
            header,
            address,
            attributes: attributes.flat_map(Attribute::read_from_bytes).collect(),
        })
    }

    /// Returns the IDs of the object and of its method.
    pub(super) fn id(&self) -> (u16, u16) {
        (self.header.object_id, self.header.method_id)
    }

    /// Fails if a mandatory attribute is neither the provider's nor at most `last`.
    pub(super) fn check_attributes(&self, last: u16) -> Result {
        let is_unknown = |it: &Attribute| it.id > last && !matches!(it.id, UHW_IN | UHW_OUT);
        match (self.attributes.iter()).any(|it| is_unknown(it) && it.flags & MANDATORY != 0) {
            true => Err(Errno::PROTONOSUPPORT.into()),
            false => Ok(()),
        }
    }

    fn position(&self, id: u16) -> Result<usize> {
        let position = self.attributes.iter().position(|it| it.id == id);
        position.ok_or_else(|| refuse(Errno::INVAL, "an attribute is missing"))
    }

    fn find(&self, id: u16) -> Option<&Attribute> {
        self.attributes.iter().find(|it| it.id == id)
    }

    /// Returns the size of an attribute's buffer, which is zero if the attribute is absent.
    pub(super) fn room(&self, id: u16) -> usize {
        self.find(id).map_or(0, |it| it.len.into())
    }

    /// Returns an optional attribute that is a number, a handle or a descriptor.
    pub(super) fn optional<T: TryFrom<u64>>(&self, id: u16) -> Result<Option<T>> {
        let value = |attribute: &Attribute| match attribute.len {
            0 | 8 => attribute.data.try_into().ok(),
            bytes @ 1..8 => (attribute.data & ((1 << (8 * bytes)) - 1)).try_into().ok(),
            _ => None,
        };
        let checked = |it| value(it).ok_or_else(|| refuse(Errno::INVAL, "a number is too large"));
        self.find(id).map(checked).transpose()
    }

    /// Returns a mandatory attribute that is a number, a handle or a descriptor.
    pub(super) fn number<T: TryFrom<u64>>(&self, id: u16) -> Result<T> {
        (self.optional(id)?).ok_or_else(|| refuse(Errno::INVAL, "an attribute is missing"))
    }

    /// Returns the bytes of an input attribute. Up to eight are in the attribute itself.
    fn bytes(&self, id: u16) -> Result<Vec<u8>> {
        match self.find(id).map(|it| (it.data, usize::from(it.len))) {
            None => Ok(Vec::new()),
            Some((data, length @ ..=8)) => Ok(data.to_ne_bytes()[..length].to_vec()),
            Some((address, length)) => Ok(self.caller.read(address, length)?),
        }
    }

    /// Returns an input attribute that has at least `least` bytes, and is padded with zeros.
    /// Anything beyond a `T` must be zero, because it would be a field that is not known here.
    fn padded<T: FromBytes>(&self, id: u16, least: usize, too_short: Errno) -> Result<T> {
        let mut bytes = self.bytes(id)?;
        if bytes.len() < least {
            return Err(too_short.into());
        }
        bytes.resize(bytes.len().max(size_of::<T>()), 0);
        let value = T::read_from_prefix(&bytes).ok();
        let value = value.filter(|(_, rest)| rest.iter().all(|byte| *byte == 0));
        (value.map(|(value, _)| value))
            .ok_or_else(|| refuse(Errno::OPNOTSUPP, "an unknown field is not zero"))
    }

    pub(super) fn input<T: FromBytes>(&self, id: u16) -> Result<T> {
        self.padded(id, size_of::<T>(), Errno::INVAL)
    }

    /// Returns the `write` command.
    pub(super) fn command<T: FromBytes>(&self) -> Result<T> {
        self.padded(CORE_IN, size_of::<T>(), Errno::NOSPC)
    }

    /// Returns the provider's request, of which at least `least` words must be present.
    pub(super) fn driver_request<const N: usize>(&self, least: usize) -> Result<[u64; N]> {
        self.padded(UHW_IN, least * 8, Errno::INVAL)
    }

    /// Fills an output attribute, if it is present, with as much of `value` as fits and then zeros.
    pub(super) fn output<T>(&mut self, id: u16, value: &T) -> Result
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        if let Some(attribute) = self.attributes.iter_mut().find(|it| it.id == id) {
            let mut bytes = value.as_bytes().to_vec();
            bytes.resize(attribute.len.into(), 0);
            self.caller.write(attribute.data, &bytes)?;
            attribute.flags |= VALID_OUTPUT;
        }
        Ok(())
    }

    /// Returns the room for the response to the `write` command.
    pub(super) fn response_room(&self) -> usize {
        self.room(CORE_OUT)
    }

    /// Returns the address of the response to the `write` command, which has been written.
    pub(super) fn response_address(&self) -> Result<u64> {
        Ok(self.attributes[self.position(CORE_OUT)?].data)
    }

    /// Writes the response to the `write` command, all of which must fit.
    pub(super) fn respond<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> Result {
        match self.response_room() < size_of_val(value) {
            true => Err(Stop::from(Errno::NOSPC)),
            false => self.output(CORE_OUT, value),
        }
    }

    /// Writes the response to the provider.
    pub(super) fn driver_response(&mut self, words: &[u64]) -> Result {
        self.output(UHW_OUT, words)
    }

    /// Returns a new object's handle in the attribute `id`. The result is the address of that handle
    /// in the process.
    pub(super) fn set_handle(&mut self, id: u16, handle: u32) -> Result<u64> {
        let position = self.position(id)?;
        self.attributes[position].data = handle.into();
        let offset = position * size_of::<Attribute>() + std::mem::offset_of!(Attribute, data);
        Ok(self.address.wrapping_add(offset as u64))
    }

    /// Copies the handles and flags of the attributes back to the process.
    pub(super) fn finish(self) -> Result {
        Ok(self
            .caller
            .write(self.address, self.attributes.as_bytes())?)
    }
}
