// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who owns each doorbell page.
//!
//! After the kernel's pages, the register BAR has three for each user context.

use ferrule_hw::DoorbellPage;
use ferrule_hw::cmd::{Doorbells, FreeDoorbells};
use ferrule_hw::limits::PAGE_SIZE;
use ferrule_hw::regs::{KERNEL_COMPLETION_PAGE, KERNEL_FIRST_PAGE, KERNEL_RECEIVE_PAGE};

use super::refusal::{Refusal, require};

const PAGES: u16 = 4096;
const FIRST_USER_PAGE: u16 = 128;
const PAGES_EACH: u16 = 3;
const CONTEXTS: u16 = (PAGES - FIRST_USER_PAGE) / PAGES_EACH;

/// The size of the register BAR.
pub(crate) const REGISTER_BAR_SIZE: usize = PAGES as usize * PAGE_SIZE;

/// Who may ring a queue's doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Kernel,
    Context(u16),
}

/// The doorbells that a page takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Send,
    /// Drivers disagree about which of a context's other two pages is which.
    ReceiveOrCompletion,
}

/// Returns what a page is for, whether or not it is allocated.
fn classify(page: DoorbellPage) -> Option<(Owner, Purpose)> {
    let (owner, send) = if (KERNEL_FIRST_PAGE..=KERNEL_COMPLETION_PAGE).contains(&page) {
        (Owner::Kernel, page < KERNEL_RECEIVE_PAGE)
    } else {
        let index = page
            .0
            .checked_sub(FIRST_USER_PAGE)
            .filter(|index| index / PAGES_EACH < CONTEXTS)?;
        (Owner::Context(index / PAGES_EACH), index % PAGES_EACH == 0)
    };
    Some((
        owner,
        if send {
            Purpose::Send
        } else {
            Purpose::ReceiveOrCompletion
        },
    ))
}

/// Does the same for the page that has a byte of the register BAR.
pub(super) fn classify_offset(offset: usize) -> Option<(Owner, Purpose)> {
    classify(DoorbellPage((offset / PAGE_SIZE).try_into().ok()?))
}

/// The user contexts.
pub(super) struct Contexts {
    /// For each that is allocated, the number of its queues.
    queues: Vec<Option<u32>>,
    /// Allocation goes round, so that a doorbell still in flight finds no new owner.
    next: u16,
}

impl Contexts {
    pub(super) fn new() -> Self {
        Self {
            queues: vec![None; CONTEXTS.into()],
            next: 0,
        }
    }

    pub(super) fn allocate(&mut self) -> Result<Doorbells, Refusal> {
        let mut candidates = (self.next..CONTEXTS).chain(0..self.next);
        let context = candidates.find(|context| self.queues[usize::from(*context)].is_none());
        let context = context.ok_or(Refusal::Exhausted)?;
        self.queues[usize::from(context)] = Some(0);
        self.next = context + 1;
        let page = |offset| DoorbellPage(FIRST_USER_PAGE + context * PAGES_EACH + offset);
        Ok(Doorbells {
            send: page(0),
            receive: page(1),
            completion: page(2),
        })
    }

    pub(super) fn free(&mut self, command: &FreeDoorbells) -> Result<(), Refusal> {
        let pages = [command.send, command.receive, command.completion];
        let owner = self.owner(pages.into_iter().flatten())?;
        let queues = self.queues_of(owner).ok_or(Refusal::Invalid)?;
        if *queues != Some(0) {
            return Err(Refusal::Busy);
        }
        *queues = None;
        Ok(())
    }

    /// Returns the one allocated context that has all of `pages`, or the kernel if there are none.
    pub(super) fn owner(
        &self,
        pages: impl IntoIterator<Item = DoorbellPage>,
    ) -> Result<Owner, Refusal> {
        let mut owner = Owner::Kernel;
        for page in pages {
            let Some((found @ Owner::Context(context), _)) = classify(page) else {
                return Err(Refusal::Invalid);
            };
            self.queues[usize::from(context)].ok_or(Refusal::Missing)?;
            require(owner == Owner::Kernel || owner == found)?;
            owner = found;
        }
        Ok(owner)
    }

    /// Notes that `owner` has one more queue.
    pub(super) fn hold(&mut self, owner: Owner) {
        if let Some(Some(queues)) = self.queues_of(owner) {
            *queues += 1;
        }
    }

    /// Undoes a [`hold`](Self::hold).
    pub(super) fn release(&mut self, owner: Owner) {
        if let Some(Some(queues)) = self.queues_of(owner) {
            *queues -= 1;
        }
    }

    fn queues_of(&mut self, owner: Owner) -> Option<&mut Option<u32>> {
        match owner {
            Owner::Kernel => None,
            Owner::Context(context) => self.queues.get_mut(usize::from(context)),
        }
    }
}
