// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What each command does.

use std::task::Poll;

use ferrule_hw::cmd::{Command, Firmware, GetStats};
use ferrule_hw::extended::{
    DetachGroup, Enable, FEATURE_ATTRIBUTES, FEATURE_EVENT_HINTS, FEATURE_REGIONS,
    FEATURE_SOURCE_MAC, ReregisterRegion,
};

use super::Function;
use super::limits::{self, CAPABILITIES, FIRMWARE_VERSION, LIMITS};
use super::refusal::{Refusal, require};
use super::srq::Srq;
use crate::dma::AddressSpace;
use crate::mac::Mac;

/// What a command has come to: a reply's data or error code, or that it needs another turn.
pub(super) type Outcome = Result<Poll<[u64; 2]>, Refusal>;

impl Function {
    pub(super) fn execute(&mut self, command: &Command, memory: &AddressSpace) -> Outcome {
        let (extended, shared) = (self.is_extended(), &mut self.shared);
        let answer = |data| Ok(Poll::Ready(data));
        match command {
            Command::QueryDevice(_) => return answer(CAPABILITIES.encode()),
            Command::QueryFirmware(_) => {
                let version = FIRMWARE_VERSION;
                return answer(Firmware { version }.encode());
            }
            Command::QueryQp(query) => {
                return answer(self.qps.find(query.qpn.0)?.status().encode());
            }
            Command::AllocDoorbells(_) => return answer(self.contexts.allocate()?.encode()),
            Command::FreeDoorbells(pages) => self.contexts.free(pages)?,
            Command::ConfigureDevice(device) => {
                (device.page_shift).map_or(Ok(()), |shift| self.contexts.set_page_shift(shift))?;
            }
            Command::ConfigureMtu(ethernet) => shared.mtu = limits::path_mtu(ethernet.mtu),
            Command::GetStats(buffer) => write_stats(&shared.stats.encode(), buffer, memory)?,
            Command::CreateEq(eq) => shared.events.create(eq)?,
            Command::DestroyEq(eq) => shared.events.destroy(eq.eqn)?,
            Command::CreateCq(cq) => self.create_cq(cq, None)?,
            Command::DestroyCq(cq) => self.destroy_cq(cq.cqn)?,
            Command::RegisterRegion(region) => shared.regions.register(region, region.access)?,
            Command::DeregisterRegion(region) => shared.regions.deregister(region.key)?,
            Command::SetGid(gid) => self.set_gid(gid, None, None)?,
            Command::CreateAh(ah) => shared.addresses.create_handle(ah)?,
            Command::DestroyAh(ah) => shared.addresses.destroy_handle(ah)?,
            Command::CreateQp(qp) => self.create_qp(qp, None)?,
            Command::DestroyQp(qp) => self.destroy_qp(qp.qpn, memory)?,
            Command::ModifyQp(change) => self.modify_qp(change, None, memory)?,
            Command::ModifyIwarpQp(change) => self.modify_iwarp_qp(change, memory)?,
            Command::Reflush(flush) => {
                // Drivers send it from delayed work, which a reset may have overtaken.
                let qp = self.qps.find(flush.qpn.0)?;
                if qp.has_failed() {
                    qp.announce_sends(flush.send_producer);
                    qp.announce_receives(flush.receive_producer);
                    self.schedule.wake(flush.qpn);
                }
            }
            Command::Enable(Enable { features }) => {
                // A function that announces nothing does not know the command.
                require((self.announcement).is_some_and(|offer| features & !offer.features == 0))?;
                self.features |= features;
                shared.events.hints = self.features & FEATURE_EVENT_HINTS != 0;
            }

            // Every command below is an extension.
            _ if !extended => return Err(Refusal::Invalid),
            Command::QueryLimits(_) => return answer(LIMITS.encode()),
            Command::GetWireStats(buffer) => {
                write_stats(&shared.counters.encode(), &buffer.base, memory)?;
            }
            Command::SetVlanGid(gid) => self.set_gid(&gid.base, Some(gid.vlan), None)?,
            Command::SetGidWithMac(gid) => {
                require(self.features & FEATURE_SOURCE_MAC != 0)?;
                self.set_gid(&gid.base, gid.vlan, Some(Mac(gid.mac)))?;
            }
            Command::QueryRegion(region) => {
                require(self.features & FEATURE_REGIONS != 0)?;
                return answer(shared.regions.status(region.key)?.encode());
            }
            Command::CreateExtendedCq(cq) => self.create_cq(&cq.base, Some(cq))?,
            Command::ResizeCq(change) => {
                let progress = shared
                    .cqs
                    .find(change.cqn.0)?
                    .resize(&change.ring, memory)?;
                return Ok(progress.map(|()| [0; 2]));
            }
            Command::ModerateCq(change) => {
                (shared.cqs.find(change.cqn.0)?).moderate(change, memory, &mut shared.events)?;
            }
            Command::RegisterExtendedRegion(region) => {
                shared.regions.register(&region.base, region.access)?;
            }
            Command::ReregisterRegion(ReregisterRegion { region }) => {
                shared.regions.reregister(&region.base, region.access)?;
            }
            Command::AllocWindow(window) => shared.regions.allocate_window(window)?,
            Command::CreateSrq(srq) => shared.srqs.insert(srq.srqn.0, Srq::new(srq)?)?,
            Command::ModifySrq(change) => {
                shared.srqs.find(change.srqn.0)?.modify(change, memory)?
            }
            Command::QuerySrq(srq) => {
                return answer(shared.srqs.find(srq.srqn.0)?.status().encode());
            }
            Command::DestroySrq(srq) => shared.destroy_srq(srq.srqn)?,
            Command::CreateExtendedQp(qp) => self.create_qp(&qp.base, Some(qp))?,
            Command::ModifyExtendedQp(change) => {
                self.modify_qp(&change.base, Some(change), memory)?
            }
            Command::ConnectIwarpQp(handover) => self.connect_qp(handover, memory)?,
            Command::SetIwarpAccess(change) => {
                require(self.features & FEATURE_ATTRIBUTES != 0)?;
                self.qps.find(change.qpn.0)?.set_access(change.access);
            }
            Command::AttachGroup(member) => self.attach(member)?,
            Command::DetachGroup(DetachGroup { member }) => {
                self.groups.detach(member.gid, member.qpn)?
            }
        }
        answer([0; 2])
    }
}

fn write_stats(words: &[u64], buffer: &GetStats, memory: &AddressSpace) -> Result<(), Refusal> {
    require(buffer.length as usize >= size_of_val(words))?;
    // Word by word, because the buffer may cross pages.
    for (offset, word) in (0..).step_by(size_of::<u64>()).zip(words) {
        memory.publish(buffer.address.offset(offset), &[*word])?;
    }
    Ok(())
}
