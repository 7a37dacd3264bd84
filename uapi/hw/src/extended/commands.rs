// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The extensions' commands. Most are a base command with more fields after it.

use crate::{
    cmd::{CreateCq, CreateQp, GetStats, ModifyQp, SetGid},
    layout::{bit, bits, bytes, nested},
    sqe::MAX_BLOCKS,
    Access,
};

layout! {
    /// Turns extensions on, until the next reset. The adapter refuses their commands before that.
    pub struct Enable[2] {
        /// Some of the features that it announced.
        pub features: u32 = bytes(8, 4),
    }

    /// Creates a completion queue with entries in the extended format.
    pub struct CreateExtendedCq[5] {
        /// The queue.
        pub base: CreateCq = nested(0),
    }

    /// Creates a queue pair with entries in the extended format, on extended completion queues.
    pub struct CreateExtendedQp[16] {
        /// The queue pair. Its depths still count blocks.
        pub base: CreateQp = nested(0),
        /// A send entry is `2^send_order` blocks: 1 to 4.
        pub send_order: u8 = bytes(120, 1),
        /// A receive entry is `2^receive_order` blocks: 0 to 4.
        pub receive_order: u8 = bytes(121, 1),
    }

    /// The attributes of a reliable connection, in the encodings of the InfiniBand specification.
    ///
    /// Each that is `None` stays as it is. One that was never given has its base value.
    #[derive(Default)]
    pub struct ConnectionAttributes[2] {
        /// The path MTU: `128 << path_mtu` bytes, at most the port's. It is used from RTR on.
        pub path_mtu: Option<u8> = bits(2, 2, 0).when(bit(0, 0)),
        /// The time to wait for an acknowledgement. It is used from RTS on.
        pub timeout: Option<u8> = bits(3, 4, 0).when(bit(0, 1)),
        /// The retries when there is no answer. They are used from RTS on.
        pub retries: Option<u8> = bits(4, 2, 0).when(bit(0, 2)),
        /// The retries when the peer has no receive; 7 is for ever. They are used from RTS on.
        pub rnr_retries: Option<u8> = bits(5, 2, 0).when(bit(0, 3)),
        /// The time that the peer must wait when there is no receive.
        pub rnr_timer: Option<u8> = bits(6, 4, 0).when(bit(0, 4)),
        /// What the peer may do; only the remote rights count.
        pub access: Option<Access> = bits(7, 4, 0).when(bit(0, 5)),
        /// The reads and atomics that it may have in flight. They are used from RTS on.
        pub outgoing_reads: Option<u8> = bytes(8, 1).when(bit(0, 6)),
        /// The reads and atomics that the peer may have in flight. They are used from RTR on.
        pub incoming_reads: Option<u8> = bytes(9, 1).when(bit(0, 7)),
        /// The most that it sends, in kbit/s, or zero for no limit. Datagrams obey it too.
        pub rate_limit: Option<u32> = bytes(12, 4).when(bit(0, 8)),
    }

    /// Changes an extended queue pair, whose peer may have all 24 bits.
    pub struct ModifyExtendedQp[11] {
        /// What the base command can change.
        pub base: ModifyQp = nested(0),
        /// What it cannot.
        pub connection: ConnectionAttributes = nested(72),
    }

    /// Sets an entry of the GID table to an address on a VLAN.
    pub struct SetVlanGid[5] {
        /// The entry.
        pub base: SetGid = nested(0),
        /// The VLAN identifier, with which the frames to and from the address are tagged.
        pub vlan: u16 = bits(32, 11, 0),
    }

    /// Has the adapter write its [`WireStats`](crate::cmd::WireStats) to memory.
    pub struct GetWireStats[4] {
        /// Where they go.
        pub base: GetStats = nested(0),
    }
}

impl CreateExtendedQp {
    /// The greatest order of an entry: 512 bytes, which hold 16 elements.
    pub const MAX_ORDER: u8 = 4;

    /// The command for the queue pair that [`SendQueue`] and [`ReceiveQueue`] fill.
    ///
    /// [`SendQueue`]: crate::queue::SendQueue
    /// [`ReceiveQueue`]: crate::queue::ReceiveQueue
    pub const fn new(base: CreateQp) -> Self {
        Self {
            base,
            send_order: MAX_BLOCKS.ilog2().to_le_bytes()[0],
            receive_order: 0,
        }
    }
}

impl ConnectionAttributes {
    /// Replaces each attribute that `change` has.
    pub fn update(&mut self, change: &Self) {
        *self = Self {
            path_mtu: change.path_mtu.or(self.path_mtu),
            timeout: change.timeout.or(self.timeout),
            retries: change.retries.or(self.retries),
            rnr_retries: change.rnr_retries.or(self.rnr_retries),
            rnr_timer: change.rnr_timer.or(self.rnr_timer),
            access: change.access.or(self.access),
            outgoing_reads: change.outgoing_reads.or(self.outgoing_reads),
            incoming_reads: change.incoming_reads.or(self.incoming_reads),
            rate_limit: change.rate_limit.or(self.rate_limit),
        };
    }
}
