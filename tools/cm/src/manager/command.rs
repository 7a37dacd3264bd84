// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decodes the commands that user space writes.

use rustix::io::Errno;
use zerocopy::FromBytes;

use super::ConnectionManager;
use crate::abi::{self, CmdHdr, Ece, command};
use crate::host::{FileId, Host, Process};

/// The origin of a command, and the way back to it.
pub(super) struct Caller<'a> {
    pub(super) file: FileId,
    pub(super) process: &'a mut dyn Process,
    /// The size of the caller's response buffer.
    out_size: usize,
}

impl Caller<'_> {
    /// Writes as much of `response` as the caller's version of the structure has room for.
    pub(super) fn respond(&mut self, address: u64, response: &[u8]) -> Result<(), Errno> {
        let known = response.get(..self.out_size).unwrap_or(response);
        self.process.write(address, known)
    }
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<T, Errno> {
    Ok(T::read_from_prefix(body).map_err(|_| Errno::INVAL)?.0)
}

/// Parses a command that may be followed by ECE options.
fn parse_with_ece<T: FromBytes>(body: &[u8]) -> Result<(T, Ece), Errno> {
    let (command, rest) = T::read_from_prefix(body).map_err(|_| Errno::INVAL)?;
    Ok((command, parse(rest).unwrap_or_default()))
}

/// Returns the size of the smallest response buffer that a command accepts.
fn min_response(command: u32) -> usize {
    match command {
        command::CREATE_ID
        | command::DESTROY_ID
        | command::JOIN_IP_MCAST
        | command::LEAVE_MCAST => size_of::<u32>(),
        command::QUERY_ROUTE => abi::MIN_QUERY_ROUTE_RESP,
        command::INIT_QP_ATTR => size_of::<abi::QpAttr>(),
        command::GET_EVENT => abi::MIN_EVENT_RESP,
        _ => 0,
    }
}

impl ConnectionManager {
    pub(super) fn dispatch(
        &mut self,
        file: FileId,
        bytes: &[u8],
        process: &mut dyn Process,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let (header, rest) = CmdHdr::read_from_prefix(bytes).map_err(|_| Errno::INVAL)?;
        let body = rest.get(..header.in_size.into()).ok_or(Errno::INVAL)?;
        let out_size = header.out_size.into();
        if out_size < min_response(header.cmd) {
            return Err(Errno::NOSPC);
        }
        let caller = &mut Caller {
            file,
            process,
            out_size,
        };
        match header.cmd {
            command::CREATE_ID => self.create_id(caller, parse(body)?),
            command::DESTROY_ID => self.destroy_id(caller, parse(body)?, host),
            command::BIND_IP => self.bind_ip(file, parse(body)?, host),
            command::RESOLVE_IP => self.resolve_ip(file, parse(body)?, host),
            command::RESOLVE_ROUTE => self.resolve_route(file, parse(body)?),
            command::QUERY_ROUTE => self.query_route(caller, parse(body)?),
            command::CONNECT => self.connect(file, parse_with_ece(body)?, host),
            command::LISTEN => self.listen(file, parse(body)?, host),
            command::ACCEPT => self.accept(file, parse_with_ece(body)?, host),
            command::REJECT => self.reject(file, &parse(body)?, host),
            command::DISCONNECT => self.disconnect(file, parse(body)?, host),
            command::INIT_QP_ATTR => self.init_qp_attr(caller, parse(body)?),
            command::GET_EVENT => self.get_event(caller, parse(body)?),
            command::SET_OPTION => self.set_option(caller, parse(body)?),
            command::NOTIFY => self.notify(file, parse(body)?),
            command::JOIN_IP_MCAST => self.join_multicast(caller, parse(body)?),
            command::LEAVE_MCAST => self.leave_multicast(caller, parse(body)?),
            command::MIGRATE_ID => self.migrate_id(caller, parse(body)?),
            command::WRITE_CM_EVENT => self.write_cm_event(file, parse(body)?),
            // librdmacm probes for AF_IB with BIND. If that fails, it uses none of these.
            command::BIND
            | command::QUERY
            | command::RESOLVE_ADDR
            | command::JOIN_MCAST
            | command::RESOLVE_IB_SERVICE
            | command::GET_OPTION => Err(Errno::NOSYS),
            _ => Err(Errno::INVAL),
        }
    }
}
