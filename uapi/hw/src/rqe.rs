// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Base receive WQEs, which are one block each.

use crate::{doorbell::WorkDoorbell, layout::nested, Sge};

layout! {
    /// A base receive WQE, which has a single SGE.
    pub struct ReceiveWqe[4] {
        /// The doorbell value that announces this WQE.
        pub doorbell: WorkDoorbell = nested(0),
        /// The receive buffer. If its length is zero, its address and key are ignored.
        pub buffer: Sge = nested(16),
    }
}
