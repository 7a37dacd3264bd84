// SPDX-License-Identifier: GPL-2.0 OR MIT

//! User contexts, which own the doorbell pages.
//!
//! After the kernel's pages, the register BAR has three pages for each user context, in the page
//! size of the guest's CPU.

use std::ops::RangeInclusive;

use ferrule_hw::DoorbellPage;
use ferrule_hw::cmd::{CommandError, Doorbells, FreeDoorbells};
use ferrule_hw::limits::{PAGE_SHIFT, PAGE_SIZE};
use ferrule_hw::regs::{
    KERNEL_COMPLETION_PAGE, KERNEL_FIRST_PAGE, KERNEL_RECEIVE_PAGE, KERNEL_SEND_PAGE,
};

use crate::refusal::{Result, require};

/// The size of the register BAR, in bytes.
pub const REGISTER_BAR_SIZE: usize = 16 << 20;

const FIRST_USER_PAGE: u16 = 128;
const PAGES_EACH: u16 = 3;
/// The range of log2 of the page sizes that a guest's CPU may have.
const PAGE_SHIFTS: RangeInclusive<u8> = PAGE_SHIFT..=16;

/// The owner of a queue, who alone may ring its doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueOwner {
    Kernel,
    Context(u16),
}

/// The kind of doorbell that the kernel's erdma driver assigns to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DoorbellType {
    Send,
    Receive,
    Completion,
}

/// The user contexts of a device.
pub(crate) struct UserContexts {
    /// For each context that is allocated, the number of its QPs and CQs.
    queues: Vec<Option<u32>>,
    /// Where the search for a free context starts. Allocation is cyclic, so that a doorbell that is
    /// still in flight does not reach a new owner.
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

    /// Sets the page size. That would move the pages of existing contexts, so there must be none.
    pub(crate) fn set_page_shift(&mut self, page_shift: u8) -> Result {
        require(PAGE_SHIFTS.contains(&page_shift))?;
        if page_shift != self.page_shift {
            if self.queues.iter().any(Option::is_some) {
                return Err(CommandError::Busy);
            }
            *self = Self::with_page_shift(page_shift);
        }
        Ok(())
    }

    /// Returns the context that a page belongs to, allocated or not, and the kind of doorbell on
    /// it.
    fn classify_user_page(&self, page: DoorbellPage) -> Option<(u16, DoorbellType)> {
        let index = page.0.checked_sub(FIRST_USER_PAGE)?;
        // The reply to `AllocDoorbells` names the last two pages in the opposite order.
        let purposes = [
            DoorbellType::Send,
            DoorbellType::Completion,
            DoorbellType::Receive,
        ];
        let context = index / PAGES_EACH;
        let purpose = purposes[usize::from(index % PAGES_EACH)];
        (usize::from(context) < self.queues.len()).then_some((context, purpose))
    }

    /// Returns the owner and the kind of the doorbells at an offset in the register BAR.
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

    pub(crate) fn allocate(&mut self) -> Result<Doorbells> {
        let free = (0..)
            .zip(&self.queues)
            .filter(|(_, queues)| queues.is_none());
        let context = (free.map(|(context, _)| context))
            .min_by_key(|context: &u16| (*context < self.next, *context))
            .ok_or(CommandError::Exhausted)?;
        self.queues[usize::from(context)] = Some(0);
        self.next = context + 1;
        let page = |offset| DoorbellPage(FIRST_USER_PAGE + context * PAGES_EACH + offset);
        Ok(Doorbells {
            send: page(0),
            receive: page(1),
            completion: page(2),
        })
    }

    pub(crate) fn free(&mut self, command: &FreeDoorbells) -> Result {
        let pages = [command.send, command.receive, command.completion];
        let owner = self.owner(pages.into_iter().flatten())?;
        let queues = self.queues_of(owner).ok_or(CommandError::Invalid)?;
        if *queues != Some(0) {
            return Err(CommandError::Busy);
        }
        *queues = None;
        Ok(())
    }

    /// Returns the allocated context that owns all of `pages`, or the kernel if there are no pages.
    pub(crate) fn owner(
        &self,
        pages: impl IntoIterator<Item = DoorbellPage>,
    ) -> Result<QueueOwner> {
        let mut owner = QueueOwner::Kernel;
        for page in pages {
            let (context, _) = self.classify_user_page(page).ok_or(CommandError::Invalid)?;
            let found = QueueOwner::Context(context);
            self.queues[usize::from(context)].ok_or(CommandError::Missing)?;
            require(owner == QueueOwner::Kernel || owner == found)?;
            owner = found;
        }
        Ok(owner)
    }

    /// Counts a new QP or CQ of `owner`.
    pub(crate) fn hold(&mut self, owner: QueueOwner) {
        if let Some(Some(queues)) = self.queues_of(owner) {
            *queues += 1;
        }
    }

    /// Counts the destruction of a QP or a CQ of `owner`.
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
