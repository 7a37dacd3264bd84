// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A table of objects, indexed by the numbers that the driver gives them.

use ferrule_hw::cmd::CommandError;

use crate::refusal::{Result, require};

/// A table that grows on demand, up to a limit.
pub(crate) struct Table<T> {
    slots: Vec<Option<Box<T>>>,
    limit: u32,
}

impl<T> Table<T> {
    /// Creates an empty table for the numbers below `limit`.
    pub(crate) fn new(limit: u32) -> Self {
        Self {
            slots: Vec::new(),
            limit,
        }
    }

    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        self.slots.get(number as usize)?.as_deref()
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.slots.get_mut(number as usize)?.as_deref_mut()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u32> {
        (0..)
            .zip(&self.slots)
            .filter_map(|(number, slot)| slot.as_ref().map(|_| number))
    }

    /// Returns the object that a command names, or the error code for a missing object.
    pub(crate) fn find(&mut self, number: u32) -> Result<&mut T> {
        self.get_mut(number).ok_or(CommandError::Missing)
    }

    pub(crate) fn insert(&mut self, number: u32, object: T) -> Result {
        require(number < self.limit)?;
        let index = number as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        if self.slots[index].is_some() {
            return Err(CommandError::Exists);
        }
        self.slots[index] = Some(Box::new(object));
        Ok(())
    }

    pub(crate) fn remove(&mut self, number: u32) -> Result<Box<T>> {
        let slot = self.slots.get_mut(number as usize);
        slot.and_then(Option::take).ok_or(CommandError::Missing)
    }
}
