// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The properties of a device's only port.
//!
//! The port's state and MTU follow its network device, until the RDMA device fails.

use crate::prelude::*;

/// The number of the only port.
pub(crate) const PORT: u32 = 1;

c_enum! {
    /// A path MTU: the maximum payload of a packet.
    ///
    /// Corresponds to the C `enum ib_mtu`.
    ///
    /// # Examples
    ///
    /// ```
    /// use rdma::port::Mtu;
    ///
    /// assert_eq!(Mtu::within(1500), Mtu::Bytes1024);
    /// assert_eq!(Mtu::within(9000), Mtu::Bytes4096);
    /// ```
    #[doc(alias = "ib_mtu")]
    #[derive(PartialOrd, Ord)]
    pub enum Mtu else EINVAL {
        /// 256 bytes.
        Bytes256 = ib_mtu_IB_MTU_256,
        /// 512 bytes.
        Bytes512 = ib_mtu_IB_MTU_512,
        /// 1024 bytes.
        Bytes1024 = ib_mtu_IB_MTU_1024,
        /// 2048 bytes.
        Bytes2048 = ib_mtu_IB_MTU_2048,
        /// 4096 bytes.
        Bytes4096 = ib_mtu_IB_MTU_4096,
    }
}

impl Mtu {
    /// Returns the largest path MTU that leaves room for the RoCE headers in an Ethernet MTU of
    /// `mtu`, and at least 256 bytes.
    ///
    /// Corresponds to the C `iboe_get_mtu`.
    pub fn within(mtu: u32) -> Self {
        // SAFETY: The function only does arithmetic.
        let code = unsafe { bindings::iboe_get_mtu(mtu.try_into().unwrap_or(c_int::MAX)) };
        Self::try_from(code).unwrap_or(Self::Bytes256)
    }
}

/// The fixed properties of a port.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// The permanent MAC address of the network device to pair with.
    pub mac: [u8; 6],
    /// The number of entries in the GID table. An iWARP device ignores it.
    pub gid_table_len: u16,
    /// The maximum size of a message, in bytes.
    pub max_msg_size: u32,
}

impl Port {
    /// Returns the node GUID in network byte order: the modified EUI-64 of the MAC address (RFC
    /// 4291, appendix A).
    pub(crate) fn guid(&self) -> u64 {
        let [a, b, c, d, e, f] = self.mac;
        u64::from_ne_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f])
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_port)]
mod tests {
    use super::*;

    #[test]
    fn the_guid_is_the_modified_eui_64() {
        let port = Port {
            mac: [0x02, 0xfe, 3, 4, 5, 6],
            gid_table_len: 1,
            max_msg_size: 1,
        };
        assert_eq!(port.guid().to_ne_bytes(), [0, 0xfe, 3, 0xff, 0xfe, 4, 5, 6]);
    }

    #[test]
    fn the_path_mtu_leaves_room_for_headers() {
        assert_eq!(Mtu::within(0), Mtu::Bytes256);
        assert_eq!(Mtu::within(1500), Mtu::Bytes1024);
        assert_eq!(Mtu::within(4096), Mtu::Bytes2048);
        assert_eq!(Mtu::within(u32::MAX), Mtu::Bytes4096);
    }
}
