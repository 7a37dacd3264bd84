// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whatever a driver and a third-party peer do, the engine becomes idle, frees their connections,
//! and harms no other connection.

use std::time::Duration;

use ferrule_fuzz::{Input, check};
use ferrule_hw::cmd::{Command, DestroyQp, IwarpState};
use ferrule_hw::extended::{Enable, FEATURE_ATTRIBUTES, SetIwarpAccess};
use ferrule_hw::sqe::{self, Operation};
use ferrule_hw::{Access, Qpn, Sge, regs};
use ferrule_testing::setup::guests_on;
use ferrule_testing::wr::{rdma_read, rdma_write, remote, send, sub_sge};
use ferrule_transport::iwarp::{Header, mpa};
use ferrule_transport::{Atomic, ImmOrInv, Remote, RemoteRange, Rkey};

use super::peer::{first_send, fpdu, qp_to_peer, tagged};
use super::{LOCAL, WIRE, connect, new_qp, to};
use crate::hostile_guest::{assert_unharmed, secret_mr};
use crate::tcp_socket::{ACK, FIN, RST, SYN, base};

#[test]
fn fuzz_iwarp_connections() {
    check(64, |input| {
        let [a, b] = guests_on(*input.pick(&[LOCAL, WIRE]));
        let ([bystander, _its_peer], [_, private]) = connect(&b, &b);
        let secret = secret_mr(&b);
        a.exec(Enable {
            features: FEATURE_ATTRIBUTES,
        });
        let (ours, theirs) = (a.alloc_mr(9000), b.alloc_mr(9000));

        let ([active, _], [first, _]) = connect(&a, &b);
        let ([_, passive], [_, second]) = connect(&b, &a);
        let ([near, far], [third, fourth]) = connect(&a, &a);
        let (outward, [kernel, device]) = qp_to_peer(&a, false);
        let qps = [active, passive, near, far, outward, new_qp(&a)];
        let sockets = [first, second, third, fourth, kernel, device];

        let mut commands: Vec<Command> = Vec::new();
        for (qp, socket) in qps.iter().zip(sockets[..5].iter().chain([&private])) {
            commands.extend::<[Command; 8]>([
                to(qp.qpn, IwarpState::Idle).into(),
                to(qp.qpn, IwarpState::Closing).into(),
                DestroyQp { qpn: qp.qpn }.into(),
                SetIwarpAccess {
                    qpn: qp.qpn,
                    access: Access::REMOTE_READ,
                }
                .into(),
                qp.created.into(),
                socket.handover(qp.qpn, false).into(),
                base(socket.handover(qps[5].qpn, false)).into(),
                socket.handover(Qpn(u32::MAX), false).into(),
            ]);
        }
        let operations = [
            send(ours),
            rdma_write(ours, theirs),
            rdma_write(ours, secret),
            rdma_read(theirs, ours),
            rdma_read(ours, ours),
        ];
        let fpdus = [vec![], first_send(&[1; 50]), tagged(ours, &[2; 50])];

        while !input.is_empty() {
            match input.below(12) {
                0..4 => {
                    let mut words = input.pick(&commands).encode(0);
                    input.damage_words(&mut words[..8]);
                    a.post_raw_command(&words);
                }
                4..8 => drop(input.pick(&qps).try_post_send(*input.pick(&operations))),
                8 => drop(input.pick(&qps).try_post_recv(&[ours])),
                9..11 => {
                    let mut bytes = input.pick(&fpdus).clone();
                    input.damage(&mut bytes);
                    let flags = *input.pick(&[ACK, ACK, ACK, FIN | ACK, RST, SYN]);
                    input.pick(&sockets).send(flags, &bytes);
                }
                _ => a.run_for(Duration::from_millis(input.below(3000) as u64)),
            }
            a.run_round();
        }
        a.run_until_idle();
        a.write_register(regs::CONTROL, regs::RESET);
        a.run_for(Duration::from_secs(200));
        assert!(a.engine_is_idle());
        assert_unharmed(&b, secret, |request| bystander.execute(request));
    });
}

/// Returns an FPDU of any kind that targets `buffer`, and whose MSN is likely to be the expected
/// one.
fn plausible_fpdu(input: &mut Input<'_>, buffer: Sge, crc: bool) -> Vec<u8> {
    let (msn, last) = (u32::from(input.any::<u8>() % 4) + 1, input.any());
    let (key, address) = (Rkey(buffer.key.0), buffer.address);
    let (word, length) = (Remote { key, address }, *input.pick(&[0, 8, 1000]));
    // This is the sink STag and offset that the device gives to an RDMA Read Request.
    let (key, address) = (Rkey(0xffff_ff00), u64::from(msn) << 32);
    let (sink, id, solicited) = (Remote { key, address }, msn, last);
    let source = RemoteRange {
        start: word,
        length,
    };
    let atomic = Atomic::FetchAdd(1).into();
    let (header, payload) = match input.below(8) {
        0 => (Header::Write { to: word, last }, length),
        1 => (Header::ReadResponse { to: sink, last }, length),
        2 => {
            let offset = *input.pick(&[0, 8]);
            let imm_or_inv = *input.pick(&[ImmOrInv::None, ImmOrInv::Invalidate(word.key)]);
            (
                Header::Send {
                    msn,
                    offset,
                    last,
                    solicited,
                    imm_or_inv,
                },
                length,
            )
        }
        3 => (
            Header::Immediate {
                msn,
                solicited,
                data: 1,
            },
            0,
        ),
        4 => (Header::ReadRequest { msn, sink, source }, 0),
        5 => (
            Header::AtomicRequest {
                msn,
                id,
                word,
                atomic,
            },
            0,
        ),
        6 => (
            Header::AtomicResponse {
                msn,
                id,
                original: 1,
            },
            0,
        ),
        _ => {
            let terminate = [[0; 4], [0, 0, 0, 2], [0, 0, 0, 1], [0; 4]].concat();
            return fpdu(&[&[0x41, 0x47], &terminate, input.bytes(60)]);
        }
    };
    let mut bytes = vec![0; mpa::size(&header, payload)];
    mpa::frame(&header, payload, crc, &mut bytes, |bytes| bytes.fill(7));
    bytes
}

#[test]
fn fuzz_mpa_streams() {
    check(128, |input| {
        let ([a, _], crc) = (guests_on(LOCAL), input.chance(20));
        let ([bystander, _its_peer], _) = connect(&a, &a);
        let (secret, buffer) = (secret_mr(&a), a.alloc_mr(9000));
        let (qp, [_, device]) = qp_to_peer(&a, crc);
        let atomic = Operation::Atomic {
            atomic: sqe::Atomic::FetchAdd(1),
            target: remote(buffer),
            into: sub_sge(buffer, 0, 8),
        };
        let short = sub_sge(buffer, 0, 1000);
        let operations = [
            send(short),
            rdma_write(buffer, buffer),
            rdma_read(short, short),
            atomic,
        ];
        while !input.is_empty() {
            match input.below(10) {
                0..2 => drop(qp.try_post_send(*input.pick(&operations))),
                2 => drop(qp.try_post_recv(&[buffer])),
                3 => {
                    for segment in device.take() {
                        let length = u32::try_from(segment.payload.len()).unwrap();
                        (device.receive_next).set(segment.sequence.wrapping_add(length));
                    }
                    device.send(ACK, &[]);
                }
                4 if input.chance(30) => device.send(ACK, input.bytes(100)),
                4 => a.run_for(Duration::from_millis(input.below(3000) as u64)),
                _ => {
                    let target = *input.pick(&[buffer, buffer, buffer, secret]);
                    let mut bytes = plausible_fpdu(input, target, crc);
                    if input.chance(30) {
                        let head = bytes.len().min(80);
                        input.damage(&mut bytes[..head]);
                    }
                    let (front, back) = bytes.split_at(input.below(bytes.len()));
                    device.send(ACK, front);
                    device.send(ACK, back);
                }
            }
            a.run_until_idle();
        }
        assert_unharmed(&a, secret, |request| bystander.execute(request));
    });
}
