// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why work fails (section 9.9).

/// Why memory may not be accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The key names no valid region.
    Key,
    /// The region is in another protection domain.
    Domain,
    /// The range leaves the region.
    Bounds,
    /// The range wraps around the address space.
    Wrap,
    /// The region does not grant this kind of access.
    Rights,
    /// The access is allowed, but the memory cannot be reached.
    Unreachable,
}

/// Why a send queue's work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// The message is too long.
    LocalLength,
    /// The request is malformed, or not one that this queue pair may make.
    LocalOperation,
    /// A local buffer may not be accessed.
    LocalProtection(Violation),
    /// A registration, a binding or an invalidation was refused.
    MemoryManagement(Violation),
    /// The response does not fit the request.
    BadResponse,
    /// The responder found the request invalid.
    RemoteInvalidRequest,
    /// The responder refused access to its memory.
    RemoteAccess,
    /// The responder failed for a reason of its own.
    RemoteOperation,
    /// The responder did not answer.
    RetryExceeded,
    /// The responder had no receive for too long.
    RnrRetryExceeded,
    /// The queue pair failed before the request finished.
    Flushed,
}

/// Why a receive failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveError {
    /// The message is longer than the buffer.
    Length,
    /// The buffer may not be written.
    Protection(Violation),
    /// The key that the message names may not be invalidated.
    Invalidation(Violation),
    /// The RDMA write that brought the immediate data was refused access to memory.
    Access(Violation),
    /// The message broke the protocol after it had begun.
    InvalidRequest,
    /// The queue pair failed before a message filled the receive.
    Flushed,
}

/// Why a responder stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponderError {
    /// A receive failed, and its completion says why.
    Receive(ReceiveError),
    /// A request broke the protocol. No completion reports it.
    InvalidRequest,
    /// A request was refused access to memory. No completion reports it.
    Access(Violation),
}
