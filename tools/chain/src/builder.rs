// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making a program: its variables, its request and its reply.

mod arithmetic;
mod condition;
mod flow;
mod reply;

use std::fmt;

use ferrule_hw::extended::{Side, field};

use crate::assemble::{self, Item, Program};
use crate::counters::{self, REQUEST, SINK};
use crate::group::Group;
use crate::place::{Place, Segment, Value, Word};
use crate::request::Request;

pub use condition::Condition;
pub use flow::{Label, Loop};

/// The most requests in a program.
pub const MAX_WORK_REQUESTS: usize = 65_536;
/// The most bytes of request and variables.
pub const MAX_DATA: u32 = 65_536;
/// The most bytes that are copied at once.
pub const MAX_COPY: u32 = 1 << 30;

/// The limit that a program is beyond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TooLarge {
    /// [`MAX_WORK_REQUESTS`].
    WorkRequests,
    /// [`MAX_DATA`].
    Data,
    /// [`MAX_COPY`].
    Copy,
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WorkRequests => {
                write!(f, "the chain needs more than {MAX_WORK_REQUESTS} requests")
            }
            Self::Data => write!(
                f,
                "the arguments and variables need more than {MAX_DATA} bytes"
            ),
            Self::Copy => write!(f, "the adapter cannot copy more than 1 GiB at once"),
        }
    }
}

impl std::error::Error for TooLarge {}

/// Collects what a program does for each request, in order.
///
/// A place that is out of range when the program runs fails the connection, and harms no other.
#[derive(Debug)]
pub struct Builder {
    items: Vec<Item>,
    labels: usize,
    requests: usize,
    request_size: u32,
    /// The bytes of data that are in use, and the most that have been.
    used: u32,
    most_used: u32,
    longest_copy: u32,
    line: u32,
}

impl Builder {
    /// Where the program waits for a request.
    const TOP: Label = Label(0);
    /// Where it goes when a [requirement](Self::require) does not hold.
    const FAIL: Label = Label(1);

    /// Starts a program whose requests have up to `request_size` bytes.
    pub fn new(request_size: u32) -> Self {
        let mut builder = Self {
            items: Vec::new(),
            labels: 2,
            requests: 0,
            request_size,
            used: REQUEST,
            most_used: REQUEST,
            longest_copy: 0,
            line: 0,
        };
        builder.variable(request_size);
        builder.bind(Self::TOP);
        builder.counted(Request::Wait(Side::Receive), counters::RECEIVE_WAIT);
        builder.counted(Request::Wait(Side::Send), counters::SEND_TICKET);
        builder
    }

    /// The request. Bytes that a short one lacks are zero.
    pub fn request(&self) -> Place {
        Place::of(Segment::Data, REQUEST.into(), self.request_size)
    }

    /// A new variable. It holds whatever was last stored in its place, by any request.
    pub fn variable(&mut self, size: u32) -> Place {
        let start = self.used;
        self.used = start.saturating_add(size).saturating_add(7) & !7;
        self.most_used = self.most_used.max(self.used);
        Place::of(Segment::Data, start.into(), size)
    }

    /// The same, of 8 bytes.
    pub fn word(&mut self) -> Word {
        Word(self.variable(8).offset)
    }

    /// Runs `body`, and then reuses the variables that it has made.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.mark();
        let result = body(self);
        self.release(mark);
        result
    }

    pub(crate) fn mark(&self) -> u32 {
        self.used
    }

    pub(crate) fn release(&mut self, mark: u32) {
        self.used = mark;
    }

    /// Says, for the listing, which line of source comes next.
    pub fn set_line(&mut self, line: u32) {
        self.line = line;
    }

    /// Fails if the program is already too large.
    pub fn check_limits(&self) -> Result<(), TooLarge> {
        if self.most_used - REQUEST > MAX_DATA {
            return Err(TooLarge::Data);
        }
        if self.longest_copy > MAX_COPY {
            return Err(TooLarge::Copy);
        }
        (self.requests <= MAX_WORK_REQUESTS)
            .then_some(())
            .ok_or(TooLarge::WorkRequests)
    }

    fn emit(&mut self, fill: impl FnOnce(&mut Group)) {
        if self.check_limits().is_err() {
            return;
        }
        let mut group = Group::default();
        fill(&mut group);
        (group.steps.iter_mut()).for_each(|step| step.line = self.line);
        self.requests += group.steps.len();
        if !group.steps.is_empty() {
            self.items.push(Item::Group(group));
        }
    }

    /// Emits a WAIT or an ENABLE whose count is `counter`, which then grows by one.
    fn counted(&mut self, request: Request, counter: Word) {
        self.emit(|group| {
            let old = Some(group.prepend(request).word(field::COUNT));
            group.prepend(Request::Add {
                word: counter.into(),
                value: 1,
                old,
            });
        });
    }

    /// Loads or stores: fills `to` with the start of `value`, and then with zeros.
    pub fn copy(&mut self, to: impl Into<Place>, value: impl Into<Value>) {
        let to = to.into();
        self.longest_copy = self.longest_copy.max(to.size);
        self.emit(|group| group.copy(to, value.into()));
    }

    /// Returns the place that is as many bytes after `place` as `by` holds, when it is used.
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

    fn copy_of(&mut self, place: Place) -> Place {
        let copy = self.variable(place.size);
        self.copy(copy, place);
        copy
    }

    /// Fails the connection unless `condition` holds.
    pub fn require(&mut self, condition: Condition) {
        self.branch(!condition, Self::FAIL);
    }

    /// Ends the program. A request that gets this far has an empty reply.
    pub fn finish(mut self) -> Result<Program, TooLarge> {
        self.reply(self.request().part(0, 0));
        // No MR reaches this address, so the copy completes in error.
        self.bind(Self::FAIL);
        self.copy(SINK, Place::memory(1 << 63, 8));
        self.jump(Self::TOP);
        self.check_limits()?;
        assemble::assemble(self.items, self.labels, self.request_size, self.most_used)
    }
}
