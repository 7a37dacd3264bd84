// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An adapter's port: its state, its GID table, and the address vectors that leave through it.

use std::cell::{Cell, Ref, RefCell};
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;

use ferrule_hw::cmd;
use ferrule_transport::Mac;
use rustix::io::Errno;

use super::adapter::Adapter;

/// An IP address of a port, which is also one of its GIDs.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) ip: IpAddr,
    /// The name and the index of the host's interface that the GID is said to belong to.
    pub(crate) interface: (String, u32),
}

pub(crate) fn to_gid(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

pub(crate) fn from_gid(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

/// Returns an address vector for the GID `gid`, whose other fields are zero. Without a flow label,
/// the UDP source port follows from the two numbers of `flow`, as it does in the kernel.
pub(crate) fn address_vector(
    gid_index: u8,
    (gid, mac): ([u8; 16], Mac),
    flow_label: u32,
    flow: [u32; 2],
) -> cmd::AddressVector {
    const LABEL_MASK: u32 = 0xf_ffff;
    let flow_label = flow_label & LABEL_MASK;
    let product = u64::from(flow[0]) * u64::from(flow[1]);
    let folded = product ^ (product >> 20);
    let label = match flow_label {
        0 => (folded ^ (folded >> 40)) & u64::from(LABEL_MASK),
        label => label.into(),
    };
    cmd::AddressVector {
        flow_label,
        network: cmd::Network::of(&gid),
        source_port: 0xc000 | u16::try_from((label ^ (label >> 14)) & 0x3fff).unwrap_or(0),
        gid_index: gid_index.into(),
        mac: mac.0,
        gid,
        ..cmd::AddressVector::default()
    }
}

/// The one port of an adapter.
pub(crate) struct Port {
    adapter: Rc<Adapter>,
    pub(crate) mac: Mac,
    /// The active MTU, as an `enum ib_mtu`.
    pub(crate) mtu: u8,
    addresses: RefCell<Vec<Address>>,
    is_up: Cell<bool>,
    times_down: Cell<u32>,
}

impl Port {
    /// Creates a port that is down, with the given Ethernet MTU.
    pub(crate) fn new(adapter: &Rc<Adapter>, mac: Mac, mtu: u32) -> Result<Self, Errno> {
        /// The longest headers and trailer of a RoCEv2 packet, as the kernel counts them.
        const OVERHEAD: u32 = 96;
        adapter.execute(cmd::ConfigureMtu { mtu })?;
        Ok(Self {
            adapter: Rc::clone(adapter),
            mac,
            mtu: ((1..=5).rfind(|code| (128 << code) + OVERHEAD <= mtu)).ok_or(Errno::INVAL)?,
            addresses: RefCell::default(),
            is_up: Cell::new(false),
            times_down: Cell::new(0),
        })
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_up.get()
    }

    /// Returns how often the port has gone down.
    pub(crate) fn times_down(&self) -> u32 {
        self.times_down.get()
    }

    /// Returns the entries of the GID table that are in use, which are the first ones.
    pub(crate) fn addresses(&self) -> Ref<'_, Vec<Address>> {
        self.addresses.borrow()
    }

    pub(crate) fn gid_index(&self, ip: IpAddr) -> Option<u8> {
        (self.addresses().iter().position(|it| it.ip == ip))?
            .try_into()
            .ok()
    }

    /// Adds a GID unless the table has it, and returns its index. Returns `None` if the table is full.
    pub(crate) fn add(&self, address: Address) -> Option<u8> {
        self.gid_index(address.ip).or_else(|| {
            let index = u16::try_from(self.addresses().len()).ok();
            let index = index.filter(|it| *it < self.adapter.capabilities.gid_table_len())?;
            if self.is_up() {
                self.write_gid(index, address.ip);
            }
            self.addresses.borrow_mut().push(address);
            index.try_into().ok()
        })
    }

    /// Changes the state. The adapter has its GIDs only while the port is up, so that no connection
    /// runs through a port that is down.
    pub(crate) fn set_up(&self, is_up: bool) {
        self.is_up.set(is_up);
        (self.times_down).set(self.times_down.get().saturating_add((!is_up).into()));
        ((0..).zip(&*self.addresses())).for_each(|(index, it)| self.write_gid(index, it.ip));
    }

    fn write_gid(&self, index: u16, ip: IpAddr) {
        let gid = to_gid(ip);
        // This fails only if the adapter has stopped.
        let _ = self.adapter.execute(cmd::SetGid {
            index,
            network: cmd::Network::of(&gid),
            delete: !self.is_up(),
            gid,
        });
    }
}
