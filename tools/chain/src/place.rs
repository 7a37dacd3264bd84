// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The operands of a program: memory segments, places in them, and constants.

/// A range of memory that a program uses. Each is registered as an MR with an IOVA of 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Segment {
    /// The pages and the constants. The program only reads them, and only with the lkey.
    Code,
    /// The counters, the client's request and the variables of one connection.
    Data,
    /// The memory that all connections and the host process share. A pointer is an offset in it.
    Memory,
    /// The buffer of the send queue on which the program runs.
    Ring,
    /// The buffer of the client QP's send queue, whose one WQE sends the reply.
    Reply,
}

impl Segment {
    /// Every segment, in the order of their discriminants.
    pub const ALL: [Self; 5] = [
        Self::Code,
        Self::Data,
        Self::Memory,
        Self::Ring,
        Self::Reply,
    ];
}

/// The origin of a [`Place`]'s offset. The assembler and the linker resolve all but `Segment` to an
/// address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Segment(Segment),
    /// A WQE of the same group, by its distance from the group's last WQE.
    Wqe(u32),
    /// A word of the code segment that holds this value.
    Constant(u64),
    /// A word of the code segment that holds a segment's lkey.
    Key(Segment),
    /// A table of 256 bytes, in which the byte at offset `n` is `!n`.
    Complements,
    /// A run of zeros in the code segment.
    Zeros,
}

/// An aligned 64-bit variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub(crate) u64);

impl Word {
    /// Returns the variable's offset in [`Segment::Data`].
    pub const fn offset(self) -> u64 {
        self.0
    }
}

/// A range of bytes that a program reads or writes. As a number, it is little-endian and unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) area: Area,
    /// A variable whose value is added to the offset each time that the program uses the place.
    pub(crate) base: Option<Word>,
    pub(crate) offset: u64,
    pub(crate) size: u32,
}

impl Place {
    pub(crate) const fn new(area: Area, offset: u64, size: u32) -> Self {
        Self {
            area,
            base: None,
            offset,
            size,
        }
    }

    pub(crate) const fn of(segment: Segment, offset: u64, size: u32) -> Self {
        Self::new(Area::Segment(segment), offset, size)
    }

    /// Returns the `size` bytes at `address` in the shared memory.
    pub const fn memory(address: u64, size: u32) -> Self {
        Self::of(Segment::Memory, address, size)
    }

    /// Returns the `size` bytes at the address `pointer + offset` in the shared memory. The program
    /// reads `pointer` each time that it uses the place.
    pub const fn at(pointer: Word, offset: u64, size: u32) -> Self {
        Self {
            base: Some(pointer),
            ..Self::memory(offset, size)
        }
    }

    /// Returns the `size` bytes at `offset` from the start of this place.
    pub const fn part(self, offset: u64, size: u32) -> Self {
        Self {
            offset: self.offset.wrapping_add(offset),
            size,
            ..self
        }
    }

    /// Returns the size in bytes.
    pub const fn size(self) -> u32 {
        self.size
    }

    /// Returns the place as a [`Word`], if it is an aligned 64-bit variable.
    pub fn as_word(self) -> Option<Word> {
        (self.offset % 8 == 0 && self == Word(self.offset).into()).then_some(Word(self.offset))
    }

    pub(crate) fn segment(self) -> Segment {
        match self.area {
            Area::Segment(segment) => segment,
            Area::Wqe(_) => Segment::Ring,
            Area::Constant(_) | Area::Key(_) | Area::Complements | Area::Zeros => Segment::Code,
        }
    }
}

impl From<Word> for Place {
    fn from(word: Word) -> Self {
        Self::of(Segment::Data, word.0, 8)
    }
}

/// A source operand: a constant, or the contents of a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// A number that is known before the program runs.
    Constant(u64),
    /// The contents of a place at run time. Where a number is needed, only the first 8 bytes count.
    Place(Place),
}

impl Value {
    /// Returns the value if it is known before the chain runs.
    pub(crate) fn constant(self) -> Option<u64> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Place(_) => None,
        }
    }

    /// Returns the place that holds the value. A constant is held in the code segment.
    pub(crate) fn place(self) -> Place {
        match self {
            Self::Constant(value) => Place::new(Area::Constant(value), 0, 8),
            Self::Place(place) => place,
        }
    }
}

impl From<u64> for Value {
    fn from(value: u64) -> Self {
        Self::Constant(value)
    }
}

impl From<Place> for Value {
    fn from(place: Place) -> Self {
        Self::Place(place)
    }
}

impl From<Word> for Value {
    fn from(word: Word) -> Self {
        Self::Place(word.into())
    }
}
