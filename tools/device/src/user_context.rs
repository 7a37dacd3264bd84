// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who owns each doorbell page.
//!
//! After the kernel's pages, the register BAR has three of the CPU's pages for each user context.

use std::ops::RangeInclusive;

use ferrule_hw::DoorbellPage;
use ferrule_hw::cmd::Refusal;
use ferrule_hw::cmd::{Doorbells, FreeDoorbells};
use ferrule_hw::limits::{PAGE_SHIFT, PAGE_SIZE};
use ferrule_hw::regs::{
    KERNEL_COMPLETION_PAGE, KERNEL_FIRST_PAGE, KERNEL_RECEIVE_PAGE, KERNEL_SEND_PAGE,
};

use crate::refusal::require;

/// The size of the register BAR.
pub const REGISTER_BAR_SIZE: usize = 16 << 20;

const FIRST_USER_PAGE: u16 = 128;
const PAGES_EACH: u16 = 3;
/// log2 of the sizes that the CPU's pages may have.
const PAGE_SHIFTS: RangeInclusive<u8> = PAGE_SHIFT..=16;

/// Who may ring a queue's doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueOwner {
    Kernel,
    Context(u16),
}

/// The doorbells that upstream's driver has rung on a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DoorbellType {
    Send,
    Receive,
    Completion,
}

/// The user contexts.
pub(crate) struct UserContexts {
    /// For each that is allocated, the number of its queues.
    queues: Vec<Option<u32>>,
    /// Allocation goes round, so that a doorbell still in flight finds no new owner.
    next: u16,
    page_shift: u8,
}

impl UserContexts {
    pub(crate) fn new() -> Self {
        Self::with_page_shift(PAGE_SHIFT)
    }

    fn with_page_shift(page_shift: u8) -> Self {
        let pages = (REGISTER_BAR_SIZE >> page_shift) - usize::from(FIRST_USER_PAGE);
        Self {
            queues: vec![None; pages / usize::from(PAGES_EACH)],
            next: 0,
            page_shift,
        }
    }

    /// Counts pages in a new size, unless that would move a context's.
    pub(crate) fn set_page_shift(&mut self, page_shift: u8) -> Result<(), Refusal> {
        require(PAGE_SHIFTS.contains(&page_shift))?;
        if page_shift != self.page_shift {
            if self.queues.iter().any(Option::is_some) {
                return Err(Refusal::Busy);
            }
            *self = Self::with_page_shift(page_shift);
        }
        Ok(())
    }

    /// Returns the context that a page belongs to and what it is for, even if it is not allocated.
    fn classify_user_page(&self, page: DoorbellPage) -> Option<(u16, DoorbellType)> {
        let index = page.0.checked_sub(FIRST_USER_PAGE)?;
        // The reply to `AllocDoorbells` names the last two the other way round.
        let purposes = [
            DoorbellType::Send,
            DoorbellType::Completion,
            DoorbellType::Receive,
        ];
        let (context, purpose) = (
            index / PAGES_EACH,
            purposes[usize::from(index % PAGES_EACH)],
        );
        (usize::from(context) < self.queues.len()).then_some((context, purpose))
    }

    /// Returns whose doorbells, and of which kind, are rung at a byte of the register BAR.
    pub(crate) fn classify(&self, offset: usize) -> Option<(QueueOwner, DoorbellType)> {
        let page = DoorbellPage((offset >> self.page_shift).try_into().ok()?);
        if let Some((context, purpose)) = self.classify_user_page(page) {
            return Some((QueueOwner::Context(context), purpose));
        }
        let small = DoorbellPage((offset / PAGE_SIZE).try_into().ok()?);
        let purpose = if (KERNEL_FIRST_PAGE..KERNEL_RECEIVE_PAGE).contains(&small) {
            DoorbellType::Send
        } else if (KERNEL_RECEIVE_PAGE..KERNEL_COMPLETION_PAGE).contains(&small) {
            DoorbellType::Receive
        } else if small == KERNEL_COMPLETION_PAGE {
            DoorbellType::Completion
        } else {
            (page == KERNEL_SEND_PAGE).then_some(DoorbellType::Send)?
        };
        Some((QueueOwner::Kernel, purpose))
    }

    pub(crate) fn allocate(&mut self) -> Result<Doorbells, Refusal> {
        let free = (0..)
            .zip(&self.queues)
            .filter(|(_, queues)| queues.is_none());
        let context = (free.map(|(context, _)| context))
            .min_by_key(|context: &u16| (*context < self.next, *context))
            .ok_or(Refusal::Exhausted)?;
        self.queues[usize::from(context)] = Some(0);
        self.next = context + 1;
        let page = |offset| DoorbellPage(FIRST_USER_PAGE + context * PAGES_EACH + offset);
        Ok(Doorbells {
            send: page(0),
            receive: page(1),
            completion: page(2),
        })
    }

    pub(crate) fn free(&mut self, command: &FreeDoorbells) -> Result<(), Refusal> {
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
    pub(crate) fn owner(
        &self,
        pages: impl IntoIterator<Item = DoorbellPage>,
    ) -> Result<QueueOwner, Refusal> {
        let mut owner = QueueOwner::Kernel;
        for page in pages {
            let (context, _) = self.classify_user_page(page).ok_or(Refusal::Invalid)?;
            let found = QueueOwner::Context(context);
            self.queues[usize::from(context)].ok_or(Refusal::Missing)?;
            require(owner == QueueOwner::Kernel || owner == found)?;
            owner = found;
        }
        Ok(owner)
    }

    /// Notes that `owner` has one more queue.
    pub(crate) fn hold(&mut self, owner: QueueOwner) {
        if let Some(Some(queues)) = self.queues_of(owner) {
            *queues += 1;
        }
    }

    /// Undoes a [`hold`](Self::hold).
    pub(crate) fn release(&mut self, owner: QueueOwner) {
        if let Some(Some(queues)) = self.queues_of(owner) {
            *queues -= 1;
        }
    }

    fn queues_of(&mut self, owner: QueueOwner) -> Option<&mut Option<u32>> {
        match owner {
            QueueOwner::Kernel => None,
            QueueOwner::Context(context) => self.queues.get_mut(usize::from(context)),
        }
    }
}
