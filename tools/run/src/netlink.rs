// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The queries of the kernel's RDMA netlink interface (`rdma_netlink.h`), for the libraries and for
//! `rdma dev`, `rdma link`, `rdma statistic` and `rdma resource`, which lists only `cm_id`s.

use std::net::SocketAddr;
use std::rc::Rc;

use ferrule_cm::{ConnectionManager, Summary};
use ferrule_hw::{abi, cmd};
use ferrule_preload_abi::{NETLINK_BUFFER, Node};
use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::Device;
use crate::network::Network;
use crate::process::{Caller, Stop};
use crate::sysfs::port_states;

/// The message types, which are `RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command)` but for the first two.
const ERROR: u16 = 2;
const DONE: u16 = 3;
const GET: u16 = (5 << 10) + 1;
const PORT_GET: u16 = (5 << 10) + 5;
const SYS_GET: u16 = (5 << 10) + 6;
const RES_GET: u16 = (5 << 10) + 9;
const RES_CM_ID_GET: u16 = (5 << 10) + 11;
const GET_CHARDEV: u16 = (5 << 10) + 15;
const STAT_GET: u16 = (5 << 10) + 17;

/// The flags of a message.
const MULTI: u16 = 2;
const ACK: u16 = 4;
const DUMP: u16 = 0x300;

/// The values of `enum rdma_nldev_attr`.
const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const FW_VERSION: u16 = 5;
const NODE_GUID: u16 = 6;
const SYS_IMAGE_GUID: u16 = 7;
const PORT_STATE: u16 = 12;
const PORT_PHYS_STATE: u16 = 13;
const DEV_NODE_TYPE: u16 = 14;
/// This is the first of four: a table, an entry in it, and the entry's name and value.
const RES_SUMMARY: u16 = 15;
const RES_STATE: u16 = 27;
const RES_CM_ID: u16 = 30;
const RES_CM_ID_ENTRY: u16 = 31;
const RES_PS: u16 = 32;
const RES_SRC_ADDR: u16 = 33;
const RES_DST_ADDR: u16 = 34;
const NDEV_INDEX: u16 = 50;
const NDEV_NAME: u16 = 51;
const RES_CM_IDN: u16 = 63;
const NETNS_MODE: u16 = 66;
const DEV_PROTOCOL: u16 = 67;
const CHARDEV_TYPE: u16 = 69;
const CHARDEV_NAME: u16 = 70;
const CHARDEV_ABI: u16 = 71;
const CHARDEV: u16 = 72;
const STAT_RES: u16 = 75;
/// This is the first of four, as [`RES_SUMMARY`] is.
const STAT_HWCOUNTERS: u16 = 80;
const COPY_ON_FORK: u16 = 93;

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port_id: u32,
}

/// A list of encoded attributes.
#[derive(Default)]
struct Attributes(Vec<u8>);

impl Attributes {
    fn with<T: IntoBytes + Immutable + ?Sized>(mut self, kind: u16, value: &T) -> Self {
        let length = u16::try_from(4 + size_of_val(value)).unwrap_or(u16::MAX);
        self.0
            .extend([[length, kind].as_bytes(), value.as_bytes()].concat());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn with_text(self, kind: u16, text: &str) -> Self {
        self.with(kind, format!("{text}\0").as_bytes())
    }

    fn with_table<'a>(self, kind: u16, entries: impl Iterator<Item = (&'a str, u64)>) -> Self {
        let table = entries.fold(Self::default(), |table, (name, value)| {
            let entry = Self::default()
                .with_text(kind + 2, name)
                .with(kind + 3, &value);
            table.with(kind + 1, &entry.0[..])
        });
        self.with(kind, &table.0[..])
    }

    /// Returns the value of an attribute.
    fn find(&self, wanted: u16) -> Option<&[u8]> {
        let mut rest = &self.0[..];
        loop {
            let ([length, kind], _) = <[u16; 2]>::read_from_prefix(rest).ok()?;
            let value = rest.get(4..length.into())?;
            if kind == wanted {
                return Some(value);
            }
            rest = rest.get(usize::from(length).next_multiple_of(4)..)?;
        }
    }

    fn number(&self, kind: u16) -> Option<u32> {
        u32::read_from_bytes(self.find(kind)?).ok()
    }
}

/// Describes a character device. It has no driver ID, so that only Ferrule's provider claims it.
fn chardev(name: &str, node: Node, version: u32) -> Attributes {
    let (major, minor) = node.numbers();
    (Attributes::default().with_text(CHARDEV_NAME, name))
        .with(CHARDEV_ABI, &u64::from(version))
        .with(CHARDEV, &u64::from((major << 8) | minor))
}

/// Returns the attributes with which every answer about a device begins.
fn named(device: &Device) -> Attributes {
    let index = u32::try_from(device.adapter.index()).unwrap_or(u32::MAX);
    (Attributes::default().with(DEV_INDEX, &index)).with_text(DEV_NAME, &device.name())
}

/// Returns the IDs that have an address on `device`, or the wildcard address.
fn ids_of(device: &Device, cm: &ConnectionManager) -> impl Iterator<Item = Summary> {
    let is_here = |index| index as usize == device.adapter.index();
    cm.ids()
        .filter(move |id| id.addresses[0].is_some() && id.device.is_none_or(is_here))
}

/// Returns a `sockaddr_in` or a `sockaddr_in6`, in as many bytes as the second has.
fn socket_address(address: SocketAddr) -> Vec<u8> {
    let (family, rest): (u16, _) = match address {
        SocketAddr::V4(it) => (2, [&it.ip().octets()[..], &[0; 20]].concat()),
        SocketAddr::V6(it) => (10, [&[0; 4][..], &it.ip().octets(), &[0; 4]].concat()),
    };
    [family.as_bytes(), &address.port().to_be_bytes(), &rest].concat()
}

/// Lists a device's IDs, in messages that each fit in a page.
fn list_ids(device: &Device, cm: &ConnectionManager) -> Vec<Attributes> {
    let add = |table: Attributes, id: &Summary| {
        let mut entry = (Attributes::default().with(RES_CM_IDN, &id.number))
            .with(PORT_INDEX, &1u32)
            .with(RES_STATE, &id.state)
            .with(RES_PS, &u32::from(id.port_space));
        for (kind, address) in [RES_SRC_ADDR, RES_DST_ADDR].into_iter().zip(id.addresses) {
            entry = (address.into_iter())
                .fold(entry, |entry, it| entry.with(kind, &socket_address(it)[..]));
        }
        table.with(RES_CM_ID_ENTRY, &entry.0[..])
    };
    let table = |ids: &[Summary]| ids.iter().fold(Attributes::default(), add);
    let ids = Vec::from_iter(ids_of(device, cm));
    Vec::from_iter(
        ids.chunks(32)
            .map(|ids| named(device).with(RES_CM_ID, &table(ids).0[..])),
    )
}

/// Answers a request about one device. `counts` has the numbers of its contexts and of its IDs in
/// the connection manager.
fn describe(
    kind: u16,
    request: &Attributes,
    device: &Device,
    counts: [usize; 2],
) -> Result<Attributes, Errno> {
    const CHANNEL_ADAPTER: u8 = 1;
    let (adapter, guid) = (&device.adapter, u64::from_be_bytes(device.guid()));
    let index = u8::try_from(adapter.index()).map_err(|_| Errno::INVAL)?;
    let named = named(device);
    if request.number(PORT_INDEX).is_some_and(|port| port != 1) {
        return Err(Errno::INVAL);
    }
    Ok(match kind {
        GET => (named.with(PORT_INDEX, &1u32))
            .with_text(FW_VERSION, &device.firmware_version())
            .with(NODE_GUID, &guid)
            .with(SYS_IMAGE_GUID, &guid)
            .with(DEV_NODE_TYPE, &CHANNEL_ADAPTER)
            .with_text(DEV_PROTOCOL, "roce"),
        PORT_GET => {
            let [(state, _), (phys_state, _)] = port_states(device.port.is_up());
            let (name, number) = device
                .port
                .addresses()
                .first()
                .ok_or(Errno::NODEV)?
                .interface
                .clone();
            (named.with(PORT_INDEX, &1u32))
                .with(PORT_STATE, &state)
                .with(PORT_PHYS_STATE, &phys_state)
                .with(NDEV_INDEX, &number)
                .with_text(NDEV_NAME, &name)
        }
        RES_GET => {
            let [pds, cqs, qps, keys, srqs] = [
                &adapter.pds,
                &adapter.cqs,
                &adapter.qps,
                &adapter.keys,
                &adapter.srqs,
            ]
            .map(|it| it.in_use());
            let names = ["pd", "cq", "qp", "cm_id", "mr", "ctx", "srq"];
            // The GSI QP has a number outside the pool.
            let values = [pds, cqs, qps + 1, counts[1], keys, counts[0], srqs].map(|it| it as u64);
            named.with_table(RES_SUMMARY, names.into_iter().zip(values))
        }
        STAT_GET if request.find(STAT_RES).is_none() => {
            let (stats, wire) = adapter.counters()?;
            let names = cmd::Stats::NAMES.iter().chain(cmd::WireStats::NAMES);
            let values = stats.values().into_iter().chain(wire.values());
            let entries = names
                .map(|name| name.to_str().unwrap_or_default())
                .zip(values);
            named
                .with(PORT_INDEX, &1u32)
                .with_table(STAT_HWCOUNTERS, entries)
        }
        GET_CHARDEV if request.find(CHARDEV_TYPE) == Some(b"uverbs\0") => {
            chardev(&format!("uverbs{index}"), Node::Uverbs(index), abi::VERSION)
        }
        _ => return Err(Errno::OPNOTSUPP),
    })
}

/// Answers the request of `length` bytes at `address`. `contexts` counts a device's contexts.
pub(crate) fn serve(
    caller: &Caller,
    address: u64,
    length: u64,
    network: &Network,
    contexts: impl Fn(&Device) -> usize,
    cm: &ConnectionManager,
) -> Result<(), Stop> {
    let length = usize::try_from(length)
        .ok()
        .filter(|it| *it <= NETLINK_BUFFER);
    let bytes = caller.read(address, length.ok_or(Errno::MSGSIZE)?)?;
    let (header, body) = Header::read_from_prefix(&bytes).map_err(|_| Errno::INVAL)?;
    let (request, is_dump) = (Attributes(body.into()), header.flags & DUMP != 0);
    let index = request.number(DEV_INDEX).map(|index| index as usize);
    let is_wanted = |device: &&Rc<Device>| index.map_or(is_dump, |it| it == device.adapter.index());
    let devices = network.devices().filter(is_wanted);
    let answers = match header.kind {
        SYS_GET => Ok(vec![
            Attributes::default()
                .with(NETNS_MODE, &1u8)
                .with(COPY_ON_FORK, &1u8),
        ]),
        GET_CHARDEV if request.find(CHARDEV_TYPE) == Some(b"rdma_cm\0") => Ok(vec![chardev(
            "rdma_cm",
            Node::RdmaCm,
            ferrule_cm::ABI_VERSION,
        )]),
        RES_CM_ID_GET => Ok(Vec::from_iter(
            devices.flat_map(|device| list_ids(device, cm)),
        )),
        kind => devices
            .map(|device| {
                describe(
                    kind,
                    &request,
                    device,
                    [contexts(device), ids_of(device, cm).count()],
                )
            })
            .collect::<Result<Vec<_>, _>>()
            .and_then(|found| {
                if found.is_empty() {
                    Err(Errno::INVAL)
                } else {
                    Ok(found)
                }
            }),
    };

    let mut reply = Vec::new();
    let mut push = |kind, body: &[u8]| {
        let length = (size_of::<Header>() + body.len()).try_into().unwrap_or(0);
        let flags = if is_dump && kind != ERROR { MULTI } else { 0 };
        reply.extend(
            [
                Header {
                    length,
                    kind,
                    flags,
                    ..header
                }
                .as_bytes(),
                body,
            ]
            .concat(),
        );
    };
    (answers.iter().flatten()).for_each(|answer| push(header.kind, &answer.0));
    let error = answers.map_or_else(|error| -error.raw_os_error(), |_| 0);
    if is_dump && error == 0 {
        push(DONE, error.as_bytes());
    } else if error != 0 || header.flags & ACK != 0 {
        push(ERROR, &[error.as_bytes(), header.as_bytes()].concat());
    }
    reply.extend([0; 4]);
    match reply.len() <= NETLINK_BUFFER {
        true => Ok(caller.write(address, &reply)?),
        false => Err(Errno::NOBUFS.into()),
    }
}
