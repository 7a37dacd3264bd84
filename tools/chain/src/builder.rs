// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making a program: its variables, its request and its reply.

mod arithmetic;
mod condition;
mod flow;

use std::fmt;

use ferrule_hw::extended::{Side, field};

use crate::assemble::{self, Item, Program};
use crate::group::{Group, element, padded};
use crate::place::{Area, Place, Segment, Value, Word};
use crate::request::Request;

pub use condition::Condition;
pub use flow::{Label, Loop};

/// The most requests in a program.
pub const MAX_REQUESTS: usize = 65_536;
/// The most bytes of request and variables.
pub const MAX_DATA: u32 = 65_536;
/// The most bytes that are copied at once.
pub const MAX_COPY: u32 = 1 << 30;

/// Where the old values go that nothing needs.
pub(crate) const SINK: Word = Word(0);
/// The counts for the next WAIT, and for the next ENABLE of each queue. The connection's queues
/// share a completion queue, so a request has come when all before it, and their replies, have
/// completed.
pub(crate) const COUNTERS: [(Word, u64); 3] = [(Word(8), 1), (Word(16), 2), (Word(24), 1)];
pub(crate) const REQUEST: u32 = 32;

/// The limit that a program is beyond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TooLarge {
    /// [`MAX_REQUESTS`].
    Requests,
    /// [`MAX_DATA`].
    Data,
    /// [`MAX_COPY`].
    Copy,
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requests => write!(f, "the chain needs more than {MAX_REQUESTS} requests"),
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

    /// Starts a program whose requests have up to `request_size` bytes.
    pub fn new(request_size: u32) -> Self {
        let mut builder = Self {
            items: Vec::new(),
            labels: 1,
            requests: 0,
            request_size,
            used: REQUEST,
            most_used: REQUEST,
            longest_copy: 0,
            line: 0,
        };
        builder.variable(request_size);
        builder.bind(Self::TOP);
        builder.counted(Request::Wait, COUNTERS[0].0, 2);
        builder
    }

    /// The request. Bytes that a short one lacks are as they were.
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
    pub fn check(&self) -> Result<(), TooLarge> {
        if self.most_used - REQUEST > MAX_DATA {
            return Err(TooLarge::Data);
        }
        if self.longest_copy > MAX_COPY {
            return Err(TooLarge::Copy);
        }
        (self.requests <= MAX_REQUESTS)
            .then_some(())
            .ok_or(TooLarge::Requests)
    }

    fn emit(&mut self, fill: impl FnOnce(&mut Group)) {
        if self.check().is_err() {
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

    /// Emits a WAIT or an ENABLE whose count is `counter`, which then grows by `step`.
    fn counted(&mut self, request: Request, counter: Word, step: u64) {
        self.emit(|group| {
            let old = Some(group.prepend(request).word(field::COUNT));
            group.prepend(Request::Add {
                word: counter.into(),
                value: step,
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
    pub fn displace(&mut self, place: Place, by: Word) -> Place {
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

    /// Sends `value` as the reply, and ends the request. A constant is sent as 8 bytes.
    pub fn reply(&mut self, value: impl Into<Value>) {
        let mut place = value.into().place();
        // The next request may come before the reply has gone.
        let request = self.request();
        let in_request = place.offset < request.offset + u64::from(request.size);
        if place.segment() == Segment::Data && in_request && place.size > 0 {
            place = self.copy_of(place);
        }
        self.longest_copy = self.longest_copy.max(place.size);
        self.reply_bytes(place, u64::from(place.size));
    }

    /// Does the same with `length` bytes from where `start` starts. Only 32 bits of it count.
    pub fn reply_bytes(&mut self, start: Place, length: impl Into<Value>) {
        let place = Place::of(Segment::Reply, element(0) as u64, 16);
        // A place in the code has no address before assembly.
        let start = match start.segment() {
            Segment::Code => self.copy_of(start),
            _ => start,
        };
        self.emit(|group| {
            let address = match start.base {
                Some(base) => {
                    group.add(place.part(0, 8), start.offset.into());
                    Value::from(base)
                }
                None => Value::from(start.offset),
            };
            let key = Place::new(Area::Key(start.segment()), 0, 4);
            let parts = [padded(address, 8), padded(length.into(), 4), vec![key]];
            group.gather(parts.concat(), place);
        });
        // No request may arrive while the last is in use, and the next may follow the reply at once.
        self.counted(Request::Enable(Side::Receive), COUNTERS[1].0, 1);
        self.counted(Request::Enable(Side::Send), COUNTERS[2].0, 1);
        self.jump(Self::TOP);
    }

    /// Ends the program. A request that gets this far has an empty reply.
    pub fn finish(mut self) -> Result<Program, TooLarge> {
        self.reply(self.request().part(0, 0));
        self.check()?;
        assemble::assemble(self.items, self.labels, self.request_size, self.most_used)
    }
}
