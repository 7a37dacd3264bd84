// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A program as the adapter reads it.

use std::collections::BTreeMap;

use ferrule_hw::cqe::Opcode;
use ferrule_hw::extended::{Control, Side, encode_receive, encode_send};
use ferrule_hw::sqe::{Atomic, Extra, Operation, Payload, Remote, Scatter, SendEntry};
use ferrule_hw::{Cqn, Key, Qpn, Sge};

use crate::assemble::Program;
use crate::counters::{self, REQUEST, SINK};
use crate::place::{Area, Place, Segment};
use crate::request::{Header, Request, Step};
use crate::{RING_DEPTH, WQE_SIZE};

const WQE_WORDS: usize = WQE_SIZE as usize / 8;
const PAGE_SIZE: u32 = RING_DEPTH * WQE_SIZE;

/// The keys of a segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keys {
    /// For local reads and, except of the code, writes.
    pub lkey: Key,
    /// For the loopback connection's reads, writes and atomics. The code needs none.
    pub rkey: Key,
}

/// The objects with which a program is to run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bindings {
    /// Those of each of [`Segment::ALL`].
    pub keys: [Keys; Segment::ALL.len()],
    /// The queue pair that leads to the client. Each of its queues is managed, and has one entry.
    /// The send queue's has room for two SGEs.
    pub client_qp: Qpn,
    /// The CQ of the connection's send queue, and of nothing else.
    pub send_cq: Cqn,
    /// The CQ of the connection's receive queue, and of nothing else.
    pub recv_cq: Cqn,
}

/// What to store before a program starts, as little-endian words.
///
/// To start it, enable the connection's first receive, and then the ring without limit.
#[derive(Clone, Debug)]
pub struct Image {
    /// [`Segment::Code`]. Its size does not depend on the bindings.
    pub code: Vec<u64>,
    /// [`Segment::Data`]. Nor does its.
    pub data: Vec<u64>,
    /// [`Segment::Ring`].
    pub ring: Vec<u64>,
    /// The connection's receive entry.
    pub recv_wqe: [u64; 4],
}

/// Where things are in the code. The table of complements comes first.
struct Linker<'a> {
    bindings: &'a Bindings,
    /// A page of NOOPs.
    noops: u64,
    pages: u64,
    /// For each page, an entry that loads it.
    loads: u64,
    keys: u64,
    constants: BTreeMap<u64, u64>,
    zeros: u64,
    end: u64,
}

impl<'a> Linker<'a> {
    fn new(program: &Program, bindings: &'a Bindings) -> Self {
        let count = program.pages.len() as u64;
        let noops = u64::from(PAGE_SIZE);
        let pages = noops + u64::from(PAGE_SIZE);
        let loads = pages + count * u64::from(PAGE_SIZE);
        let keys = loads + count * u64::from(WQE_SIZE);
        let mut next = keys + 8 * Segment::ALL.len() as u64;
        let (mut constants, mut zeros) = (BTreeMap::new(), 0);
        for step in program.pages.iter().flatten() {
            for place in step.request.clone().places() {
                match place.area {
                    Area::Constant(value) if !constants.contains_key(&value) => {
                        constants.insert(value, next);
                        next += 8;
                    }
                    Area::Zeros => zeros = zeros.max(u64::from(place.size)),
                    _ => {}
                }
            }
        }
        Self {
            bindings,
            noops,
            pages,
            loads,
            keys,
            constants,
            zeros: next,
            end: next + zeros,
        }
    }

    fn address(&self, place: Place) -> u64 {
        let start = match place.area {
            Area::Segment(_) | Area::Entry(_) | Area::Complements => 0,
            Area::Constant(value) => self.constants[&value],
            Area::Key(segment) => self.keys + 8 * segment as u64,
            Area::Zeros => self.zeros,
        };
        start.wrapping_add(place.offset)
    }

    fn local(&self, place: Place) -> Sge {
        Sge {
            address: self.address(place),
            length: place.size,
            key: self.bindings.keys[place.segment() as usize].lkey,
        }
    }

    fn remote(&self, place: Place) -> Remote {
        Remote {
            address: self.address(place),
            key: self.bindings.keys[place.segment() as usize].rkey,
        }
    }

    fn write(&self, from: &[Place], to: Place) -> Operation {
        let elements = from.iter().map(|place| self.local(*place));
        Operation::Write {
            payload: Payload::gather(elements).expect("a copy has few elements, and short ones"),
            immediate: None,
            to: self.remote(to),
        }
    }

    fn atomic(&self, atomic: Atomic, word: Place, old: Option<Place>) -> Operation {
        Operation::Atomic {
            atomic,
            target: self.remote(word),
            into: self.local(old.unwrap_or(SINK.into())),
        }
    }

    /// What `request` does in the entry `slot`.
    fn operation(&self, request: &Request, slot: u32) -> Operation {
        let code = |offset, size| Place::of(Segment::Code, offset, size);
        let ring = |slot: u32| Place::of(Segment::Ring, (slot * WQE_SIZE).into(), 0);
        match *request {
            Request::Noop => Operation::Control(Control::Noop),
            Request::Write { ref from, to } => self.write(from, to),
            Request::Read { from, ref into } => Operation::Read {
                from: self.remote(from),
                into: Scatter::new(into.iter().map(|place| self.local(*place)))
                    .expect("a read has at most 8 elements"),
                invalidate: None,
            },
            Request::Swap {
                header,
                expect,
                new,
            } => {
                let (compare, swap) = (expect.word(), new.word());
                self.atomic(Atomic::CompareSwap { compare, swap }, header, None)
            }
            Request::Add { word, value, old } => self.atomic(Atomic::FetchAdd(value), word, old),
            Request::Keep {
                extreme,
                word,
                value,
                old,
            } => {
                let Sge { address, key, .. } = self.local(word);
                Operation::Control(Control::Keep {
                    extreme,
                    word: Remote { address, key },
                    value,
                    into: old.map(|old| self.local(old)).unwrap_or_default(),
                })
            }
            Request::Wait(side) => Operation::Control(Control::Wait {
                cqn: match side {
                    Side::Send => self.bindings.send_cq,
                    Side::Receive => self.bindings.recv_cq,
                },
                count: 0,
            }),
            Request::Enable(side) => Operation::Control(Control::Enable {
                qpn: self.bindings.client_qp,
                side,
                count: 0,
            }),
            Request::Load(page) => {
                let start = self.pages + page as u64 * u64::from(PAGE_SIZE);
                self.write(&[code(start, PAGE_SIZE)], ring(0))
            }
            Request::Jump(page) => {
                let noops = code(self.noops, (RING_DEPTH - 2 - slot) * WQE_SIZE);
                let load = code(self.loads + page as u64 * u64::from(WQE_SIZE), WQE_SIZE);
                self.write(&[noops, load], ring(slot + 1))
            }
        }
    }

    fn entry(&self, step: &Step, slot: u32) -> [u64; WQE_WORDS] {
        let mut words = [0; WQE_WORDS];
        encode(self.operation(&step.request, slot), false, &mut words);
        if step.dormant {
            words[0] = Header::of(Opcode::Noop).word();
        }
        words
    }

    fn page(&self, steps: &[Step]) -> Vec<u64> {
        let entries = (0..).zip(steps).map(|(slot, step)| self.entry(step, slot));
        entries.flatten().collect()
    }

    fn code(&self, program: &Program) -> Vec<u64> {
        let mut code = vec![0; words(self.end)];
        let mut put = |address, from: &[u64]| {
            code[words(address)..][..from.len()].copy_from_slice(from);
        };
        for first in (0..=u8::MAX).step_by(8) {
            let complements = [0, 1, 2, 3, 4, 5, 6, 7].map(|byte| !(first + byte));
            put(first.into(), &[u64::from_le_bytes(complements)]);
        }
        let noops = vec![Request::Noop.into(); RING_DEPTH as usize];
        put(self.noops, &self.page(&noops));
        for (number, steps) in program.pages.iter().enumerate() {
            let load = self.entry(&Request::Load(number).into(), 0);
            put(self.loads + number as u64 * u64::from(WQE_SIZE), &load);
            let start = self.pages + number as u64 * u64::from(PAGE_SIZE);
            put(start, &self.page(steps));
        }
        put(
            self.keys,
            &self.bindings.keys.map(|keys| keys.lkey.0.into()),
        );
        for (value, address) in &self.constants {
            put(*address, &[*value]);
        }
        code
    }
}

fn words(bytes: u64) -> usize {
    usize::try_from(bytes.div_ceil(8)).unwrap_or(usize::MAX)
}

fn encode(operation: Operation, signaled: bool, words: &mut [u64]) {
    let entry = SendEntry {
        operation,
        signaled,
        solicited: false,
        fence: false,
    };
    encode_send(&entry, words);
}

/// Returns the first two words of a signaled WQE: its opcode and flags, and its count of SGEs.
fn head(operation: Operation) -> [u64; 2] {
    let mut words = [0; WQE_WORDS];
    encode(operation, true, &mut words);
    [words[0], words[1]]
}

fn payload(sges: usize) -> Payload {
    let sge = Sge {
        length: 1,
        ..Sge::default()
    };
    Payload::gather(vec![sge; sges]).expect("a reply has at most two SGEs")
}

/// Returns the first two words of the SEND that carries a reply.
pub(crate) fn reply_header(sges: usize) -> [u64; 2] {
    head(Operation::Send {
        payload: payload(sges),
        extra: Extra::None,
    })
}

/// Returns the first two words of a keepalive, which is a zero-length RDMA WRITE.
pub fn keepalive_header() -> [u64; 2] {
    head(Operation::Write {
        payload: payload(0),
        immediate: None,
        to: Remote {
            address: 0,
            key: Key::default(),
        },
    })
}

impl Program {
    /// The bytes in its code.
    pub fn code_size(&self) -> usize {
        8 * words(Linker::new(self, &Bindings::default()).end)
    }

    /// The bytes in its data.
    pub fn data_size(&self) -> usize {
        self.data_size as usize
    }

    /// Encodes the program for one connection.
    pub fn link(&self, bindings: &Bindings) -> Image {
        let linker = Linker::new(self, bindings);
        let mut image = Image {
            code: linker.code(self),
            data: vec![0; words(self.data_size.into())],
            ring: linker.page(&self.pages[0]),
            recv_wqe: Default::default(),
        };
        for (counter, first) in counters::INITIAL {
            image.data[words(counter.0)] = first;
        }
        let request = linker.local(Place::of(Segment::Data, REQUEST.into(), self.request_size));
        encode_receive(&request.into(), &mut image.recv_wqe);
        image
    }
}
