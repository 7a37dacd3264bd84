// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's multicast groups.
//!
//! The adapter takes a group's frames off the network by itself, so the paired network device
//! need not join the group's Ethernet address.

use super::Qp;
use crate::device::Ferrule;
use ferrule_hw::extended::{
    AttachGroup,
    DetachGroup,
    Format, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    }, //
};
use kernel_ext::sync::MaySleep;
use rdma::{
    gid::Gid,
    multicast::Member, //
};

/// How often a queue pair is attached to each group. The adapter hears of the first and the last.
pub(super) type Groups = RBTree<[u8; 16], u64>;

impl<'a> Member<Ferrule<'a>> for Qp<'a> {
    fn attach(&self, Gid(gid): Gid, sleep: &MaySleep) -> Result {
        if self.format == Format::Base {
            return Err(EOPNOTSUPP);
        }
        let mut groups = self.groups.lock();
        if let Some(count) = groups.get_mut(&gid) {
            *count += 1;
            return Ok(());
        }
        let (first, qpn) = (RBTreeNode::new(gid, 1, GFP_KERNEL)?, self.qpn());
        self.live.adapter.reserve(AttachGroup { qpn, gid }, sleep)?;
        groups.insert(first);
        Ok(())
    }

    fn detach(&self, Gid(gid): Gid, sleep: &MaySleep) -> bool {
        let mut groups = self.groups.lock();
        let Some(count) = groups.get_mut(&gid) else {
            return false;
        };
        *count -= 1;
        if *count == 0 {
            groups.remove(&gid);
            let qpn = self.qpn();
            let member = AttachGroup { qpn, gid };
            (self.live.adapter).destroy(DetachGroup { member }, (), Some(sleep));
        }
        true
    }
}
