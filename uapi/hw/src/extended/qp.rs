// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands about extended queue pairs.

use super::Managed;
use crate::{
    cmd::{CreateQp, ModifyQp},
    layout::{bit, bits, bytes, nested},
    Access, Srqn,
};

layout! {
    /// Creates a queue pair with entries in the extended format, on extended completion queues.
    pub struct CreateExtendedQp[16] {
        /// The queue pair. Its depths still count blocks.
        pub base: CreateQp = nested(0),
        /// A send entry is `2^send_order` blocks: 1 to 4. With `None` there is no send queue, and
        /// `base.send` means nothing.
        pub send_order: Option<u8> = bytes(120, 1).when(bit(122, 0)),
        /// A receive entry is `2^receive_order` blocks: 0 to 4. With `None` there is no receive
        /// queue, and `base.receive` means nothing but for the completion queue of `shared`.
        pub receive_order: Option<u8> = bytes(121, 1).when(bit(122, 1)),
        /// The shared queue from which it receives. It then has no receive queue of its own.
        pub shared: Option<Srqn> = bytes(124, 3).when(bit(122, 2)),
        /// Hints: each of its records has one, at [`HINT_OFFSET`](super::HINT_OFFSET).
        pub hints: bool = bit(122, 3),
        /// Chains: which of its queues are managed.
        pub managed: Managed = bits(123, 1, 0),
    }

    /// The attributes of a connection, in the encodings of the InfiniBand specification.
    ///
    /// Each that is `None` stays as it is. One that was never given has its base value.
    #[derive(Default)]
    pub struct ConnectionAttributes[2] {
        /// The path MTU: `128 << path_mtu` bytes, at most 4096. It is used from RTR on.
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
        pub access: Option<Access> = bytes(7, 1).when(bit(0, 5)),
        /// The reads and atomics that it may have in flight. They are used from RTS on.
        pub outgoing_reads: Option<u8> = bytes(8, 1).when(bit(0, 6)),
        /// The reads and atomics that the peer may have in flight. They are used from RTR on.
        pub incoming_reads: Option<u8> = bytes(9, 1).when(bit(0, 7)),
        /// The most that it sends, in kbit/s, or zero for no limit. Datagrams obey it too.
        pub rate_limit: Option<u32> = bytes(12, 4).when(bit(0, 8)),
    }

    /// Changes a queue pair, whose peer may have all 24 bits. A base one needs
    /// [`FEATURE_ATTRIBUTES`](super::FEATURE_ATTRIBUTES).
    pub struct ModifyExtendedQp[12] {
        /// What the base command can change.
        pub base: ModifyQp = nested(0),
        /// What it cannot.
        pub connection: ConnectionAttributes = nested(72),
        /// On a move to `SendDrained`, raise an event once nothing is in flight.
        pub notify_drained: bool = bit(88, 0),
    }
}

impl CreateExtendedQp {
    /// The greatest order of an entry: 512 bytes, which hold 16 elements.
    pub const MAX_ORDER: u8 = 4;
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
