// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Splitting and joining the headers of consecutive packets of an RC message, as an Ethernet
//! adapter's segmentation and receive offloads do for TCP.

use crate::{Body, Header, ImmOrInv, Position, Request, Response};

impl Header {
    /// Returns the header of one of the `count` packets that are
    /// [coalesced](crate::Requester::transmit) under this header. The first has the `index` zero.
    #[must_use]
    pub fn split(&self, index: u32, count: u32) -> Self {
        let (is_first, is_last) = (index == 0, index + 1 == count);
        let body = match self.body {
            Body::Request(Request::Send { first, last }) => Body::Request(Request::Send {
                first: first && is_first,
                last: last.filter(|_| is_last),
            }),
            Body::Request(Request::Write { first, last }) => Body::Request(Request::Write {
                first: first.filter(|_| is_first),
                last: last.filter(|_| is_last),
            }),
            Body::Response {
                response: Response::Read(all),
                msn,
            } => {
                let own = Position::new(all.is_first() && is_first, all.is_last() && is_last);
                let response = Response::Read(own);
                Body::Response { response, msn }
            }
            body => body,
        };
        Self {
            destination: self.destination,
            psn: self.psn.after(index),
            solicited: self.solicited && is_last,
            ack_request: self.ack_request && is_last,
            xrc: self.xrc,
            body,
        }
    }

    /// Returns a header for the `count` packets under this header and for the packet `next`, if
    /// that continues their message.
    ///
    /// A last packet with immediate data or an R_Key to invalidate is left apart, because a NAK
    /// that it causes must have its own PSN.
    pub fn join(&self, count: u32, next: &Self) -> Option<Self> {
        let body = match (self.body, next.body) {
            (
                Body::Request(Request::Send { first, last: None }),
                Body::Request(Request::Send {
                    first: false,
                    last: last @ (None | Some(ImmOrInv::None)),
                }),
            ) => Body::Request(Request::Send { first, last }),
            (
                Body::Request(Request::Write { first, last: None }),
                Body::Request(Request::Write {
                    first: None,
                    last: last @ (None | Some(None)),
                }),
            ) => Body::Request(Request::Write { first, last }),
            (
                Body::Response {
                    response: Response::Read(start @ (Position::First | Position::Middle)),
                    ..
                },
                Body::Response {
                    response: Response::Read(end @ (Position::Middle | Position::Last)),
                    msn,
                },
            ) => {
                let response = Response::Read(Position::new(start.is_first(), end.is_last()));
                Body::Response { response, msn }
            }
            _ => return None,
        };
        let follows = (next.destination, next.xrc, next.psn)
            == (self.destination, self.xrc, self.psn.after(count));
        follows.then_some(Self {
            solicited: next.solicited,
            ack_request: self.ack_request || next.ack_request,
            body,
            ..*self
        })
    }
}
