// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The builder's state, variables and copies. The submodules add the other operations.

mod arithmetic;
mod condition;
mod flow;
mod reply;

use ferrule_hw::extended::{Side, field};

use crate::assemble::{self, Item, Program};
use crate::counters::{self, DISCARD, REQUEST_OFFSET};
use crate::group::Group;
use crate::limits::{MAX_COPY, MAX_DATA, MAX_WORK_REQUESTS, TooLarge};
use crate::place::{Place, Segment, Value, Word};
use crate::request::{UpdateOp, WorkRequest};

pub use condition::Condition;
pub use flow::Loop;

/// The target of a jump or a branch. A label that is never bound refers to the start of the
/// program, before the WAIT for a request.
#[derive(Clone, Copy, Debug)]
pub struct Label(usize);

/// Builds a [`Program`]. Each method appends an operation that runs for every request.
///
/// If the program accesses a [`Place`] that is out of range, the work request completes in error.
/// That ends the connection, and affects no other connection.
#[derive(Debug)]
pub struct Builder {
    items: Vec<Item>,
    labels: usize,
    work_requests: usize,
    request_size: u32,
    /// The number of bytes of the data segment that are allocated now.
    used: u32,
    /// The highest value that `used` has had, which becomes the size of the data segment.
    peak_used: u32,
    longest_copy: u32,
    line: u32,
}

impl Builder {
    /// The start of the program, where it waits for a request.
    const START: Label = Label(0);
    /// The code that ends the connection when a [requirement](Self::require) does not hold.
    const FAIL: Label = Label(1);

    /// Starts a program whose requests have up to `request_size` bytes.
    pub fn new(request_size: u32) -> Self {
        let mut builder = Self {
            items: Vec::new(),
            labels: 2,
            work_requests: 0,
            request_size,
            used: REQUEST_OFFSET,
            peak_used: REQUEST_OFFSET,
            longest_copy: 0,
            line: 0,
        };
        builder.variable(request_size);
        builder.bind(Self::START);
        builder.emit_wait_or_enable(WorkRequest::Wait(Side::Receive), counters::RECEIVE_WAIT);
        builder.emit_wait_or_enable(WorkRequest::Wait(Side::Send), counters::SEND_WAIT);
        builder
    }

    /// Returns the place of the client's request. A short request is padded with zeros.
    pub fn request(&self) -> Place {
        Place::of(Segment::Data, REQUEST_OFFSET.into(), self.request_size)
    }

    /// Allocates a variable of `size` bytes. The variable is not initialised: it holds whatever was
    /// last stored at its address, possibly during an earlier request.
    pub fn variable(&mut self, size: u32) -> Place {
        let start = self.used;
        self.used = start.saturating_add(size).saturating_add(7) & !7;
        self.peak_used = self.peak_used.max(self.used);
        Place::of(Segment::Data, start.into(), size)
    }

    /// Allocates an uninitialised 64-bit variable.
    pub fn word(&mut self) -> Word {
        Word(self.variable(8).offset)
    }

    /// Calls `body`, and then frees the variables that it has allocated.
    pub fn with_locals<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.mark();
        let result = body(self);
        self.release(mark);
        result
    }

    /// Returns the current allocation offset, for a later [`Self::release`].
    pub(crate) fn mark(&self) -> u32 {
        self.used
    }

    /// Frees the variables that have been allocated since [`Self::mark`] returned `mark`.
    pub(crate) fn release(&mut self, mark: u32) {
        self.used = mark;
    }

    /// Sets the source line that the listing shows for the following work requests.
    pub fn set_line(&mut self, line: u32) {
        self.line = line;
    }

    /// Fails if the program built so far exceeds a limit.
    pub fn check_limits(&self) -> Result<(), TooLarge> {
        if self.peak_used - REQUEST_OFFSET > MAX_DATA {
            return Err(TooLarge::Data);
        }
        if self.longest_copy > MAX_COPY {
            return Err(TooLarge::Copy);
        }
        (self.work_requests <= MAX_WORK_REQUESTS)
            .then_some(())
            .ok_or(TooLarge::WorkRequests)
    }

    /// Appends the group of work requests that `fill` builds, unless a limit has been exceeded.
    fn emit(&mut self, fill: impl FnOnce(&mut Group)) {
        if self.check_limits().is_err() {
            return;
        }
        let mut group = Group::default();
        fill(&mut group);
        (group.wqes.iter_mut()).for_each(|wqe| wqe.line = self.line);
        self.work_requests += group.wqes.len();
        if !group.wqes.is_empty() {
            self.items.push(Item::Group(group));
        }
    }

    /// Appends a WAIT or an ENABLE whose count is taken from `counter`, and increments `counter`.
    fn emit_wait_or_enable(&mut self, request: WorkRequest, counter: Word) {
        self.emit(|group| {
            let old = Some(group.prepend(request).word(field::COUNT));
            group.update(UpdateOp::Add, counter.into(), 1.into(), old);
        });
    }

    /// Copies `value` to `to`, truncating it or padding it with zeros to fit.
    pub fn copy(&mut self, to: impl Into<Place>, value: impl Into<Value>) {
        let to = to.into();
        self.longest_copy = self.longest_copy.max(to.size);
        self.emit(|group| group.copy(to, value.into()));
    }

    /// Returns `place` moved forward by the number of bytes that `by` holds at run time.
    pub fn offset_by(&mut self, place: Place, by: Word) -> Place {
        let base = place.base.map_or(by, |base| {
            let sum = self.word();
            self.copy(sum, base);
            self.add(sum, by);
            sum
        });
        Place {
            base: Some(base),
            ..place
        }
    }

    /// Copies `place` to a new variable, and returns the variable.
    fn copy_of(&mut self, place: Place) -> Place {
        let copy = self.variable(place.size);
        self.copy(copy, place);
        copy
    }

    /// Ends the connection with an error unless `condition` holds.
    pub fn require(&mut self, condition: Condition) {
        self.branch(!condition, Self::FAIL);
    }

    /// Assembles the program. A request that reaches the end of the program gets an empty reply.
    pub fn finish(mut self) -> Result<Program, TooLarge> {
        self.reply(self.request().part(0, 0));
        // No MR reaches this address, so the copy completes in error.
        self.bind(Self::FAIL);
        self.copy(DISCARD, Place::memory(1 << 63, 8));
        self.jump(Self::START);
        self.check_limits()?;
        assemble::assemble(self.items, self.labels, self.request_size, self.peak_used)
    }
}
