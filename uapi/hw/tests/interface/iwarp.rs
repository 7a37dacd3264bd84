// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of iWARP mode.

use crate::{commands::assert_encoding_for, memory};
use ferrule_hw::{cmd::*, extended::*, regs::Protocol, *};

#[test]
fn the_base_handover_has_addresses_and_ports_in_network_order() {
    let command = ModifyIwarpQp {
        qpn: Qpn(0x1_2345),
        congestion_control: 3,
        state: IwarpState::ReadyToSend,
        cookie: 0x0a0b_0c0d,
        remote: [10, 0, 0, 2],
        local: [10, 0, 0, 1],
        local_port: 0x8001,
        remote_port: 0x1c06,
        send_next: 0x1122_3344,
        receive_next: 0x5566_7788,
    };
    let body = "45233102 0d0c0b0a 0a000002 0a000001 8001 1c06 44332211 88776655";
    assert_encoding_for(Protocol::Iwarp, command.into(), "0300", body);
    assert_eq!(QpCookie { cookie: 0x102 }.encode(), memory("0201"));
}

#[test]
fn the_extended_handover() {
    let command = ConnectIwarpQp {
        qpn: Qpn(0x12_3456),
        local_port: 0x8001,
        remote_port: 0x1c06,
        local: [0xaa; 16],
        remote: [0xbb; 16],
        send_next: 0x1122_3344,
        receive_next: 0x5566_7788,
        outgoing_reads: 16,
        incoming_reads: 128,
        start: Start::Read,
        crc: true,
    };
    let addresses = "aa".repeat(16) + &"bb".repeat(16);
    let body = format!("56341200 0180 061c {addresses} 44332211 88776655 10 80 02 01");
    assert_encoding_for(Protocol::Iwarp, command.into(), "2c03", &body);
}

#[test]
fn the_access_flags_have_a_command_of_their_own() {
    let command = SetIwarpAccess {
        qpn: Qpn(0x12_3456),
        access: Access::REMOTE_READ,
    };
    assert_encoding_for(Protocol::Iwarp, command.into(), "2d03", "56341200 08000000");
}

#[test]
fn a_function_knows_only_its_own_protocols_commands() {
    let decode = |command: Command, protocol| Command::decode(&command.encode(0), protocol);
    let unknown = Err(Malformed("Command"));
    let handover = ConnectIwarpQp::default().into();
    assert_eq!(decode(handover, Protocol::RoceV2), unknown);
    let (pdn, ahn) = (Pdn(1), Ahn(1));
    let handle = DestroyAh { pdn, ahn }.into();
    assert_eq!(decode(handle, Protocol::Iwarp), unknown);
}
