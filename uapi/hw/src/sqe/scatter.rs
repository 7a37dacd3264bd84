// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The buffers of a read or a receive.

use super::{Buffers, TooLong};
use crate::{limits::MAX_EXTENDED_SGE, Malformed, Sge};

/// The buffers that incoming bytes fill, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scatter {
    elements: [Sge; MAX_EXTENDED_SGE as usize],
    count: u16,
}

impl Scatter {
    /// A list of `elements`.
    #[inline]
    pub fn new(elements: impl IntoIterator<Item = Sge>) -> Result<Self, TooLong> {
        let mut list = Self::default();
        for element in elements {
            *list
                .elements
                .get_mut(usize::from(list.count))
                .ok_or(TooLong)? = element;
            list.count += 1;
        }
        Ok(list)
    }

    /// The buffers.
    #[inline]
    pub fn elements(&self) -> &[Sge] {
        self.elements.get(..self.count.into()).unwrap_or_default()
    }

    /// The bytes that they hold.
    #[inline]
    pub fn length(&self) -> u64 {
        self.elements()
            .iter()
            .map(|sge| u64::from(sge.length))
            .sum()
    }

    /// The list of `count` elements at the start of `words`, the rest of an entry.
    pub(crate) fn decode(words: &[u64], count: u16) -> Result<Self, Malformed> {
        const BAD: Malformed = Malformed("element count");
        let pairs = words
            .get(..2 * usize::from(count))
            .ok_or(BAD)?
            .chunks_exact(2);
        Self::new(pairs.filter_map(|pair| Sge::decode(pair).ok())).map_err(|_| BAD)
    }
}

impl Buffers for Scatter {
    #[inline]
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge> {
        self.elements().iter().copied()
    }
}

impl From<Sge> for Scatter {
    #[inline]
    fn from(only: Sge) -> Self {
        Self::new([only]).unwrap_or_default()
    }
}
