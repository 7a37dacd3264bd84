// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A request, together with those that edit it. They have to be on one page.

use std::collections::VecDeque;

use ferrule_hw::extended::field;

use crate::place::{Area, Place, Value};
use crate::request::{Request, Step};

/// A request of a group, counted from the last.
#[derive(Clone, Copy)]
pub(crate) struct Entry(u32);

impl Entry {
    pub(crate) fn bytes(self, offset: usize, size: u32) -> Place {
        Place::new(Area::Entry(self.0), offset as u64, size)
    }

    pub(crate) fn word(self, offset: usize) -> Place {
        self.bytes(offset, 8)
    }
}

/// It is built backwards: first a request, and then whatever prepares it.
#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) steps: VecDeque<Step>,
    count: u32,
}

/// Where an entry has the address of its element number `index`.
pub(crate) fn element(index: usize) -> usize {
    field::ELEMENTS + index * field::ELEMENT_SIZE
}

impl Group {
    pub(crate) fn prepend(&mut self, request: Request) -> Entry {
        self.steps.push_front(request.into());
        self.count += 1;
        Entry(self.count - 1)
    }

    pub(crate) fn prepend_dormant(&mut self, request: Request) -> Entry {
        let entry = self.prepend(request);
        self.steps[0].dormant = true;
        entry
    }

    /// Sets `field` to the address of `place`, unless that is known in advance.
    pub(crate) fn aim(&mut self, field: Place, place: Place) {
        if let Some(base) = place.base {
            self.add(field, place.offset.into());
            self.gather(vec![base.into()], field);
        }
    }

    /// Copies `from`, one after the other, to the start of `to`.
    pub(crate) fn gather(&mut self, from: Vec<Place>, to: Place) {
        let entry = self.prepend(Request::Write {
            from: from.clone(),
            to,
        });
        self.aim(entry.word(field::ADDRESS), to);
        for (index, place) in from.into_iter().enumerate() {
            self.aim(entry.word(element(index)), place);
        }
    }

    /// Shares `from` out among `into`, none of which has a base.
    pub(crate) fn scatter(&mut self, from: Place, into: Vec<Place>) {
        let entry = self.prepend(Request::Read { from, into });
        self.aim(entry.word(field::ADDRESS), from);
    }

    /// Fills `to` with the start of `value`, and then with zeros.
    pub(crate) fn copy(&mut self, to: Place, value: Value) {
        self.gather(padded(value, to.size), to);
    }

    /// Prepends a request that has a number for its `word`: a FETCH_ADD, a MAX or a MIN.
    pub(crate) fn combine(&mut self, word: Place, value: Value, make: impl FnOnce(u64) -> Request) {
        let entry = self.prepend(make(match value {
            Value::Constant(value) => value,
            Value::Place(_) => 0,
        }));
        self.aim(entry.word(field::ADDRESS), word);
        if let Value::Place(_) = value {
            self.copy(entry.word(field::VALUE), value);
        }
    }

    pub(crate) fn add(&mut self, word: Place, value: Value) {
        if value != Value::Constant(0) {
            let old = None;
            self.combine(word, value, |value| Request::Add { word, value, old });
        }
    }

    /// Sets `to` to the bitwise complement of `value`.
    ///
    /// No request can flip a bit. So each byte becomes part of an address in a table.
    pub(crate) fn complement(&mut self, to: Place, value: Place) {
        let lookup = self.prepend(Request::Write {
            from: vec![Place::new(Area::Complements, 0, 1); 8],
            to,
        });
        self.aim(lookup.word(field::ADDRESS), to);
        let value = value.part(0, value.size.min(8));
        let indices = (0..value.size as usize).map(|index| lookup.bytes(element(index), 1));
        self.scatter(value, indices.collect());
    }
}

/// The places that give `size` bytes: the start of `value`, and then zeros.
pub(crate) fn padded(value: Value, size: u32) -> Vec<Place> {
    let zeros = |size| Place::new(Area::Zeros, 0, size);
    let place = value.place();
    match size.checked_sub(place.size) {
        _ if value == Value::Constant(0) => vec![zeros(size)],
        None | Some(0) => vec![place.part(0, size)],
        Some(rest) => vec![place, zeros(rest)],
    }
}
