// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The description of a VXLAN uplink.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::port::{fields, only};
use crate::units::serde_as_text;

/// The UDP port of VXLAN (RFC 7348, section 5).
const DEFAULT_PORT: u16 = 4789;
const DEFAULT_VNI: u32 = 1;
const VNI_LIMIT: u32 = 1 << 24;

serde_as_text!(Vxlan);

/// A VXLAN tunnel endpoint, which is spelled `ADDRESS[:PORT],peer=ADDRESS[:PORT],...[,vni=N]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vxlan {
    /// The only address at which the endpoint listens.
    pub local: SocketAddr,
    /// The other endpoints. Datagrams from any other host are dropped.
    pub peers: Vec<SocketAddr>,
    /// The VXLAN network identifier.
    pub vni: u32,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let with_default_port = |ip: IpAddr| SocketAddr::new(ip, DEFAULT_PORT);
    (text.parse().or(text.parse().map(with_default_port)).ok())
        .filter(|address| address.port() != 0)
        .ok_or_else(|| format!("'{text}' is not an IP address such as 10.0.0.1 or 10.0.0.1:4789"))
}

impl FromStr for Vxlan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (local, rest) = text.split_once(',').unwrap_or((text, "peer"));
        let (local, fields) = (address(local)?, fields(rest, &["peer", "vni"])?);
        let mut peers = Vec::new();
        for (_, text) in fields.iter().filter(|field| field.0 == "peer") {
            let peer = address(text)?;
            if peer.is_ipv4() != local.is_ipv4() {
                return Err(format!("{peer} and {local} have different IP versions"));
            }
            if peer == local || peers.contains(&peer) {
                return Err(format!("{peer} is named twice"));
            }
            peers.push(peer);
        }
        if peers.is_empty() {
            return Err("peer= is missing".into());
        }
        let vni = only(&fields, "vni")?.map_or(Some(DEFAULT_VNI), |text| text.parse().ok());
        let vni = vni.filter(|vni| *vni < VNI_LIMIT);
        let vni = vni.ok_or_else(|| format!("vni= needs a number below {VNI_LIMIT}"))?;
        Ok(Self { local, peers, vni })
    }
}

impl Display for Vxlan {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{},vni={}", self.local, self.vni)?;
        (self.peers.iter()).try_for_each(|peer| write!(out, ",peer={peer}"))
    }
}
