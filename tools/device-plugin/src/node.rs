// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the node's adapters from sysfs.
//!
//! In exclusive mode, an RDMA device that is in a pod is missing from the node's
//! `/sys/class/infiniband`. Its PCI function and its uverbs device are visible in every network
//! namespace, so adapters are found through those.

use std::{
    fs,
    path::{Path, PathBuf},
};

const DRIVER: &str = "bus/pci/drivers/ferrule";

/// The setting of `rdma system set netns`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum NetnsMode {
    #[default]
    Shared,
    Exclusive,
}

/// A character device in `/dev/infiniband`.
#[derive(Clone, Debug, PartialEq)]
pub struct CharDevice {
    pub name: String,
    pub major: u32,
    pub minor: u32,
}

/// A PCI function that is bound to Ferrule's driver.
#[derive(Clone, Debug, PartialEq)]
pub struct Adapter {
    pub pci_address: String,
    pub uverbs: CharDevice,
    /// True if a port is active, or if the RDMA device is in a pod, where its ports are not visible.
    pub is_healthy: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub mode: NetnsMode,
    pub adapters: Vec<Adapter>,
    /// This is `None` until the module `rdma_ucm` is loaded.
    pub rdma_cm: Option<CharDevice>,
}

/// Returns a directory's entries in order. A directory may vanish at any time, and then has none.
fn entries(dir: &Path) -> Vec<PathBuf> {
    let found = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(found.map(|entry| entry.path()));
    paths.sort();
    paths
}

fn attribute(dir: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(dir.join(name)).ok()?.trim().into())
}

fn char_device(dir: &Path) -> Option<CharDevice> {
    let number = attribute(dir, "dev")?;
    let (major, minor) = number.split_once(':')?;
    Some(CharDevice {
        name: dir.file_name()?.to_str()?.into(),
        major: major.parse().ok()?,
        minor: minor.parse().ok()?,
    })
}

/// Returns an adapter's uverbs device, which the kernel removes and adds again whenever the RDMA
/// device changes its network namespace.
pub fn uverbs(sysfs: &Path, pci_address: &str) -> Option<CharDevice> {
    let dir = sysfs.join(DRIVER).join(pci_address);
    char_device(entries(&dir.join("infiniband_verbs")).first()?)
}

fn is_healthy(function: &Path, mode: NetnsMode) -> bool {
    let is_active =
        |port: &PathBuf| attribute(port, "state").is_some_and(|it| it.ends_with(" ACTIVE"));
    match entries(&function.join("infiniband")).first() {
        Some(device) => entries(&device.join("ports")).iter().any(is_active),
        None => mode == NetnsMode::Exclusive,
    }
}

impl Node {
    /// Reads the node's state. An adapter that is between two namespaces keeps the uverbs device
    /// that it had in `previous`.
    pub fn read(sysfs: &Path, previous: &Self) -> Self {
        let mode = match attribute(sysfs, "module/ib_core/parameters/netns_mode").as_deref() {
            Some("N") => NetnsMode::Exclusive,
            _ => NetnsMode::Shared,
        };
        // The class exists for as long as the module `ib_uverbs` is loaded.
        let may_move =
            mode == NetnsMode::Exclusive && sysfs.join("class/infiniband_verbs").exists();
        let adapter = |function: &PathBuf| {
            let pci_address = function.file_name()?.to_str()?;
            let known = previous.adapter(pci_address).filter(|_| may_move);
            Some(Adapter {
                pci_address: pci_address.into(),
                uverbs: uverbs(sysfs, pci_address).or(known.map(|it| it.uverbs.clone()))?,
                is_healthy: is_healthy(function, mode),
            })
        };
        Self {
            mode,
            adapters: Vec::from_iter(entries(&sysfs.join(DRIVER)).iter().filter_map(adapter)),
            rdma_cm: char_device(&sysfs.join("class/misc/rdma_cm")),
        }
    }

    pub fn adapter(&self, pci_address: &str) -> Option<&Adapter> {
        (self.adapters.iter()).find(|adapter| adapter.pci_address == pci_address)
    }
}
