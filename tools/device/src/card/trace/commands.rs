// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The trace's lines for commands.

use ferrule_hw::cmd::{
    AddressVector, Command, CreateCq, CreateQp, ModifyQp, MrType, RegisterRegion, WorkRing,
};
use ferrule_hw::doorbell::CompletionDoorbell;
use ferrule_hw::{Cqn, DmaAddress, Qpn};

use super::{Line, Trace};
use crate::card::history::{History, RequestedState};
use crate::card::rules::record;
use crate::dma::Dma;

/// Names the owner of a queue. A card cannot tell a process that uses the kernel's doorbell pages
/// from the kernel.
pub(super) fn owner(has_own_pages: bool) -> &'static str {
    if has_own_pages { "user" } else { "kernel" }
}

fn state(requested: RequestedState) -> String {
    match requested {
        RequestedState::Nothing => "New".into(),
        RequestedState::Roce(state) => format!("{state:?}"),
        RequestedState::Iwarp(state) => format!("{state:?}"),
    }
}

fn cq_record(memory: &impl Dma, address: DmaAddress, cqn: Cqn) -> &'static str {
    match [record(memory, address)] {
        [0] => "zero",
        word if word == CompletionDoorbell::before_first(cqn).encode() => "initial",
        _ => "other",
    }
}

fn with_path(line: Line, path: &AddressVector) -> Line {
    let is_dynamic = path.source_port >= 0xc000;
    line.with("network", format_args!("{:?}", path.network))
        .with("hop_limit", path.hop_limit)
        .with("traffic_class", path.traffic_class)
        .with("sl", path.service_level)
        .with("udp_sport", if is_dynamic { "valid" } else { "low" })
}

fn with_ring(line: Line, name: &str, ring: &WorkRing) -> Line {
    line.with(format_args!("{name}.depth"), ring.depth.entries())
        .with(format_args!("{name}.page_order"), ring.page_order)
        .with(format_args!("{name}.pages"), ring.pages)
        .with(format_args!("{name}.mtt_level"), u8::from(ring.table))
        .with(format_args!("{name}.offset"), ring.offset)
}

impl Trace {
    /// Starts a line about a QP, with its current state and any state that the command asks for.
    fn about_qp(
        &mut self,
        name: &str,
        qpn: Qpn,
        to: Option<RequestedState>,
        history: &History,
    ) -> Line {
        let Some(qp) = history.qps.get(&qpn) else {
            return self.about(format_args!("command/{name}"), "qp", qpn.0);
        };
        let owner = owner(qp.created.doorbells.is_some());
        let line = self.about(format_args!("command/{name}/{owner}"), "qp", qpn.0);
        match to {
            Some(to) => line.with("state", format_args!("{}>{}", state(qp.state), state(to))),
            None => line.with("state", state(qp.state)),
        }
    }

    fn create_cq(&mut self, cq: &CreateCq, memory: &impl Dma) -> Line {
        let kind = format!("command/CREATE_CQ/{}", owner(cq.doorbell.is_some()));
        (self.about(kind, "cq", cq.cqn.0))
            .with("depth", cq.depth.entries())
            .with("page_order", cq.page_order)
            .with("pages", cq.pages)
            .with("mtt_level", u8::from(cq.table))
            .with("offset", cq.offset)
            .with("eqn", cq.eqn.0)
            .with("record", cq_record(memory, cq.record, cq.cqn))
    }

    fn create_qp(&mut self, qp: &CreateQp) -> Line {
        let kind = format!("command/CREATE_QP/{}", owner(qp.doorbells.is_some()));
        let line =
            (self.about(kind, "qp", qp.qpn.0)).with("type", format_args!("{:?}", qp.service));
        with_ring(with_ring(line, "sq", &qp.send), "rq", &qp.receive)
    }

    fn modify_qp(&mut self, change: &ModifyQp, history: &History) -> Line {
        let attributes = [
            (change.state.is_some(), "STATE"),
            (change.qkey.is_some(), "QKEY"),
            (change.path.is_some(), "AV"),
            (change.send_psn.is_some(), "SQ_PSN"),
            (change.receive_psn.is_some(), "RQ_PSN"),
            (change.peer.is_some(), "DST_QPN"),
        ];
        let given = attributes.iter().filter(|(is_given, _)| *is_given);
        let mask = Vec::from_iter(given.map(|(_, name)| *name)).join("|");
        let to = change.state.map(RequestedState::Roce);
        let line = self.about_qp("MODIFY_QP", change.qpn, to, history);
        change.path.iter().fold(line.with("mask", mask), with_path)
    }

    fn register_mr(&mut self, mr: &RegisterRegion) -> Line {
        let kind = format!("command/REG_MR/{:?}", mr.kind);
        let line = (self.about(kind, "mr", mr.key.index()))
            .with("tag", if mr.key.tag() == 0 { "zero" } else { "other" })
            .with("access", format_args!("{:#x}", mr.access.0))
            .with("page_shift", mr.page_shift)
            .with("mtt_level", mr.levels)
            .with("mtt_page_order", mr.table_order);
        match mr.kind {
            // The number of pages depends on where the process's memory happens to lie.
            MrType::Normal => line,
            MrType::Fast | MrType::Dma => line.with("pages", mr.pages),
        }
    }

    /// Makes the line for a command that is about to run.
    pub(crate) fn describe(
        &mut self,
        command: &Command,
        history: &History,
        memory: &impl Dma,
    ) -> Line {
        let plain = |name| Line::new(format_args!("command/{name}"));
        match command {
            Command::QueryDevice(_) => plain("QUERY_DEVICE"),
            Command::QueryFirmware(_) => plain("QUERY_FW_INFO"),
            Command::ConfigureDevice(device) => {
                plain("CONF_DEVICE").with("page_shift", device.page_shift.unwrap_or(0))
            }
            Command::ConfigureMtu(ethernet) => plain("CONF_MTU").with("mtu", ethernet.mtu),
            Command::GetStats(buffer) => plain("GET_STATS").with("length", buffer.length),
            Command::AllocDoorbells(wanted) => (plain("ALLOC_DB").with("sq", wanted.send))
                .with("rq", wanted.receive)
                .with("cq", wanted.completion),
            Command::FreeDoorbells(pages) => (plain("FREE_DB").with("sq", pages.send.is_some()))
                .with("rq", pages.receive.is_some())
                .with("cq", pages.completion.is_some()),
            Command::CreateEq(eq) => (plain("CREATE_EQ").with("eqn", eq.eqn.0))
                .with("vector", eq.vector)
                .with("depth", eq.depth.entries()),
            Command::DestroyEq(eq) => {
                (plain("DESTROY_EQ").with("eqn", eq.eqn.0)).with("vector", eq.vector)
            }
            Command::CreateCq(cq) => self.create_cq(cq, memory),
            Command::DestroyCq(cq) => self.about("command/DESTROY_CQ", "cq", cq.cqn.0),
            Command::CreateQp(qp) => self.create_qp(qp),
            Command::ModifyQp(change) => self.modify_qp(change, history),
            Command::ModifyIwarpQp(change) => {
                let to = Some(RequestedState::Iwarp(change.state));
                let line = self.about_qp("MODIFY_QP", change.qpn, to, history);
                line.with("cc", change.congestion_control)
            }
            Command::QueryQp(qp) => self.about_qp("QUERY_QP", qp.qpn, None, history),
            Command::Reflush(qp) => self.about_qp("REFLUSH", qp.qpn, None, history),
            Command::DestroyQp(qp) => self.about_qp("DESTROY_QP", qp.qpn, None, history),
            Command::RegisterRegion(mr) => self.register_mr(mr),
            Command::DeregisterRegion(mr) => self.about("command/DEREG_MR", "mr", mr.key.index()),
            Command::SetGid(gid) if gid.delete => {
                plain("SET_GID/delete").with("in_use", history.uses_gid(gid.index))
            }
            Command::SetGid(gid) => {
                plain("SET_GID/add").with("network", format_args!("{:?}", gid.network))
            }
            Command::CreateAh(ah) => {
                with_path(self.about("command/CREATE_AH", "ah", ah.ahn.0), &ah.path)
            }
            Command::DestroyAh(ah) => self.about("command/DESTROY_AH", "ah", ah.ahn.0),
            extension => plain(extension.name()),
        }
    }
}
