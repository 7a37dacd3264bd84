// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The multicast groups to which a device's QPs are attached.

use std::collections::BTreeMap;

use arrayvec::ArrayVec;
use ferrule_hw::Qpn;
use ferrule_hw::cmd::CommandError;
use ferrule_transport::roce::{self, Gid};

use crate::limits::LIMITS;
use crate::refusal::{Result, require};

/// The QPs that are attached to one group, each once.
pub(crate) type Members = ArrayVec<Qpn, { LIMITS.group_members as usize }>;

/// The members of each group, by its MGID. A group exists only while it has members.
#[derive(Default)]
pub(crate) struct MulticastGroups(BTreeMap<Gid, Members>);

impl MulticastGroups {
    pub(crate) fn attach(&mut self, gid: Gid, qpn: Qpn) -> Result {
        require(roce::multicast_mac(gid).is_some())?;
        if self.0.len() >= LIMITS.groups.into() && !self.0.contains_key(&gid) {
            return Err(CommandError::Exhausted);
        }
        let members = self.0.entry(gid).or_default();
        match members.contains(&qpn) {
            true => Ok(()),
            false => members.try_push(qpn).map_err(|_| CommandError::Exhausted),
        }
    }

    pub(crate) fn detach(&mut self, gid: Gid, qpn: Qpn) -> Result {
        let members = self.0.get_mut(&gid).ok_or(CommandError::Missing)?;
        let place = members.iter().position(|member| *member == qpn);
        members.remove(place.ok_or(CommandError::Missing)?);
        if members.is_empty() {
            self.0.remove(&gid);
        }
        Ok(())
    }

    pub(crate) fn detach_from_all(&mut self, qpn: Qpn) {
        self.0.retain(|_, members| {
            members.retain(|member| *member != qpn);
            !members.is_empty()
        });
    }

    pub(crate) fn members(&self, gid: &Gid) -> Members {
        self.0.get(gid).cloned().unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
