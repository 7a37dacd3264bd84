// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sizes of queues: the limits on what an application may request, and the rounding of what it
//! gets.

use crate::{
    errno::{EINVAL, Result},
    sys::{ibv_device_attr, ibv_qp_cap, ibv_srq_attr},
};
use ferrule_hw::{
    abi::{self, QpReply},
    extended::Format,
    limits::{MAX_SEND_REQUESTS, PAGE_SIZE},
    queue::Geometry,
    ring::BLOCK_SIZE,
};

/// The largest queues that both the device and the WQE format allow.
///
/// The device's `max_sge` is not used for sends, because it is the smaller of the SQ and RQ limits.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    format: Format,
    requests: u32,
    shared_requests: u32,
    completions: u32,
}

impl Limits {
    pub(crate) fn new(device: &ibv_device_attr, format: Format) -> Self {
        let count = |limit| u32::try_from(limit).unwrap_or(0);
        Self {
            format,
            requests: match format {
                Format::Base => count(device.max_qp_wr).min(MAX_SEND_REQUESTS),
                Format::Extended => count(device.max_qp_wr),
            },
            shared_requests: count(device.max_srq_wr),
            completions: count(device.max_cqe),
        }
    }

    /// Returns the number of CQEs to request from the driver for a CQ that must hold `wanted`.
    ///
    /// A ring occupies at least one page, so a small CQ is enlarged to fill it.
    pub(super) fn completions(&self, wanted: u32) -> Result<u32> {
        #[expect(clippy::cast_possible_truncation, reason = "a small constant")]
        const PER_PAGE: u32 = (PAGE_SIZE / BLOCK_SIZE) as u32;
        match (1..=self.completions).contains(&wanted) {
            true => Ok(wanted.max(PER_PAGE).min(self.completions)),
            false => Err(EINVAL),
        }
    }

    /// Returns the smallest SRQ for `requests` WQEs of `sges` SGEs, and its actual attributes.
    pub(crate) fn shared(&self, requests: u32, sges: u32) -> Result<(Geometry, ibv_srq_attr)> {
        let geometry = Geometry::for_receives(Format::Extended, requests, sges)
            .filter(|_| (1..=self.shared_requests).contains(&requests))
            .ok_or(EINVAL)?;
        let capabilities = ibv_srq_attr {
            max_wr: geometry.requests().min(self.shared_requests),
            max_sge: geometry.sges(),
            srq_limit: 0,
        };
        Ok((geometry, capabilities))
    }

    /// Returns the smallest rings that provide the `wanted` QP capabilities.
    ///
    /// The receive capabilities are ignored if `shared` is true, which means that the QP uses an
    /// SRQ.
    pub(crate) fn shape(&self, wanted: &ibv_qp_cap, shared: bool) -> Result<QpSizes> {
        let queue = |requests, geometry: Option<Geometry>| {
            let geometry = geometry.filter(|_| requests <= self.requests).ok_or(EINVAL);
            geometry
                .map(|geometry| (requests != 0 || self.format == Format::Base).then_some(geometry))
        };
        let (sends, gather) = (wanted.max_send_wr, wanted.max_send_sge);
        let (receives, scatter) = match shared {
            true => (0, 0),
            false => (wanted.max_recv_wr, wanted.max_recv_sge),
        };
        let send = Geometry::for_sends(self.format, sends, gather, wanted.max_inline_data);
        let receive = Geometry::for_receives(self.format, receives, scatter);
        Ok(QpSizes {
            send: queue(sends, send)?,
            receive: queue(receives, receive)?,
            max_requests: self.requests,
        })
    }
}

/// The sizes of a QP's rings. An extended QP may lack either ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QpSizes {
    pub(super) send: Option<Geometry>,
    pub(super) receive: Option<Geometry>,
    max_requests: u32,
}

impl QpSizes {
    /// Returns the QP's actual capabilities. The driver computes the same rings from them.
    pub(crate) fn capabilities(&self) -> ibv_qp_cap {
        let requests = |queue: Geometry| queue.requests().min(self.max_requests);
        ibv_qp_cap {
            max_send_wr: self.send.map_or(0, requests),
            max_recv_wr: self.receive.map_or(0, requests),
            max_send_sge: self.send.map_or(0, Geometry::sges),
            max_recv_sge: self.receive.map_or(0, Geometry::sges),
            max_inline_data: self.send.map_or(0, Geometry::inline),
        }
    }

    /// Returns the byte offset of the RQ ring.
    pub(super) fn receive_offset(&self) -> usize {
        (self.send).map_or(0, |send| abi::receive_offset(send.depth()))
    }

    /// Returns the total size of both rings in bytes.
    pub(super) fn bytes(&self) -> usize {
        let receive = self.receive.map(|receive| receive.depth().block_bytes());
        self.receive_offset() + receive.unwrap_or(0)
    }

    /// Returns true if the driver's reply describes the same rings.
    pub(super) fn matches(&self, reply: &QpReply) -> bool {
        reply.send_blocks == self.send.map_or(0, |send| send.depth().entries())
            && reply.receive_entries == self.receive.map_or(0, Geometry::requests)
            && (self.receive.is_none() || reply.receive_offset as usize == self.receive_offset())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: Limits = Limits {
        format: Format::Base,
        requests: 5000,
        shared_requests: 3000,
        completions: 1000,
    };
    const EXTENDED: Limits = Limits {
        format: Format::Extended,
        ..BASE
    };

    fn wanted([send, receive, gather, scatter, inline]: [u32; 5]) -> ibv_qp_cap {
        ibv_qp_cap {
            max_send_wr: send,
            max_recv_wr: receive,
            max_send_sge: gather,
            max_recv_sge: scatter,
            max_inline_data: inline,
        }
    }

    fn granted(shape: QpSizes) -> [u32; 5] {
        let got = shape.capabilities();
        let (send, receive) = (got.max_send_wr, got.max_recv_wr);
        [
            send,
            receive,
            got.max_send_sge,
            got.max_recv_sge,
            got.max_inline_data,
        ]
    }

    #[test]
    fn a_base_driver_makes_the_same_rings_of_the_capabilities() {
        for count in 0..=BASE.requests {
            let shape = BASE.shape(&wanted([count, count, 0, 0, 0]), false).unwrap();
            let [sends, receives, ..] = granted(shape);
            for requests in [sends, receives] {
                assert!((count.max(1)..=BASE.requests).contains(&requests));
            }
            let blocks = |queue: Option<Geometry>| queue.unwrap().depth().entries();
            assert_eq!(blocks(shape.send), (sends * 4).next_power_of_two());
            assert_eq!(blocks(shape.receive), receives.next_power_of_two());
        }
    }

    #[test]
    fn extended_capabilities_cover_the_request_and_give_the_same_rings() {
        for count in [1, 3, 64, 4097, 5000] {
            for (sges, inline) in (0..=16).flat_map(|n| (0..=256).map(move |m| (n, m))) {
                let asked = [count, count, sges, sges, inline];
                let shape = EXTENDED.shape(&wanted(asked), false).unwrap();
                assert!(granted(shape).iter().zip(asked).all(|(got, n)| *got >= n));
                assert_eq!(EXTENDED.shape(&shape.capabilities(), false), Ok(shape));
            }
        }
    }

    #[test]
    fn an_extended_queue_of_no_requests_takes_no_memory() {
        for (asked, shared, got, bytes) in [
            ([0, 4, 1, 1, 8], false, [0, 4, 0, 1, 0], 128),
            ([4, 0, 1, 1, 8], false, [4, 0, 6, 0, 96], 4096),
            ([4, u32::MAX, 1, 99, 8], true, [4, 0, 6, 0, 96], 4096),
            ([0; 5], false, [0; 5], 0),
        ] {
            let shape = EXTENDED.shape(&wanted(asked), shared).unwrap();
            assert_eq!((granted(shape), shape.bytes()), (got, bytes));
        }
    }

    #[test]
    fn one_more_than_any_limit_is_refused() {
        for (limits, largest) in [
            (BASE, [5000, 5000, 6, 1, 96]),
            (EXTENDED, [5000, 5000, 16, 16, 256]),
        ] {
            assert!(limits.shape(&wanted(largest), false).is_ok());
            for field in 0..largest.len() {
                for excess in [largest[field] + 1, u32::MAX] {
                    let mut asked = largest;
                    asked[field] = excess;
                    assert_eq!(limits.shape(&wanted(asked), false), Err(EINVAL));
                }
            }
        }
    }

    #[test]
    fn an_srq_is_rounded_up_within_the_limits() {
        let granted = |requests, sges| {
            let shared = EXTENDED.shared(requests, sges);
            shared.map(|(_, got)| (got.max_wr, got.max_sge))
        };
        assert_eq!(granted(100, 2), Ok((128, 3)));
        assert_eq!(granted(2049, 16), Ok((3000, 16)));
        for (requests, sges) in [(0, 1), (3001, 1), (u32::MAX, 1), (1, 17)] {
            assert_eq!(granted(requests, sges), Err(EINVAL));
        }
    }

    #[test]
    fn a_completion_queue_fills_its_page_within_the_limit() {
        let entries = [1, 129, 1000].map(|wanted| BASE.completions(wanted));
        assert_eq!(entries, [Ok(128), Ok(129), Ok(1000)]);
        for wanted in [0, 1001, u32::MAX] {
            assert_eq!(BASE.completions(wanted), Err(EINVAL));
        }
    }
}
