// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options that configure the link between the guests.

use std::path::PathBuf;

use clap::Args;
use ferrule_control::Faults;
use serde::{Deserialize, Serialize};

use super::choices::{Link, Uplink};

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Link options (all but --link imply --link wire)")]
pub(crate) struct LinkOptions {
    /// How RDMA traffic passes between guests [default: local]
    #[arg(long, value_enum)]
    link: Option<Link>,
    #[command(flatten)]
    pub(crate) faults: Faults,
    /// Write every frame to a pcap file
    #[arg(long, value_name = "FILE")]
    pub(crate) pcap: Option<PathBuf>,
    /// Give each guest its own adapter, and connect the adapters with this kind of uplink
    #[arg(long, value_enum)]
    pub(crate) uplink: Option<Uplink>,
}

impl LinkOptions {
    pub(super) fn check(&self, guests: usize) -> Result<(), String> {
        match (self.link, self.option_needing_wire()) {
            (Some(Link::Local), Some(name)) => Err(format!(
                "--{name} needs the wire link, and so conflicts with --link local"
            )),
            _ if self.uplink.is_some() && guests < 2 => Err(
                "--uplink connects the adapters of several guests, but there is only one".into(),
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn kind(&self) -> Link {
        let implied = self.option_needing_wire().map(|_| Link::Wire);
        self.link.or(implied).unwrap_or(Link::Local)
    }

    /// Returns the name of the first given option that needs the wire link.
    fn option_needing_wire(&self) -> Option<String> {
        let settings = self.faults.settings();
        let fault = settings
            .first()
            .and_then(|setting| setting.split('=').next());
        fault
            .or(self.pcap.as_ref().map(|_| "pcap"))
            .or(self.uplink.map(|_| "uplink"))
            .map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::parse;

    #[test]
    fn faults_captures_and_uplinks_imply_the_wire() {
        assert_eq!(parse("--seed 1").unwrap().link.kind(), Link::Local);
        for options in [
            "--link wire",
            "--loss 0",
            "--reorder 0.5",
            "--duplicate 100",
            "--corrupt 5",
            "--mark 1",
            "--delay 5ms",
            "--rate 1gbit",
            "--pcap file",
            "--uplink tap --guests 2",
        ] {
            assert_eq!(parse(options).unwrap().link.kind(), Link::Wire, "{options}");
        }
    }
}
