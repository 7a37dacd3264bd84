// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the connection manager needs from its user: a clock, a network and the calling process.

use std::net::IpAddr;
use std::time::Duration;

use rustix::io::Errno;

/// The size of a management datagram, in bytes.
pub const MAD_SIZE: usize = 256;

/// An open file description of `/dev/infiniband/rdma_cm`, which librdmacm calls an event channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u64);

/// A RoCEv2 GID of a local port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The device's `ibdev_index`.
    pub device: u32,
    /// The device's node GUID as a number, whose most significant byte is first on the wire.
    pub node_guid: u64,
    /// The port number, from 1.
    pub port: u8,
    /// The index in the port's GID table.
    pub gid_index: u8,
    /// The GID. An IPv4 address is an [`IpAddr::V4`] here, and is IPv4-mapped on the wire.
    pub address: IpAddr,
    /// The port's active MTU, as an `enum ib_mtu`.
    pub mtu: u8,
    /// The most RDMA READs and atomics that a QP may have outstanding, in either direction.
    pub max_rd_atomic: u8,
}

/// The state of ARP or neighbour discovery for a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    /// The MAC address is known.
    Reachable,
    /// A request is outstanding.
    Pending,
    /// There is no route from the source, or nothing answered.
    Unreachable,
}

/// The clock, the addresses and QP1. No method may call the connection manager.
pub trait Host {
    /// Returns the time on a monotonic clock.
    fn now(&self) -> Duration;

    /// Returns the port that has `address`. Loopback addresses are GIDs like any other.
    fn local(&mut self, address: IpAddr) -> Option<Source>;

    /// Returns the source for a unicast or multicast `destination`, for an ID with no address.
    fn route(&mut self, destination: IpAddr) -> Option<Source>;

    /// Starts ARP or neighbour discovery for a unicast `destination` if necessary.
    ///
    /// While the answer is [`Neighbour::Pending`], a timer repeats the question.
    fn neighbour(&mut self, source: &Source, destination: IpAddr) -> Neighbour;

    /// Sends a MAD from QP1 to QP1. It may be lost.
    fn send_mad(
        &mut self,
        source: &Source,
        destination: IpAddr,
        traffic_class: u8,
        mad: &[u8; MAD_SIZE],
    );
}

/// The process that wrote a command.
pub trait Process {
    /// Copies `bytes` to the process's memory.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno>;

    /// Fills `bytes` from the process's memory.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Errno>;

    /// Returns the event channel that the descriptor `fd` refers to, if it refers to one.
    fn file(&mut self, fd: i32) -> Option<FileId>;
}
