// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The orders that inject or end faults.

use std::fmt::{self, Display, Formatter};
use std::num::NonZeroU32;

use clap::{Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::faults::Faults;
use crate::port::{Group, Target};
use crate::units::object_number;

/// An order that changes how the fabric behaves, and touches nothing on the host.
#[derive(Clone, Debug, PartialEq, Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Action {
    /// Pull or plug a cable, or change the faults of its link
    Link {
        /// A guest, or its Nth port
        #[arg(value_name = "GUEST[:N]")]
        target: Target,
        /// Pull the cable, plug it in, or end the link's faults
        cable: Option<Cable>,
        /// The frames whose faults change: those that the guest sends, receives, or both
        #[arg(long, value_enum, default_value_t)]
        #[serde(default)]
        direction: Direction,
        /// The faults to change. The others stay as they are.
        #[command(flatten)]
        #[serde(default)]
        faults: Faults,
    },
    /// Let frames pass only within each group; the ports that are not named form one more
    Partition {
        /// Guests or ports, separated by commas
        #[arg(value_name = "GROUP", required = true)]
        groups: Vec<Group>,
    },
    /// Drop the Nth packet that a QP sends from now on
    Drop(Packets),
    /// Flip a bit in the Nth packet that a QP sends from now on
    Corrupt(Packets),
    /// Fail the Nth verb of a kind from now on
    FailVerb {
        /// A guest, or the adapter with its Nth port
        #[arg(value_name = "GUEST[:N]")]
        target: Target,
        /// The kind of verb or of work request
        verb: Verb,
        /// Which one fails, from 1
        #[arg(long, value_name = "N", default_value_t = one())]
        #[serde(default = "one")]
        nth: NonZeroU32,
        /// The status with which a work request completes [default: loc-qp-op-err]
        #[arg(long, value_enum)]
        status: Option<WcStatus>,
    },
    /// Move a QP to the error state, and raise IBV_EVENT_QP_FATAL
    FailQp {
        /// A guest, or its Nth port
        #[arg(value_name = "GUEST[:N]")]
        target: Target,
        /// The QP's number [default: every QP but QP1]
        #[arg(long, value_name = "QPN", value_parser = object_number)]
        qp: Option<u32>,
        /// The status of the first send that would be flushed
        #[arg(long, value_enum)]
        status: Option<WcStatus>,
    },
    /// Raise IBV_EVENT_CQ_ERR for a CQ, and fail its QPs
    FailCq {
        /// A guest, or the adapter with its Nth port
        #[arg(value_name = "GUEST[:N]")]
        target: Target,
        /// The CQ's number [default: every CQ of a process]
        #[arg(long, value_name = "CQN", value_parser = object_number)]
        cq: Option<u32>,
        /// Keep the CQ working, so that it reports this status for each of its QPs
        #[arg(long, value_enum)]
        status: Option<WcStatus>,
    },
    /// Make an adapter die, and pull its cables
    Kill {
        /// A guest, or the adapter with its Nth port
        #[arg(value_name = "GUEST[:N]")]
        target: Target,
    },
    /// End every fault and partition, plug in every cable, and power every adapter on
    Heal,
    /// Choose how the traffic classes share each adapter
    Classes {
        /// priority, or weights=W0,...,W7
        policy: String,
    },
}

impl Action {
    /// Returns the guest or port that the action is for, unless it is for the whole fabric.
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Link { target, .. }
            | Self::Drop(Packets { target, .. })
            | Self::Corrupt(Packets { target, .. })
            | Self::FailVerb { target, .. }
            | Self::FailQp { target, .. }
            | Self::FailCq { target, .. }
            | Self::Kill { target } => Some(target),
            Self::Partition { .. } | Self::Heal | Self::Classes { .. } => None,
        }
    }
}

fn one() -> NonZeroU32 {
    NonZeroU32::MIN
}

/// A run of consecutive packets that are yet to be sent.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Packets {
    /// A guest, or its Nth port
    #[arg(value_name = "GUEST[:N]")]
    pub target: Target,
    /// The QP's number [default: count the packets of all QPs but QP1]
    #[arg(long, value_name = "QPN", value_parser = object_number)]
    pub qp: Option<u32>,
    /// Which packet is the first, from 1
    #[arg(long, value_name = "N", default_value_t = one())]
    #[serde(default = "one")]
    pub nth: NonZeroU32,
    /// How many packets in a row
    #[arg(long, value_name = "N", default_value_t = one())]
    #[serde(default = "one")]
    pub count: NonZeroU32,
}

/// Declares enums that are spelled alike on a command line, in JSON and by `Display`.
macro_rules! choices {
    ($($(#[$meta:meta])* $name:ident { $($(#[$choice:meta])* $variant:ident),+ })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[allow(missing_docs, reason = "clap would print a line of help for each")]
        pub enum $name {
            $($(#[$choice])* $variant),+
        }

        impl Display for $name {
            fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
                out.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
        }
    )+};
}

choices! {
    /// What to do with a link's cable. `Clear` ends the link's faults, and leaves its cable alone.
    Cable { Down, Up, Clear }

    /// A direction of a link, as its guest sees it.
    #[derive(Default)]
    Direction { Tx, Rx, #[default] Both }

    /// A verb that reaches the adapter, or a kind of send work request.
    Verb {
        OpenDevice, RegMr, ReregMr, AllocMw, CreateCq, ResizeCq, CreateQp, ModifyQp, CreateSrq,
        ModifySrq, CreateAh, AttachMcast, Send, Write, Read, Atomic
    }

    /// An error of `enum ibv_wc_status` that a send work request can have.
    WcStatus {
        LocLenErr, LocQpOpErr, LocProtErr, MwBindErr, BadRespErr, RemInvReqErr, RemAccessErr,
        RemOpErr, RetryExcErr, RnrRetryExcErr
    }
}
