// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The multicast groups to which a QP is attached.
//!
//! The adapter receives a group's frames by itself, so the netdev need not join the group's
//! Ethernet address.

use crate::{
    objects::qp::Qp,
    prelude::*, //
};
use ferrule_hw::extended::{
    self,
    Format, //
};
use kernel::rbtree::{
    RBTree,
    RBTreeNode, //
};

/// How many times a QP is attached to each group, by MGID. The adapter is told only of the first
/// attach and of the last detach.
pub(super) type MulticastGroups = RBTree<[u8; 16], u64>;

impl Qp<'_> {
    /// Attaches the QP to the group whose MGID is `gid`.
    pub(crate) fn attach_group(&self, gid: [u8; 16], sleep: &MaySleep) -> Result {
        if self.format == Format::Base {
            return Err(refuse(EOPNOTSUPP, fmt!("a base QP has no multicast")));
        }
        let mut groups = self.groups.lock();
        if let Some(count) = groups.get_mut(&gid) {
            *count += 1;
            return Ok(());
        }
        let (node, qpn) = (RBTreeNode::new(gid, 1, GFP_KERNEL)?, self.qpn());
        (self.adapter()).allocate(extended::AttachGroup { qpn, gid }, sleep)?;
        groups.insert(node);
        Ok(())
    }

    /// Undoes one attach to the group whose MGID is `gid`. Returns false if the QP was not
    /// attached.
    pub(crate) fn detach_group(&self, gid: [u8; 16], sleep: &MaySleep) -> bool {
        let mut groups = self.groups.lock();
        let Some(count) = groups.get_mut(&gid) else {
            return false;
        };
        *count -= 1;
        if *count == 0 {
            groups.remove(&gid);
            let qpn = self.qpn();
            let member = extended::AttachGroup { qpn, gid };
            (self.adapter()).destroy(extended::DetachGroup { member }, (), Some(sleep));
        }
        true
    }
}
