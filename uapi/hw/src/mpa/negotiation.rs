// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds MPA requests and replies, and derives the parameters on which the two ends agree.

use super::{Enhanced, Erdma, Header, Kind, Revision};
use crate::{extended::Start, limits::MAX_READS, Malformed};

/// The congestion control algorithm to use when the two ends prefer different ones, which is CUBIC.
const COMMON_CONGESTION_CONTROL: u8 = 1;

/// One end's limits on outstanding RDMA reads and atomics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadLimits {
    /// The IRD: how many the peer may have outstanding.
    pub incoming: u8,
    /// The ORD: how many this end may have outstanding.
    pub outgoing: u8,
}

impl ReadLimits {
    /// The adapter's maximum limits. ERDMA's revision always uses these.
    pub const MAX: Self = Self {
        incoming: MAX_READS,
        outgoing: MAX_READS,
    };
}

/// Returns the smaller of the peer's `stated` limit and `most`.
fn within(stated: u16, most: u8) -> u8 {
    u8::try_from(stated).map_or(most, |stated| stated.min(most))
}

/// The local end's settings for an MPA negotiation.
#[derive(Clone, Copy, Debug)]
pub struct LocalConfig {
    /// Whether to request CRCs. They are required unless an administrator turns them off (RFC 5044,
    /// section 4.4).
    pub crc: bool,
    /// Whether the adapter can compute CRCs. A physical card cannot.
    pub has_crc: bool,
    /// The IRD and ORD that the application requests, at most [`ReadLimits::MAX`].
    pub depths: ReadLimits,
    /// The data to send in ERDMA's revision.
    pub erdma: Erdma,
}

/// The negotiated parameters of a connection, as one end sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Negotiated {
    /// Whether FPDUs carry a CRC32c.
    pub crc: bool,
    /// The IRD and ORD.
    pub depths: ReadLimits,
    /// How this end starts its stream.
    pub start: Start,
    /// In ERDMA's revision without CRCs, the peer's cookie and the agreed congestion control
    /// algorithm.
    pub erdma: Option<Erdma>,
}

impl Header {
    /// Creates a header with no flags set.
    fn plain(kind: Kind, revision: Revision) -> Self {
        Self {
            kind,
            markers: false,
            crc: false,
            rejected: false,
            revision,
        }
    }

    /// Returns true if the frame uses a revision from the RFCs, rather than ERDMA's.
    pub fn is_standard(&self) -> bool {
        !matches!(self.revision, Revision::Erdma(_))
    }

    /// Returns true if the adapter supports the options that this request requires.
    pub fn is_supported(&self) -> bool {
        !self.markers && (self.is_standard() || !self.crc)
    }

    /// Returns the IRD and ORD that the receiver of this frame needs in order to match its sender.
    pub fn wanted_read_limits(&self) -> ReadLimits {
        match self.revision {
            Revision::Second(Some(peer)) => ReadLimits {
                incoming: within(peer.outgoing, MAX_READS),
                outgoing: within(peer.incoming, MAX_READS),
            },
            _ => ReadLimits::MAX,
        }
    }

    /// Returns the reply that rejects this request.
    pub fn rejection(&self) -> Self {
        let revision = match self.revision {
            Revision::First => Revision::First,
            Revision::Second(enhanced) => Revision::Second(enhanced.map(|_| Enhanced::default())),
            Revision::Erdma(_) => Revision::Erdma(Erdma::default()),
        };
        Self {
            rejected: true,
            ..Self::plain(Kind::Reply, revision)
        }
    }
}

impl LocalConfig {
    /// Builds a request in revision 2 (RFC 6581).
    pub fn standard_request(&self) -> Header {
        let enhanced = Enhanced {
            incoming: self.depths.incoming.into(),
            outgoing: self.depths.outgoing.into(),
            peer_to_peer: true,
            by_send: false,
            by_write: true,
            by_read: self.depths.outgoing != 0,
        };
        Header {
            crc: self.crc,
            ..Header::plain(Kind::Request, Revision::Second(Some(enhanced)))
        }
    }

    /// Builds a request in ERDMA's revision.
    pub fn erdma_request(&self) -> Header {
        let erdma = Erdma {
            offers_crc: self.crc,
            ..self.erdma
        };
        Header::plain(Kind::Request, Revision::Erdma(erdma))
    }

    fn erdma_terms(&self, peer: Erdma, crc: bool) -> Negotiated {
        let congestion_control = match peer.congestion_control {
            same if same == self.erdma.congestion_control => same,
            _ => COMMON_CONGESTION_CONTROL,
        };
        Negotiated {
            crc,
            depths: ReadLimits::MAX,
            start: Start::AtOnce,
            erdma: (!crc).then_some(Erdma {
                cookie: peer.cookie,
                congestion_control,
                offers_crc: false,
            }),
        }
    }

    /// Returns the reply that accepts a [supported](Header::is_supported) request, and the
    /// negotiated parameters.
    pub fn accept(&self, request: &Header) -> (Header, Negotiated) {
        let mut terms = Negotiated {
            crc: self.crc || request.crc,
            depths: self.depths,
            // A responder never sends the first FPDU (RFC 5044, section 7.1.2).
            start: Start::Wait,
            erdma: None,
        };
        let revision = match request.revision {
            Revision::Erdma(peer) => {
                terms = self.erdma_terms(peer, peer.offers_crc && self.has_crc);
                Revision::Erdma(Erdma {
                    cookie: self.erdma.cookie,
                    ..terms.erdma.unwrap_or(self.erdma)
                })
            }
            Revision::Second(Some(peer)) => {
                // Never choose a send as the RTR message, because it would consume one of the
                // application's receive WQEs.
                let by_read = peer.peer_to_peer && peer.by_read && !peer.by_write;
                terms.depths = ReadLimits {
                    incoming: self.depths.incoming.max(by_read.into()),
                    outgoing: within(peer.incoming, self.depths.outgoing),
                };
                let answer = |asked, own: u8| match asked {
                    Enhanced::UNSTATED => asked,
                    _ => own.into(),
                };
                Revision::Second(Some(Enhanced {
                    incoming: answer(peer.outgoing, terms.depths.incoming),
                    outgoing: answer(peer.incoming, terms.depths.outgoing),
                    peer_to_peer: peer.peer_to_peer,
                    by_send: false,
                    by_write: peer.peer_to_peer && !by_read,
                    by_read,
                }))
            }
            plain => plain,
        };
        let reply = Header {
            crc: terms.crc,
            ..Header::plain(Kind::Reply, revision)
        };
        (reply, terms)
    }

    /// Validates the `reply` that accepted this end's `request`, and returns the negotiated
    /// parameters.
    pub fn conclude(&self, request: &Header, reply: &Header) -> Result<Negotiated, Malformed> {
        if reply.markers || reply.is_standard() != request.is_standard() {
            return Err(Malformed("MPA reply"));
        }
        let mut terms = Negotiated {
            crc: request.crc || reply.crc,
            depths: self.depths,
            start: Start::AtOnce,
            erdma: None,
        };
        let peer = match reply.revision {
            Revision::Erdma(_) if reply.crc && !self.crc => return Err(Malformed("MPA CRC flag")),
            Revision::Erdma(peer) => return Ok(self.erdma_terms(peer, reply.crc)),
            Revision::First | Revision::Second(None) => return Ok(terms),
            Revision::Second(Some(peer)) => peer,
        };
        terms.depths.outgoing = within(peer.incoming, self.depths.outgoing);
        if peer.outgoing != Enhanced::UNSTATED {
            if peer.outgoing > MAX_READS.into() {
                return Err(Malformed("ORD"));
            }
            terms.depths.incoming = within(peer.outgoing, MAX_READS).max(self.depths.incoming);
        }
        terms.start = match (peer.peer_to_peer, peer.by_write, peer.by_read) {
            (false, ..) => Start::AtOnce,
            (true, true, _) => Start::Write,
            (true, false, true) if terms.depths.outgoing != 0 => Start::Read,
            (true, false, _) => return Err(Malformed("ready-to-receive message")),
        };
        Ok(terms)
    }
}
