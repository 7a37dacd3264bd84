// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Takes the records out of the incoming ring of a [`SharedPipe`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use ferrule_transport::roce::{Coalesced, MAX_OVERHEAD};
use rustix::net::RecvFlags;

use super::{READ, RING_SIZE, SLEEPING, SharedPipe, WRITTEN};
use crate::backend::Receiver;
use crate::queue::{COALESCED, LENGTH_SIZE, MAX_FRAME, Record};
use crate::stream::{read, too_long};

/// The most bytes that one poll takes. The writer keeps the other half of the ring to fill meanwhile.
const POLL_SIZE: usize = RING_SIZE / 2;
const _: () = assert!(POLL_SIZE >= LENGTH_SIZE + MAX_FRAME);

/// The receiving half of a [`SharedPipe`].
pub(super) struct Reader {
    pipe: Arc<SharedPipe>,
    /// The frames of the last poll.
    buffer: Vec<u8>,
}

impl Reader {
    pub(super) fn new(pipe: Arc<SharedPipe>) -> Self {
        let buffer = vec![0; POLL_SIZE];
        Self { pipe, buffer }
    }
}

impl SharedPipe {
    /// Fills `buffer` with the bytes that start `skip` bytes into the next record.
    fn peek(&self, skip: usize, buffer: &mut [u8]) -> io::Result<()> {
        let [first, second] = self.span(&self.incoming, skip, buffer.len())?;
        let copied = first.copy_to(buffer);
        second.copy_to(&mut buffer[copied..]);
        Ok(())
    }

    /// Returns the length of the next frame and whether it is coalesced, if all of it has arrived.
    fn next_frame(&self) -> io::Result<Option<(usize, bool)>> {
        let written = self.word(&self.incoming, WRITTEN)?.load(SeqCst);
        let available = Self::used(written, self.incoming.position.load(Relaxed))?;
        let Some(available) = available.checked_sub(LENGTH_SIZE) else {
            return Ok(None);
        };
        let mut field = [0; LENGTH_SIZE];
        self.peek(0, &mut field)?;
        let word = u32::from_be_bytes(field);
        match (word & !COALESCED) as usize {
            length if length > MAX_FRAME => Err(too_long(field)),
            length => Ok((length <= available).then_some((length, word & COALESCED != 0))),
        }
    }

    /// Copies the headers and the trailer of the next record, which is coalesced, to `frame`. Returns
    /// `None` if they are not valid.
    fn peek_coalesced<'a>(&'a self, frame: &'a mut [u8]) -> io::Result<Option<Record<'a>>> {
        let head = frame.len().min(MAX_OVERHEAD);
        let tail = head.max(frame.len() - head);
        self.peek(LENGTH_SIZE, &mut frame[..head])?;
        self.peek(LENGTH_SIZE + tail, &mut frame[tail..])?;
        let Ok((packets, start)) = Coalesced::decode(frame) else {
            return Ok(None);
        };
        let payload = self.span(&self.incoming, LENGTH_SIZE + start, packets.length as usize)?;
        Ok(Some(Record::Coalesced {
            frame,
            packets,
            payload,
        }))
    }

    /// Gives the space of the records that have been polled back to the writer.
    fn release(&self) -> io::Result<()> {
        let (read, position) = (
            self.word(&self.incoming, READ)?,
            self.incoming.position.load(Relaxed),
        );
        // A needless store would take the cache line from the writer.
        if read.load(Relaxed) != position {
            read.store(position, Release);
        }
        Ok(())
    }
}

impl Receiver for Reader {
    fn wait(&mut self) -> io::Result<()> {
        let pipe = &*self.pipe;
        pipe.release()?;
        let sleeping = pipe.word(&pipe.incoming, SLEEPING)?;
        loop {
            sleeping.store(1, SeqCst);
            if pipe.next_frame()?.is_some() {
                sleeping.store(0, Relaxed);
                return Ok(());
            }
            read(&pipe.socket, &mut [0; 256], RecvFlags::empty())?;
        }
    }

    fn poll<'a>(&'a mut self, each: &mut dyn FnMut(Record<'a>)) -> io::Result<()> {
        let (pipe, mut spare) = (&*self.pipe, &mut self.buffer[..]);
        pipe.release()?;
        while let Some((length, is_coalesced)) = pipe.next_frame()? {
            // The length field is counted, so that even a flood of empty frames ends the poll.
            let Some((record, rest)) = spare.split_at_mut_checked(LENGTH_SIZE + length) else {
                break;
            };
            let frame = &mut record[LENGTH_SIZE..];
            if !is_coalesced {
                pipe.peek(LENGTH_SIZE, frame)?;
                each(Record::Frame(frame));
            } else if let Some(record) = pipe.peek_coalesced(frame)? {
                each(record);
            }
            pipe.incoming
                .position
                .fetch_add(LENGTH_SIZE + length, Relaxed);
            spare = rest;
        }
        Ok(())
    }
}
