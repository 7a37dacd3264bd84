// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sizes of queues: what a program may ask for, and what it gets.

use crate::{
    errno::{EINVAL, Result},
    sys::{ibv_device_attr, ibv_qp_cap},
};
use ferrule_hw::{
    abi::{self, QpReply},
    limits::{MAX_INLINE, MAX_SEND_REQUESTS, MAX_SEND_SGE, PAGE_SIZE},
    queue::{self, Slot},
    ring::{BLOCK_SIZE, Depth},
};

pub(super) type SendQueue = queue::SendQueue<Vec<Slot>>;
pub(super) type ReceiveQueue = queue::ReceiveQueue<Vec<Slot>>;

/// The largest queues that both the device and the entry format allow.
///
/// The device's `max_sge` is no guide to sends: it is the smaller of the limits for the two queues.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    requests: u32,
    completions: u32,
}

impl Limits {
    pub(crate) fn new(device: &ibv_device_attr) -> Self {
        let count = |limit| u32::try_from(limit).unwrap_or(0);
        Self {
            requests: count(device.max_qp_wr).min(MAX_SEND_REQUESTS),
            completions: count(device.max_cqe),
        }
    }

    /// The entries to ask the driver for, to hold `wanted` completions.
    ///
    /// A ring takes a whole page however short it is, so a short one grows to fill it.
    pub(super) fn completions(&self, wanted: i32) -> Result<u32> {
        #[expect(clippy::cast_possible_truncation, reason = "a small constant")]
        const PER_PAGE: u32 = (PAGE_SIZE / BLOCK_SIZE) as u32;
        match u32::try_from(wanted) {
            Ok(wanted) if (1..=self.completions).contains(&wanted) => {
                Ok(wanted.max(PER_PAGE).min(self.completions))
            }
            _ => Err(EINVAL),
        }
    }

    /// The smallest queue pair that has the `wanted` capabilities.
    pub(crate) fn shape(&self, wanted: &ibv_qp_cap) -> Result<Shape> {
        if wanted.max_send_wr > self.requests
            || wanted.max_recv_wr > self.requests
            || wanted.max_send_sge > MAX_SEND_SGE
            || wanted.max_recv_sge > 1
            || wanted.max_inline_data > MAX_INLINE
        {
            return Err(EINVAL);
        }
        Ok(Shape {
            send: SendQueue::depth_for(wanted.max_send_wr).ok_or(EINVAL)?,
            receive: ReceiveQueue::depth_for(wanted.max_recv_wr).ok_or(EINVAL)?,
            limits: *self,
        })
    }
}

/// The sizes of a queue pair's rings.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(super) send: Depth,
    pub(super) receive: Depth,
    limits: Limits,
}

impl Shape {
    /// What the queue pair can do. Given these, the driver arrives at the same rings.
    pub(crate) fn capabilities(&self) -> ibv_qp_cap {
        ibv_qp_cap {
            max_send_wr: SendQueue::capacity(self.send).min(self.limits.requests),
            max_recv_wr: ReceiveQueue::capacity(self.receive).min(self.limits.requests),
            max_send_sge: MAX_SEND_SGE,
            max_recv_sge: 1,
            max_inline_data: MAX_INLINE,
        }
    }

    /// The bytes that both rings take.
    pub(super) fn bytes(&self) -> usize {
        abi::receive_offset(self.send) + self.receive.block_bytes()
    }

    /// Whether the driver has made the rings that this describes.
    pub(super) fn matches(&self, reply: &QpReply) -> bool {
        reply.send_blocks == self.send.entries()
            && reply.receive_entries == self.receive.entries()
            && reply.receive_offset as usize == abi::receive_offset(self.send)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        requests: 5000,
        completions: 1000,
    };

    fn shape([send, receive, gather, scatter, inline]: [u32; 5]) -> Result<Shape> {
        LIMITS.shape(&ibv_qp_cap {
            max_send_wr: send,
            max_recv_wr: receive,
            max_send_sge: gather,
            max_recv_sge: scatter,
            max_inline_data: inline,
        })
    }

    #[test]
    fn the_driver_makes_the_same_rings_of_the_capabilities() {
        for wanted in 0..=LIMITS.requests {
            let shape = shape([wanted, wanted, 0, 0, 0]).unwrap();
            let got = shape.capabilities();
            for requests in [got.max_send_wr, got.max_recv_wr] {
                assert!((wanted.max(1)..=LIMITS.requests).contains(&requests));
            }
            assert_eq!(
                shape.send.entries(),
                (got.max_send_wr * 4).next_power_of_two()
            );
            assert_eq!(shape.receive.entries(), got.max_recv_wr.next_power_of_two());
        }
    }

    #[test]
    fn one_more_than_any_limit_is_refused() {
        let largest = [5000, 5000, 6, 1, 96];
        assert!(shape(largest).is_ok());
        for field in 0..largest.len() {
            for excess in [largest[field] + 1, u32::MAX] {
                let mut wanted = largest;
                wanted[field] = excess;
                assert_eq!(shape(wanted).err(), Some(EINVAL));
            }
        }
    }

    #[test]
    fn a_completion_queue_fills_its_page_within_the_limit() {
        let entries = [1, 129, 1000].map(|wanted| LIMITS.completions(wanted));
        assert_eq!(entries, [Ok(128), Ok(129), Ok(1000)]);
        for wanted in [i32::MIN, -1, 0, 1001, i32::MAX] {
            assert_eq!(LIMITS.completions(wanted), Err(EINVAL));
        }
    }
}
