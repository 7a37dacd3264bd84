// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command that hands an established TCP connection over to the adapter.

use core::net::IpAddr;
use ferrule_hw::{
    cmd::{
        self,
        Command, //
    },
    extended,
    mpa,
    Qpn, //
};
use kernel_ext::tcp;

/// Returns `ip` as an IPv6 address, which is IPv4-mapped if `ip` is an IPv4 address.
fn ipv6_octets(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// Returns the command that moves a QP to RTS on a connection that has negotiated `terms`.
///
/// The base command is enough for ERDMA's revision of MPA over IPv4 with no CRC. Anything else
/// needs the extended command.
pub(super) fn handover_command(
    qpn: Qpn,
    addresses: tcp::AddressPair,
    sequence: tcp::SequenceNumbers,
    terms: &mpa::Negotiated,
) -> Command {
    let (local_port, remote_port) = (addresses.local.port(), addresses.remote.port());
    match (terms.erdma, addresses.local.ip(), addresses.remote.ip()) {
        (Some(erdma), IpAddr::V4(local), IpAddr::V4(remote)) => Command::from(cmd::ModifyIwarpQp {
            qpn,
            congestion_control: erdma.congestion_control,
            state: cmd::IwarpState::ReadyToSend,
            cookie: erdma.cookie,
            remote: remote.octets(),
            local: local.octets(),
            local_port,
            remote_port,
            send_next: sequence.send,
            receive_next: sequence.receive,
        }),
        (_, local, remote) => Command::from(extended::ConnectIwarpQp {
            qpn,
            local_port,
            remote_port,
            local: ipv6_octets(local),
            remote: ipv6_octets(remote),
            send_next: sequence.send,
            receive_next: sequence.receive,
            outgoing_reads: terms.depths.outgoing,
            incoming_reads: terms.depths.incoming,
            start: terms.start,
            crc: terms.crc,
        }),
    }
}
