// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Valid verbs, from which the malformed ones are made. The numbers are the kernel's.

use ferrule_hw::abi::{FEATURE_EXTENDED_QUEUES, FEATURE_USER_DRIVER, SIGNATURE};

use super::client::QUEUES;
use Value::{Input, Number, Output};

/// `RDMA_VERBS_IOCTL`.
pub(super) const IOCTL: u32 = 0xc018_1b01;
/// The verbs after this one destroy the objects.
pub(super) const LAST_TO_CREATE: &str = "detach_mcast";

const UHW_IN: u16 = 0x1000;
const UHW_OUT: u16 = 0x1001;
/// The handles that the objects get.
const PD: u32 = 0;
const CQ: u32 = 1;
const MR: u32 = 2;
const SRQ: u32 = 3;
const RC_QP: u32 = 4;
const UD_QP: u32 = 5;
const MW: u32 = 6;
const AH: u32 = 7;
/// The IPv4-mapped GIDs of 127.0.0.1 and 239.0.0.1, in little-endian words.
const LOOPBACK: [u32; 4] = [0, 0, 0xffff_0000, 0x0100_007f];
const GROUP: [u32; 4] = [0, 0, 0xffff_0000, 0x0100_00ef];

#[derive(Clone)]
pub(super) enum Value {
    Number(u64),
    /// A structure of more than 8 bytes.
    Input(Vec<u32>),
    /// A buffer of this size.
    Output(u16),
}

pub(super) struct Verb {
    pub(super) name: &'static str,
    pub(super) object: u16,
    pub(super) method: u16,
    pub(super) attributes: Vec<(u16, Value)>,
}

/// Returns a method with some attributes that are `numbers`, and some `others`.
fn method(
    name: &'static str,
    [object, method]: [u16; 2],
    numbers: &[(u16, u32)],
    others: &[(u16, Value)],
) -> Verb {
    let numbers = numbers.iter().map(|(id, it)| (*id, Number((*it).into())));
    let attributes = numbers.chain(others.iter().cloned()).collect();
    Verb {
        name,
        object,
        method,
        attributes,
    }
}

/// Returns a command of the `write` interface.
fn write(name: &'static str, command: u32, parts: &[&[u32]]) -> Verb {
    let mut words = parts.concat();
    words.resize(words.len().max(4), 0);
    let others = [(0, Input(words)), (1, Output(304)), (UHW_OUT, Output(8))];
    method(name, [0, 0], &[(2, command)], &others)
}

fn split(words: &[u64]) -> Value {
    let halves = |word: &u64| [word & 0xffff_ffff, word >> 32].map(|it| it.try_into().unwrap());
    Input(words.iter().flat_map(halves).collect())
}

/// Returns the verbs in an order in which each succeeds.
#[rustfmt::skip]
pub(super) fn valid() -> Vec<Verb> {
    let features = split(&[SIGNATURE, FEATURE_EXTENDED_QUEUES | FEATURE_USER_DRIVER]);
    let queues = (UHW_IN, split(&[QUEUES, QUEUES, 1 << 16]));
    let create_qp = |name, kind| method(name, [4, 0],
        &[(0, 0), (2, PD), (4, CQ), (5, CQ), (7, 1), (9, kind)],
        &[(8, Input(vec![4, 4, 1, 1, 0])), queues.clone(), (14, Output(4))]);
    // A GRH with GID 1, on port 1.
    let path = [&LOOPBACK[..], &[0, 0, 0x0101, 0x0101_0000]].concat();
    let modify_qp = |name, mask, state: u32| write(name, 26, &[&path, &[0; 8],
        &[RC_QP, mask, 0, 0, 0, 2, 0xe, 0, state | (3 << 16), 0x0101_0100, 0x0707_0e01, 0]]);
    let mut resize_cq = write("resize_cq", 19, &[&[0, 0, CQ, 32]]);
    resize_cq.attributes.push((UHW_IN, split(&[0, 2 * QUEUES, 1 << 16])));
    let destroy = |name, id, handle| method(name, id, &[(0, handle)], &[(1, Output(8))]);
    vec![
        method("get_context", [0, 3], &[], &[(UHW_IN, features), (UHW_OUT, Output(64))]),
        method("alloc_async_event", [16, 0], &[(0, 0)], &[]),
        write("create_comp_channel", 17, &[]),
        write("query_device", 1, &[]),
        method("query_port", [0, 2], &[(0, 1)], &[(1, Output(48))]),
        method("query_gid_table", [0, 5], &[(0, 32), (1, 0)], &[(2, Output(2048)), (3, Output(8))]),
        method("query_gid_entry", [0, 6], &[(0, 1), (1, 1), (2, 0)], &[(3, Output(32))]),
        write("alloc_pd", 3, &[]),
        method("create_cq", [3, 0], &[(0, 0), (1, 16), (2, 1), (3, 3), (4, 0), (5, 0), (7, 2)],
            &[queues.clone(), (6, Output(4))]),
        write("reg_mr", 9, &[&[0, 0, 0x2_0000, 0, 0x1000, 0, 0x2_0000, 0, PD, 0x1f]]),
        method("create_srq", [5, 0], &[(0, 0), (1, PD), (4, 1), (5, 4), (6, 1), (7, 0), (9, 0)],
            &[queues.clone(), (11, Output(4))]),
        create_qp("create_rc_qp", 2),
        create_qp("create_ud_qp", 4),
        write("alloc_mw", 14, &[&[0, 0, PD, 1]]),
        write("create_ah", 5, &[&[0, 0, 0, 0, PD, 0], &LOOPBACK, &[0, 0x0101, 0, 0x0001_0100]]),
        modify_qp("modify_qp_to_init", 0x39, 1),
        modify_qp("modify_qp_to_rtr", 0x12_9181, 2),
        modify_qp("modify_qp_to_rts", 0x1_2e01, 3),
        write("query_qp", 25, &[&[0, 0, RC_QP, 1]]),
        method("query_mr", [7, 3], &[(0, MR)], &[(1, Output(4)), (3, Output(8))]),
        write("rereg_mr", 11, &[&[0, 0, MR, 7, 0x3_0000, 0, 0x1000, 0, 0x3_0000, 0, PD, 1]]),
        resize_cq,
        write("modify_cq", (1 << 31) | 57, &[&[CQ, 1, 0x0001_0001]]),
        write("modify_srq", 33, &[&[SRQ, 2, 0, 1]]),
        write("query_srq", 34, &[&[0, 0, SRQ]]),
        write("attach_mcast", 30, &[&GROUP, &[UD_QP, 0]]),
        write("detach_mcast", 31, &[&GROUP, &[UD_QP, 0]]),
        destroy("destroy_ah", [6, 0], AH),
        destroy("dealloc_mw", [8, 0], MW),
        destroy("destroy_ud_qp", [4, 1], UD_QP),
        destroy("destroy_rc_qp", [4, 1], RC_QP),
        destroy("destroy_srq", [5, 1], SRQ),
        destroy("dereg_mr", [7, 1], MR),
        destroy("destroy_cq", [3, 1], CQ),
        destroy("dealloc_pd", [1, 0], PD),
    ]
}
