// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that drive a connection.

use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::ConnectionManager;
use super::command::Caller;
use crate::abi::{Accept, ConnParam, Connect, Ece, InitQpAttr, Notify, RDMA_UDP_QKEY, Reject};
use crate::address::IpCmHeader;
use crate::cm::{Connection, Parameters, reason, sidr_status, unconnected_qp_attr};
use crate::handle::Handle;
use crate::host::{FileId, Host};
use crate::id::{QpType, State};
use crate::ports::ServicePort;

const IB_EVENT_COMM_EST: u32 = 4;

/// Converts user space's parameters. `header` goes in front of the private data.
fn offer(param: &ConnParam, ece: Ece, header: &[u8]) -> Parameters {
    let private_data = &param.private_data[..param.private_data_len.into()];
    Parameters {
        qpn: param.qp_num & 0xff_ffff,
        srq: param.srq != 0,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        flow_control: param.flow_control & 1 != 0,
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        ece,
        private_data: [header, private_data].concat(),
    }
}

/// Sends a REJ or, for UD, a SIDR_REP that refuses.
fn refuse(
    connection: &mut Connection,
    reason: u16,
    private_data: &[u8],
    host: &mut dyn Host,
) -> Result<(), Errno> {
    match connection.qp_type {
        QpType::Ud => connection.refuse_sidr(sidr_status::REJECT, private_data, host),
        QpType::Rc | QpType::Uc => connection.reject(reason, private_data, host),
    }
}

impl ConnectionManager {
    pub(super) fn connect(
        &mut self,
        file: FileId,
        (command, ece): (Connect, Ece),
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let id = self.ids.usable(file, command.id)?;
        let (State::RouteResolved, Some(path), Some(local), Some(remote), 1..) = (
            id.state,
            id.path,
            id.local,
            id.remote,
            command.conn_param.valid,
        ) else {
            return Err(Errno::INVAL);
        };
        let header = IpCmHeader::new(local, remote.ip());
        let offer = offer(&command.conn_param, ece, header.as_bytes());
        let port = ServicePort {
            space: id.port_space,
            number: remote.port(),
        };
        let local_id = self.connections.local_id(command.id);
        let mut connection = Connection::new(local_id, id.qp_type, path, port.service_id());
        match id.qp_type {
            QpType::Ud => connection.send_sidr_req(&offer.private_data, host)?,
            QpType::Rc | QpType::Uc => connection.send_req(&offer, id.psn, host)?,
        }
        self.connections.insert(command.id, connection);
        id.state = State::Connect;
        Ok(())
    }

    /// Accepts a request or, without parameters, the reply to one. A failure rejects it.
    pub(super) fn accept(
        &mut self,
        file: FileId,
        (command, ece): (Accept, Ece),
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let id = self.ids.usable(file, command.id)?;
        if id.state != State::Connect {
            return Err(Errno::INVAL);
        }
        let valid = command.conn_param.valid != 0;
        let offer = match valid {
            true => offer(&command.conn_param, ece, &[]),
            false => Parameters::default(),
        };
        let result = self.connections.update(command.id, |connection| {
            let result = match id.qp_type {
                QpType::Ud => connection.accept_sidr(&offer, RDMA_UDP_QKEY, host),
                _ if valid => connection.send_rep(&offer, id.psn, host),
                _ => connection.send_rtu(host),
            };
            result.inspect_err(|_| _ = refuse(connection, reason::CONSUMER_DEFINED, &[], host))
        });
        result.ok_or(Errno::INVAL)??;
        if valid {
            id.uid = command.uid;
        }
        Ok(())
    }

    /// Applies `change` to the connection of the ID that a command names.
    fn with_connection<R>(
        &mut self,
        file: FileId,
        handle: Handle,
        change: impl FnOnce(&mut Connection) -> R,
    ) -> Result<R, Errno> {
        self.ids.usable(file, handle)?;
        self.connections.update(handle, change).ok_or(Errno::INVAL)
    }

    pub(super) fn reject(
        &mut self,
        file: FileId,
        command: &Reject,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let reason = match command.reason.into() {
            0 | reason::CONSUMER_DEFINED => reason::CONSUMER_DEFINED,
            reason::VENDOR_OPTION_NOT_SUPPORTED => reason::VENDOR_OPTION_NOT_SUPPORTED,
            _ => return Err(Errno::INVAL),
        };
        let data = &command.private_data[..command.private_data_len.into()];
        self.with_connection(file, command.id, |entry| refuse(entry, reason, data, host))?
    }

    pub(super) fn disconnect(
        &mut self,
        file: FileId,
        handle: Handle,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        self.with_connection(file, handle, |connection| connection.disconnect(host))
    }

    /// Passes on an asynchronous event of the ID's QP.
    pub(super) fn notify(&mut self, file: FileId, command: Notify) -> Result<(), Errno> {
        let established =
            self.with_connection(file, command.id, |entry| match command.event {
                IB_EVENT_COMM_EST => entry.establish(),
                _ => Err(Errno::INVAL),
            })??;
        self.indicate(command.id, established);
        Ok(())
    }

    pub(super) fn init_qp_attr(
        &mut self,
        caller: &mut Caller,
        command: InitQpAttr,
    ) -> Result<(), Errno> {
        let id = self.ids.usable(caller.file, command.id)?;
        let port = id.source.ok_or(Errno::INVAL)?.port;
        let state = command.qp_state;
        let attr = match (id.qp_type, self.connections.get(command.id)) {
            (QpType::Ud, _) => {
                unconnected_qp_attr(state, port, Some(*id.qkey.insert(RDMA_UDP_QKEY)))
            }
            (_, None) => unconnected_qp_attr(state, port, None),
            (_, Some(connection)) => connection.qp_attr(state, id.psn, id.options.ack_timeout),
        };
        caller.respond(command.response, attr?.as_bytes())
    }
}
