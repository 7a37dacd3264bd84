// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The engine, as the drivers of all its devices reach it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ferrule_engine::{Engine, Request};
use ferrule_fabric::Switch;
use ferrule_hw::Eqn;

use super::number::NumberPool;

/// Each adapter's one CEQ, which serves every completion vector.
pub(super) const CEQ: Eqn = Eqn(1);
/// DMA addresses are divided into large slots, each of which can hold a process's address space.
pub(super) const LARGE_SLOT_SHIFT: u32 = 48;
/// The first large slot is divided into small ones, each of which can hold the largest ring.
pub(super) const SMALL_SLOT_SHIFT: u32 = 30;

/// What stands between the drivers and their adapters.
pub(crate) struct Bus {
    pub(crate) engine: RefCell<Engine>,
    pub(crate) switch: Arc<Switch>,
    pub(super) large_slots: Rc<NumberPool>,
    pub(super) small_slots: Rc<NumberPool>,
}

impl Bus {
    pub(crate) fn new(engine: Engine) -> Rc<Self> {
        Rc::new(Self {
            switch: Arc::clone(engine.switch()),
            engine: RefCell::new(engine),
            large_slots: NumberPool::new(1..u16::MAX.into()),
            small_slots: NumberPool::new(1..1 << (LARGE_SLOT_SHIFT - SMALL_SLOT_SHIFT)),
        })
    }

    pub(crate) fn now(&self) -> Duration {
        self.switch.clock.advance()
    }

    /// Makes a request to the engine's device with the index `device`.
    pub(super) fn request(&self, device: usize, request: Request) -> u64 {
        self.engine.borrow_mut().handle(device, request, self.now())
    }

    pub(crate) fn run_round(&self) {
        self.engine.borrow_mut().run_round(self.now());
    }
}
