// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command that gives a connection to the adapter.

use core::net::{
    IpAddr,
    SocketAddr, //
};
use ferrule_hw::{
    cmd::{
        Command,
        IwarpState,
        ModifyIwarpQp, //
    },
    extended::ConnectIwarpQp,
    mpa::Terms,
    Qpn, //
};
use kernel_ext::tcp::{
    AddressPair,
    SequenceNumbers, //
};

fn mapped(address: SocketAddr) -> [u8; 16] {
    match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// The base command for ERDMA's revision on IPv4 with no CRC, and otherwise the extended one.
pub(super) fn command(
    qpn: Qpn,
    ends: AddressPair,
    position: SequenceNumbers,
    terms: &Terms,
) -> Command {
    let (local_port, remote_port) = (ends.local.port(), ends.remote.port());
    match (terms.erdma, ends.local.ip(), ends.remote.ip()) {
        (Some(erdma), IpAddr::V4(local), IpAddr::V4(remote)) => Command::from(ModifyIwarpQp {
            qpn,
            congestion_control: erdma.congestion_control,
            state: IwarpState::ReadyToSend,
            cookie: erdma.cookie,
            remote: remote.octets(),
            local: local.octets(),
            local_port,
            remote_port,
            send_next: position.send,
            receive_next: position.receive,
        }),
        _ => Command::from(ConnectIwarpQp {
            qpn,
            local_port,
            remote_port,
            local: mapped(ends.local),
            remote: mapped(ends.remote),
            send_next: position.send,
            receive_next: position.receive,
            outgoing_reads: terms.depths.outgoing,
            incoming_reads: terms.depths.incoming,
            start: terms.start,
            crc: terms.crc,
        }),
    }
}
