// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Error messages that say why a connection attempt failed or a connection ended.

use std::ffi::c_int;
use std::{fmt, io};

use crate::sys;

/// The reasons of an InfiniBand REJ message (IBTA volume 1, section 12.6.7.2). rdma_cm passes them
/// on as the event's status. On iWARP the status is a negative `errno` value instead.
const INVALID_SERVICE_ID: c_int = 8;
const STALE_CONNECTION: c_int = 10;
const CONSUMER_REJECT: c_int = 28;

/// The cause of an `RDMA_CM_EVENT_REJECTED`. It is the payload of the event's [`io::Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// No program listens at the port.
    NoListener,
    /// The peer still has a connection to this QP number, from before this machine rebooted. It
    /// ends that connection now, so another attempt can succeed.
    StaleConnection,
    /// The listener refused, and gave this reason as the private data. It may be empty.
    Refused(String),
    /// Any other status.
    Other(c_int),
}

impl Rejection {
    fn new(status: c_int, private_data: &[u8]) -> Self {
        let reason = private_data.split(|byte| *byte == 0).next();
        // The text comes from the network, and may end up on a terminal.
        let printable = |byte: &u8| match byte {
            b' '..=b'~' => char::from(*byte),
            _ => '?',
        };
        let reason = String::from_iter(reason.unwrap_or_default().iter().map(printable));
        match status {
            INVALID_SERVICE_ID => Self::NoListener,
            STALE_CONNECTION => Self::StaleConnection,
            CONSUMER_REJECT => Self::Refused(reason),
            // iWARP has one status for a closed TCP port and for an MPA reply that rejects.
            _ if status == -libc::ECONNREFUSED && reason.is_empty() => Self::NoListener,
            _ if status < 0 && !reason.is_empty() => Self::Refused(reason),
            _ => Self::Other(status),
        }
    }

    /// Returns the rejection that `error` reports, if it reports one.
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

fn describe_status(status: c_int) -> String {
    match status.checked_neg() {
        Some(errno @ 1..) => io::Error::from_raw_os_error(errno).to_string(),
        _ => format!("status {status}"),
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoListener => write!(f, "nothing listens for RDMA at that port"),
            Self::StaleConnection => write!(
                f,
                "the server still has a connection from before this machine rebooted"
            ),
            Self::Refused(reason) if reason.is_empty() => {
                write!(f, "the server refused, and gave no reason")
            }
            Self::Refused(reason) => write!(f, "the server refused: {reason}"),
            Self::Other(status) => write!(
                f,
                "the peer's connection manager refused: {}",
                describe_status(*status)
            ),
        }
    }
}

impl std::error::Error for Rejection {}

/// Returns the error for an event that ends a connection, or an attempt to make one.
pub(super) fn error(
    event: sys::rdma_cm_event_type,
    status: c_int,
    private_data: &[u8],
) -> io::Error {
    let cause = match event {
        sys::RDMA_CM_EVENT_REJECTED => {
            let rejection = Rejection::new(status, private_data);
            return io::Error::new(io::ErrorKind::ConnectionRefused, rejection);
        }
        sys::RDMA_CM_EVENT_ADDR_ERROR => "no RDMA device of this machine reaches that address",
        sys::RDMA_CM_EVENT_ROUTE_ERROR => "there is no RDMA route to that address",
        sys::RDMA_CM_EVENT_UNREACHABLE => "the peer does not answer",
        sys::RDMA_CM_EVENT_DISCONNECTED => "the peer has disconnected",
        sys::RDMA_CM_EVENT_DEVICE_REMOVAL => "the RDMA device has been removed",
        _ => "the connection could not be set up",
    };
    let message = match status {
        0 => cause.into(),
        _ => format!("{cause}: {}", describe_status(status)),
    };
    match status == -libc::ETIMEDOUT {
        true => io::Error::new(io::ErrorKind::TimedOut, message),
        false => io::Error::new(io::ErrorKind::ConnectionAborted, message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_of_a_rejection_has_its_own_message() {
        let refused = -libc::ECONNREFUSED;
        for (status, data, message) in [
            (8, &[0; 148][..], "nothing listens"),
            (refused, &[], "nothing listens"),
            (10, &[0; 148], "before this machine rebooted"),
            (28, b"it is full\0\0junk", "the server refused: it is full"),
            (refused, b"a\x1b[2J", "the server refused: a?[2J"),
            (28, &[0; 148], "gave no reason"),
            (-libc::ECONNRESET, &[], "Connection reset by peer"),
            (c_int::MIN, &[], "status -2147483648"),
        ] {
            let error = error(sys::RDMA_CM_EVENT_REJECTED, status, data);
            assert!(error.to_string().contains(message), "{error}");
            assert!(Rejection::of(&error).is_some());
        }
    }
}
