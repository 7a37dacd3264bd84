// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a program's values are.

/// A piece of memory that a program uses. Each is registered so that its first byte has address 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Segment {
    /// The pages and the constants. It is only read, and only with its local key.
    Code,
    /// The request and the variables of one connection.
    Data,
    /// What the connections and the host share. A pointer is an offset in it.
    Memory,
    /// The send ring on which the program runs.
    Ring,
    /// The connection's send ring, whose one entry is the reply.
    Reply,
}

impl Segment {
    /// Every segment, in the order of their numbers.
    pub const ALL: [Self; 5] = [
        Self::Code,
        Self::Data,
        Self::Memory,
        Self::Ring,
        Self::Reply,
    ];
}

/// What an offset is counted from. Only a segment's place is known before assembly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Segment(Segment),
    /// The entry that is so many before the last of the same group.
    Entry(u32),
    Constant(u64),
    /// A segment's local key.
    Key(Segment),
    /// The complement of each byte, at an address whose low byte is that byte.
    Complements,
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

/// Some bytes. As a number they are little-endian and unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) area: Area,
    /// What is added to the offset each time that the place is used.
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

    /// The `size` bytes at `address` in the shared memory.
    pub const fn memory(address: u64, size: u32) -> Self {
        Self::of(Segment::Memory, address, size)
    }

    /// The `size` bytes that start `offset` after where `pointer` points, whenever they are used.
    pub const fn at(pointer: Word, offset: u64, size: u32) -> Self {
        Self {
            base: Some(pointer),
            ..Self::memory(offset, size)
        }
    }

    /// The `size` bytes that start `offset` after this place does.
    pub const fn part(self, offset: u64, size: u32) -> Self {
        Self {
            offset: self.offset.wrapping_add(offset),
            size,
            ..self
        }
    }

    /// Its bytes.
    pub const fn size(self) -> u32 {
        self.size
    }

    /// The variable that it is, if it is one.
    pub fn as_word(self) -> Option<Word> {
        (self.offset % 8 == 0 && self == Word(self.offset).into()).then_some(Word(self.offset))
    }

    pub(crate) fn segment(self) -> Segment {
        match self.area {
            Area::Segment(segment) => segment,
            Area::Entry(_) => Segment::Ring,
            Area::Constant(_) | Area::Key(_) | Area::Complements | Area::Zeros => Segment::Code,
        }
    }
}

impl From<Word> for Place {
    fn from(word: Word) -> Self {
        Self::of(Segment::Data, word.0, 8)
    }
}

/// Something to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// A number that is known before the program runs.
    Constant(u64),
    /// What a place holds. Where a number is needed, only its first 8 bytes count.
    Place(Place),
}

impl Value {
    /// Where its bytes are.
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
