// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sending the reply, and making the connection ready for the next request.

use ferrule_hw::extended::Side;

use super::{Builder, Condition};
use crate::counters;
use crate::group::{padded, sge_offset};
use crate::image::reply_header;
use crate::limits::MAX_COPY;
use crate::place::{Area, Place, Segment, Value};
use crate::request::WorkRequest;

impl Builder {
    /// Sends `value` as the reply, and ends the request. A constant is sent as 8 bytes.
    pub fn reply(&mut self, value: impl Into<Value>) {
        let place = value.into().place();
        self.reply_bytes(place, u64::from(place.size));
    }

    /// Sends `length` bytes, from the address of `start` on, as the reply, and ends the request.
    pub fn reply_bytes(&mut self, start: Place, length: impl Into<Value>) {
        self.send(&[(start, length.into())]);
    }

    /// Sends two ranges, each a start and a length, as one reply, and ends the request.
    pub fn reply_gathered(&mut self, first: (Place, Value), second: (Place, Value)) {
        self.send(&[first, second]);
    }

    /// Returns `length`, after making sure that it fits an SGE. A constant that is too large fails
    /// the build, and a variable that is too large ends the connection.
    fn checked_length(&mut self, length: Value) -> Value {
        match length {
            Value::Constant(bytes) => {
                self.longest_copy = self.longest_copy.max(bytes.try_into().unwrap_or(u32::MAX));
                length
            }
            Value::Place(place) if place.size <= 4 => length,
            Value::Place(_) => {
                let word = self.word();
                self.copy(word, length);
                self.require(Condition::less(word, u64::from(MAX_COPY) + 1));
                word.into()
            }
        }
    }

    /// Returns a place with the bytes at `start` that stays valid until the reply has been sent.
    fn stable_place(&mut self, start: Place, length: Value) -> Place {
        let request = self.request();
        let within = start.offset.wrapping_sub(request.offset);
        match (start.segment(), length) {
            // The address of a constant in the code segment is not known until the program is
            // linked.
            (Segment::Code, _) => self.copy_of(start),
            // The request buffer is cleared and reposted before the reply has been sent, so bytes
            // of the request must be copied first. Other variables can be sent in place.
            (Segment::Data, _) if within >= u64::from(request.size) => start,
            (Segment::Data, Value::Constant(0)) => start,
            (Segment::Data, Value::Constant(bytes)) => {
                self.copy_of(start.part(0, bytes.try_into().unwrap_or(u32::MAX)))
            }
            (Segment::Data, Value::Place(_)) => Place {
                base: start.base,
                ..self.copy_of(request).part(within, 0)
            },
            _ => start,
        }
    }

    /// Fills in the client QP's send WQE with one SGE for each range, and enables it.
    fn send(&mut self, ranges: &[(Place, Value)]) {
        let prepare = |&(start, length)| {
            let start = self.stable_place(start, length);
            (start, self.checked_length(length))
        };
        let ranges = Vec::from_iter(ranges.iter().map(prepare));
        // The whole WQE is written, because a keepalive may have used it since the last reply.
        self.emit(|group| {
            let mut parts =
                Vec::from(reply_header(ranges.len()).map(|word| Value::from(word).place()));
            parts.push(Place::new(Area::Zeros, 0, 16));
            for (index, (start, length)) in ranges.into_iter().enumerate() {
                let address = match start.base {
                    Some(base) => {
                        let field = Place::of(Segment::Reply, sge_offset(index) as u64, 8);
                        group.add(field, start.offset.into());
                        Value::from(base)
                    }
                    None => Value::from(start.offset),
                };
                parts.extend(padded(address, 8));
                parts.extend(padded(length, 4));
                parts.push(Place::new(Area::Key(start.segment()), 0, 4));
            }
            let size = parts.iter().map(|part| part.size).sum();
            group.gather(parts, Place::of(Segment::Reply, 0, size));
        });
        // The program cannot see a request's length, so the request buffer is zeroed, in case the
        // next request is short.
        if self.request_size > 0 {
            self.copy(self.request(), 0);
        }
        // The receive WQE must be enabled after the last use of the request buffer, which the next
        // request overwrites. It must be enabled before the reply is sent, because the client may
        // send that request as soon as it has the reply.
        self.emit_wait_or_enable(WorkRequest::Enable(Side::Receive), counters::RECEIVE_ENABLE);
        self.emit_wait_or_enable(WorkRequest::Enable(Side::Send), counters::SEND_ENABLE);
        self.jump(Self::START);
    }
}
