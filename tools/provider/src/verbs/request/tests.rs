// SPDX-License-Identifier: GPL-2.0 OR MIT

use super::*;
use crate::{queue::rig, verbs::ah::Ah};
use ferrule_hw::{
    Ahn,
    extended::Format,
    sqe::{Operation, Payload, SendEntry},
};

fn sender(service: Service) -> Sender {
    Sender {
        context: ptr::null_mut(),
        service,
        max_elements: 6,
        signal_all: false,
        qkey: 0x1111,
    }
}

fn element(length: u32) -> ibv_sge {
    ibv_sge {
        addr: 0x1000,
        length,
        lkey: 7,
    }
}

fn piece(bytes: &[u8]) -> ibv_sge {
    ibv_sge {
        addr: bytes.as_ptr().expose_provenance() as u64,
        ..element(bytes.len().try_into().unwrap())
    }
}

/// The entry for a request with `list`, once `fill` has set its other fields.
fn entry(
    sender: &Sender,
    opcode: sys::ibv_wr_opcode,
    list: &[ibv_sge],
    fill: impl FnOnce(&mut ibv_send_wr),
) -> Result<SendEntry> {
    let mut request = ibv_send_wr {
        opcode,
        sg_list: list.as_ptr().cast_mut(),
        num_sge: list.len().try_into().unwrap(),
        ..Default::default()
    };
    fill(&mut request);
    let doorbells = rig::doorbells(Format::Extended);
    let wanted = rig::four_each_way(Format::Extended);
    let pair = rig::pair_with(&doorbells, 5, sender.service, &wanted, None);
    // SAFETY: Each test passes a real list, real inline data and a real handle, or else null.
    pair.send(|queue, ring| unsafe {
        sender.translate(&request, |entry| Ok(queue.post(ring, 0, entry)?))
    })?;
    Ok(rig::sent(&pair, 0))
}

fn connected(
    opcode: sys::ibv_wr_opcode,
    list: &[ibv_sge],
    fill: impl FnOnce(&mut ibv_send_wr),
) -> Result<Operation> {
    entry(&sender(Service::Reliable), opcode, list, fill).map(|entry| entry.operation)
}

fn inline(request: &mut ibv_send_wr) {
    request.send_flags = sys::IBV_SEND_INLINE;
}

#[test]
fn a_write_carries_its_target_and_immediate_data() {
    let list = [element(3), element(4)];
    let write = connected(sys::IBV_WR_RDMA_WRITE_WITH_IMM, &list, |request| {
        request.__bindgen_anon_1.imm_data = u32::from_ne_bytes([1, 2, 3, 4]);
        request.wr.rdma.remote_addr = 0x2000;
        request.wr.rdma.rkey = 9;
    });
    let expected = Operation::Write {
        payload: Payload::gather(list.map(Sge::from)).unwrap(),
        immediate: Some(0x0102_0304),
        to: Remote {
            address: 0x2000,
            key: Key(9),
        },
    };
    assert_eq!(write, Ok(expected));
}

#[test]
fn an_atomic_takes_its_operands_from_the_right_fields() {
    let (compare, swap) = (1, 2);
    for (opcode, atomic) in [
        (
            sys::IBV_WR_ATOMIC_CMP_AND_SWP,
            Atomic::CompareSwap { compare, swap },
        ),
        (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, Atomic::FetchAdd(compare)),
    ] {
        let operation = connected(opcode, &[element(8)], |request| {
            request.wr.atomic.remote_addr = 0x2000;
            request.wr.atomic.rkey = 9;
            request.wr.atomic.compare_add = compare;
            request.wr.atomic.swap = swap;
        });
        let target = Remote {
            address: 0x2000,
            key: Key(9),
        };
        let into = element(8).into();
        assert_eq!(
            operation,
            Ok(Operation::Atomic {
                atomic,
                target,
                into
            })
        );
    }
}

#[test]
fn inline_pieces_are_joined_up_to_the_limit() {
    let bytes: Vec<u8> = (0..=255).chain([0]).collect();
    let empty = ibv_sge::default();
    let list = [piece(&bytes[..5]), empty, piece(&bytes[5..256])];
    let Ok(Operation::Send { payload, .. }) = connected(sys::IBV_WR_SEND, &list, inline) else {
        panic!("not a send");
    };
    assert_eq!(payload.inline_bytes().unwrap(), bytes[..256]);

    let list = [piece(&bytes[..5]), piece(&bytes[5..])];
    assert_eq!(connected(sys::IBV_WR_SEND, &list, inline), Err(EINVAL));
}

#[test]
fn each_flag_reaches_the_entry() {
    let flags = |sender: &Sender, flags| {
        let set = |request: &mut ibv_send_wr| request.send_flags = flags;
        let entry = entry(sender, sys::IBV_WR_SEND, &[], set).unwrap();
        [entry.signaled, entry.solicited, entry.fence]
    };
    let mut sender = sender(Service::Reliable);
    assert_eq!(flags(&sender, sys::IBV_SEND_SIGNALED), [true, false, false]);
    assert_eq!(
        flags(&sender, sys::IBV_SEND_SOLICITED),
        [false, true, false]
    );
    assert_eq!(flags(&sender, sys::IBV_SEND_FENCE), [false, false, true]);
    sender.signal_all = true;
    assert_eq!(flags(&sender, 0), [true, false, false]);
}

#[test]
fn a_request_that_has_no_entry_is_refused() {
    let (send, read) = (sys::IBV_WR_SEND, sys::IBV_WR_RDMA_READ);
    let add = sys::IBV_WR_ATOMIC_FETCH_AND_ADD;
    let one = [element(8)];
    let results = [
        connected(send, &[element(1); 7], |_| ()),
        connected(send, &one, |request| request.num_sge = -1),
        connected(send, &one, |request| request.sg_list = ptr::null_mut()),
        connected(send, &[element(1 << 31), element(1)], |_| ()),
        connected(send, &[element(1), element(u32::MAX)], |_| ()),
        connected(send, &[element(u32::MAX)], inline),
        connected(send, &[ibv_sge { addr: 0, ..one[0] }], inline),
        connected(read, &[element(1); 7], |_| ()),
        connected(read, &[element(1 << 31), element(1)], |_| ()),
        connected(read, &[element(u32::MAX)], |_| ()),
        connected(read, &one, inline),
        connected(add, &[], |_| ()),
        connected(add, &[element(8); 2], |_| ()),
        connected(add, &[element(4)], |_| ()),
        connected(sys::IBV_WR_BIND_MW, &[], |_| ()),
        connected(u32::MAX, &[], |_| ()),
    ];
    for (case, result) in results.into_iter().enumerate() {
        assert_eq!(result, Err(EINVAL), "case {case}");
    }
}

#[test]
fn a_datagram_names_its_destination() {
    let ah = Ah::create(|_| Ok(Ahn(4))).unwrap();
    let datagram = |sender: &Sender, opcode, ah, qpn, qkey| {
        let entry = entry(sender, opcode, &[], |request| {
            request.wr.ud.ah = ah;
            request.wr.ud.remote_qpn = qpn;
            request.wr.ud.remote_qkey = qkey;
        });
        match entry?.operation {
            Operation::Datagram { to, .. } => Ok((to.ahn.0, to.qpn.0, to.qkey)),
            other => panic!("{other:?} is not a datagram"),
        }
    };
    let (mut ud, send) = (sender(Service::Datagram), sys::IBV_WR_SEND);
    assert_eq!(datagram(&ud, send, ah, 9, 0x2222), Ok((4, 9, 0x2222)));
    assert_eq!(datagram(&ud, send, ah, 9, 0x8000_2222), Ok((4, 9, 0x1111)));
    assert_eq!(datagram(&ud, send, ah, (1 << 24) | 9, 0), Ok((4, 9, 0)));
    assert_eq!(datagram(&ud, send, ptr::null_mut(), 9, 0), Err(EINVAL));
    assert_eq!(datagram(&ud, sys::IBV_WR_RDMA_WRITE, ah, 9, 0), Err(EINVAL));
    ud.context = ptr::dangling_mut();
    assert_eq!(datagram(&ud, send, ah, 9, 0), Err(EINVAL));
    // SAFETY: The handle is not used again.
    unsafe { Ah::free(ah) };
}

#[test]
fn an_unreliable_connection_only_sends_and_writes() {
    let sender = sender(Service::Unreliable);
    for (opcode, allowed) in [
        (sys::IBV_WR_SEND_WITH_IMM, true),
        (sys::IBV_WR_RDMA_WRITE_WITH_IMM, true),
        (sys::IBV_WR_LOCAL_INV, true),
        (sys::IBV_WR_SEND_WITH_INV, false),
        (sys::IBV_WR_RDMA_READ, false),
        (sys::IBV_WR_ATOMIC_CMP_AND_SWP, false),
    ] {
        let error = entry(&sender, opcode, &[element(8)], |_| ()).err();
        assert_eq!(error, (!allowed).then_some(EINVAL), "opcode {opcode}");
    }
}

#[test]
fn lent_data_makes_the_same_base_entry_as_a_copy() {
    let (bytes, list): (Vec<u8>, _) = ((1..=96).collect(), [1, 2, 3, 4, 5, 6].map(element));
    let copy = Payload::inline;
    let inlined = (0..=96).map(|n| (vec![piece(&bytes[..n])], true, copy([&bytes[..n]])));
    let gathered = (0..=6).map(|n| {
        let elements = list[..n].iter().copied().map(Sge::from);
        (list[..n].to_vec(), false, Payload::gather(elements))
    });
    for (mut list, inlined, payload) in inlined.chain(gathered) {
        let request = ibv_send_wr {
            opcode: sys::IBV_WR_SEND,
            sg_list: list.as_mut_ptr(),
            num_sge: list.len().try_into().unwrap(),
            send_flags: if inlined { sys::IBV_SEND_INLINE } else { 0 },
            ..Default::default()
        };
        let sender = sender(Service::Reliable);
        // SAFETY: The list and the inline data are real.
        let lent = unsafe { sender.translate(&request, |entry| Ok(entry.encode(Qpn(5), 0))) };
        let copied = SendEntry {
            operation: Operation::Send {
                payload: payload.unwrap(),
                extra: Extra::None,
            },
            signaled: false,
            solicited: false,
            fence: false,
        };
        assert_eq!(lent.unwrap().words(), copied.encode(Qpn(5), 0).words());
    }
}
