// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Conversions between [`SocketAddr`] and the C socket addresses.

use crate::bindings::{
    self,
    sockaddr_in,
    sockaddr_in6, //
};
use core::{
    net::{
        SocketAddr,
        SocketAddrV6, //
    },
    ptr, //
};
use kernel::prelude::*;

/// Room for any socket address. Corresponds to the C `struct sockaddr_storage`.
pub type Storage = bindings::__kernel_sockaddr_storage;

/// Converts a C socket address. An IPv4-mapped IPv6 address becomes an IPv4 address.
pub fn from_raw(raw: &Storage) -> Result<SocketAddr> {
    let raw = ptr::from_ref(raw);
    // SAFETY: The storage is initialised, and has the size and alignment for any address. Both
    // structures consist of integers, so any contents are valid.
    let (v4, v6) = unsafe { (&*raw.cast::<sockaddr_in>(), &*raw.cast::<sockaddr_in6>()) };
    let port = u16::from_be(v4.sin_port);
    match v4.sin_family.into() {
        bindings::AF_INET => Ok((v4.sin_addr.s_addr.to_ne_bytes(), port).into()),
        bindings::AF_INET6 => {
            // SAFETY: Every member of the union is 16 plain bytes.
            let ip = core::net::Ipv6Addr::from(unsafe { v6.sin6_addr.in6_u.u6_addr8 });
            Ok(match ip.to_ipv4_mapped() {
                Some(ip) => (ip, port).into(),
                None => SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into(),
            })
        }
        _ => Err(EAFNOSUPPORT),
    }
}

/// Returns the address family of `address`: `AF_INET` or `AF_INET6`.
pub(super) fn family(address: SocketAddr) -> u16 {
    match address {
        SocketAddr::V4(_) => bindings::AF_INET as u16,
        SocketAddr::V6(_) => bindings::AF_INET6 as u16,
    }
}

/// Converts `address` to a C socket address.
pub fn to_raw(address: SocketAddr) -> Storage {
    let mut storage = Storage::default();
    let raw = ptr::from_mut(&mut storage);
    let (family, port) = (family(address), address.port().to_be());
    match address {
        SocketAddr::V4(address) => {
            // SAFETY: The storage is zeroed, and has the size and alignment for any address.
            let out = unsafe { &mut *raw.cast::<sockaddr_in>() };
            (out.sin_family, out.sin_port) = (family, port);
            out.sin_addr.s_addr = u32::from_ne_bytes(address.ip().octets());
        }
        SocketAddr::V6(address) => {
            // SAFETY: The storage is zeroed, and has the size and alignment for any address.
            let out = unsafe { &mut *raw.cast::<sockaddr_in6>() };
            (out.sin6_family, out.sin6_port) = (family, port);
            out.sin6_addr.in6_u.u6_addr8 = address.ip().octets();
            out.sin6_scope_id = address.scope_id();
        }
    }
    storage
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(kernel_ext_tcp_address)]
mod tests {
    use super::*;
    use core::net::{
        Ipv4Addr,
        Ipv6Addr, //
    };

    #[test]
    fn addresses_read_back_and_a_mapped_one_is_ipv4() {
        let ip = Ipv4Addr::new(192, 0, 2, 1);
        let v4 = SocketAddr::from((ip, 0x1234));
        let v6 = SocketAddrV6::new(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1), 0x1234, 0, 7).into();
        assert_eq!(from_raw(&to_raw(v4)), Ok(v4));
        assert_eq!(from_raw(&to_raw(v6)), Ok(v6));
        assert_eq!(
            from_raw(&to_raw((ip.to_ipv6_mapped(), 0x1234).into())),
            Ok(v4)
        );
        assert_eq!(from_raw(&Storage::default()), Err(EAFNOSUPPORT));
    }
}
