// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a socket carries between two threads that do nothing else.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::{RcvBuf, UdpGroSegment, UdpGsoSegment};

use crate::measure::{Work, rate};

/// The length of the VXLAN datagram for a packet of 4 KiB, and how many of those fit in one call.
const DATAGRAM: (u16, usize) = (4162, 15);
/// The bytes in one call on a stream, which is as many as an uplink reads.
const STREAM_CHUNK: usize = 128 << 10;

/// Calls `send` on another thread for as long as this one passes `receive` to `measure`.
fn throughput<T>(
    length: usize,
    mut send: impl FnMut(&[u8]) -> io::Result<usize> + Send,
    receive: impl Fn(&mut [u8]) -> io::Result<usize>,
    measure: impl FnOnce(Work<'_>) -> T,
) -> T {
    let (is_done, buffer) = (AtomicBool::new(false), RefCell::new(vec![0; length]));
    thread::scope(|scope| {
        scope.spawn(|| {
            let bytes = vec![1; length];
            while send(&bytes).is_ok() && !is_done.load(Relaxed) {}
        });
        let result =
            measure(&|| receive(&mut buffer.borrow_mut()).expect("the sender is running") as u64);
        is_done.store(true, Relaxed);
        // Closing the socket releases a sender that is blocked.
        drop(receive);
        result
    })
}

/// Passes the reads of a busy Unix stream socket to `measure`.
pub(crate) fn stream<T>(measure: impl FnOnce(Work<'_>) -> T) -> Result<T> {
    let (mut from, to) = UnixStream::pair()?;
    let (send, receive) = (
        move |it: &[u8]| from.write(it),
        move |it: &mut [u8]| (&to).read(it),
    );
    Ok(throughput(STREAM_CHUNK, send, receive, measure))
}

/// Returns the bandwidth of UDP on the loopback interface, with segmentation and receive offload.
pub(crate) fn udp() -> Result<f64> {
    let bind = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
    let ((length, count), from, to) = (DATAGRAM, bind()?, bind()?);
    from.connect(to.local_addr()?)?;
    setsockopt(&from, UdpGsoSegment, &length.into())?;
    setsockopt(&to, UdpGroSegment, &true)?;
    setsockopt(&to, RcvBuf, &(8 << 20))?;
    to.set_read_timeout(Some(Duration::from_secs(10)))?;
    let (send, receive) = (
        move |it: &[u8]| from.send(it),
        move |it: &mut [u8]| to.recv(it),
    );
    Ok(throughput(
        usize::from(length) * count,
        send,
        receive,
        |work| rate(work),
    ))
}
