// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive queue entries: one block each.

use crate::{doorbell::WorkDoorbell, layout::nested, Sge};

layout! {
    /// A buffer for one incoming message.
    pub struct ReceiveEntry[4] {
        /// The doorbell that announces this entry.
        pub doorbell: WorkDoorbell = nested(0),
        /// Where the message goes. With a length of zero the other fields mean nothing.
        pub buffer: Sge = nested(16),
    }
}
