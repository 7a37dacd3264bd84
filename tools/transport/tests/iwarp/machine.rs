// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An adapter from the test [`Host`] to an iWARP endpoint, with injectable memory errors.

use ferrule_transport::{
    Arrival, Atomic, Extent, Flush, ReceiveError, Remote, Right, Rkey, SendError, SendQueue,
    Target, Violation, Work, iwarp,
};

use crate::host::{Bytes, Host};

pub(crate) struct Machine {
    pub(crate) host: Host,
    /// The error with which every remote access fails, if any.
    pub(crate) violation: Option<Violation>,
    /// How many more times a simulated concurrent writer increments the word just before an atomic.
    pub(crate) contention: u32,
}

impl iwarp::Host<usize> for Machine {
    type Payload = Bytes;

    fn queue(&mut self) -> impl SendQueue<usize, Payload = Bytes> {
        self
    }

    fn target(&mut self) -> impl Target<Payload = Bytes> {
        self
    }
}

/// Forwards methods to the host. A method that is given an error constructor first fails with the
/// injected `violation`.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty $(where $error:expr)?;)*) => {
        $(fn $name(&mut self, $($argument: $type),*) -> $result {
            $(self.violation.map($error).map_or(Ok(()), Err)?;)?
            self.host.$name($($argument),*)
        })*
    };
}

impl SendQueue<usize> for &mut Machine {
    type Payload = Bytes;

    forward! {
        fetch() -> Option<(usize, Result<Work, SendError>)>;
        gather(entry: &usize, offset: u32, length: u32) -> Result<Bytes, SendError>;
        scatter(entry: &usize, offset: u32, data: &Bytes, last: bool) -> Result<(), SendError>
            where SendError::LocalProtection;
        store(entry: &usize, original: u64) -> Result<(), SendError>
            where SendError::LocalProtection;
        execute(entry: &usize) -> Result<(), SendError>;
        complete(entry: usize, result: Result<(), SendError>) -> ();
    }
}

impl Target for &mut Machine {
    type Payload = Bytes;

    forward! {
        claim() -> bool;
        fill(offset: u32, data: &Bytes, last: bool) -> Result<(), ReceiveError>
            where ReceiveError::Protection;
        deliver(arrival: Arrival, length: u32, solicited: bool) -> ();
        reject(error: ReceiveError) -> ();
        check(extent: Extent, right: Right) -> Result<(), Violation> where Violation::from;
        write(to: Remote, data: &Bytes, last: bool) -> Result<(), Violation> where Violation::from;
        read(from: Extent) -> Result<Bytes, Violation> where Violation::from;
        invalidate(key: Rkey) -> Result<(), Violation> where Violation::from;
    }

    fn atomic(&mut self, word: Remote, atomic: Atomic) -> Result<u64, Violation> {
        self.violation.map_or(Ok(()), Err)?;
        if self.contention > 0 {
            self.contention -= 1;
            self.host.atomic(word, Atomic::FetchAdd(1))?;
        }
        self.host.atomic(word, atomic)
    }

    fn atomic_write(&mut self, _: Remote, _: u64) -> Result<(), Violation> {
        unreachable!("iWARP has no atomic write")
    }

    fn flush(&mut self, _: Flush) -> Result<(), Violation> {
        unreachable!("iWARP has no flush")
    }
}
