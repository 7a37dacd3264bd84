// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Groups the descriptions of ports into guests and their adapters.

use std::collections::HashSet;
use std::path::PathBuf;

use ferrule_control::{PortSpec, Target};
use ferrule_engine::Nic;
use ferrule_transport::Mac;
use serde::{Deserialize, Serialize};

/// A network adapter of a guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Adapter {
    /// The vfio-user socket, unless the adapter is plain Ethernet.
    pub(crate) pci: Option<PathBuf>,
    /// The MAC address and the socket of each port.
    pub(crate) ports: Vec<([u8; 6], PathBuf)>,
}

impl Adapter {
    pub(crate) fn nic(&self) -> Nic {
        let macs = Vec::from_iter(self.ports.iter().map(|(mac, _)| Mac(*mac)));
        match (&self.pci, macs.as_slice()) {
            (None, [mac]) => Nic::Ethernet(*mac),
            _ => Nic::Rdma(macs),
        }
    }
}

/// A guest, whose ports are numbered from 1 across its adapters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Guest {
    pub(crate) name: String,
    pub(crate) adapters: Vec<Adapter>,
    pub(crate) monitor: Option<PathBuf>,
    pub(crate) control: Option<PathBuf>,
}

impl Guest {
    /// Returns the MAC address and the socket of each port.
    pub(crate) fn ports(&self) -> impl Iterator<Item = &([u8; 6], PathBuf)> {
        self.adapters.iter().flat_map(|adapter| &adapter.ports)
    }

    pub(crate) fn pci_sockets(&self) -> impl Iterator<Item = &PathBuf> {
        self.adapters.iter().filter_map(|it| it.pci.as_ref())
    }

    /// Returns the sockets that the adapter's own threads serve: one for each port, and then one for
    /// each RDMA device.
    pub(crate) fn data_sockets(&self) -> impl Iterator<Item = &PathBuf> {
        self.ports().map(|(_, net)| net).chain(self.pci_sockets())
    }

    fn add(&mut self, port: &PortSpec) -> Result<(), String> {
        let mac: Mac = port.mac.parse()?;
        if !mac.is_unicast() {
            return Err(format!("{mac} is not a unicast address"));
        }
        let (pci, own) = (port.pci.clone(), (mac.0, port.net.clone()));
        match (self.adapters.iter_mut()).find(|it| pci.is_some() && it.pci == pci) {
            Some(adapter) => adapter.ports.push(own),
            None => self.adapters.push(Adapter {
                pci,
                ports: vec![own],
            }),
        }
        for (field, known, given) in [
            ("monitor", &mut self.monitor, &port.monitor),
            ("control", &mut self.control, &port.control),
        ] {
            match (&known, given) {
                (Some(old), Some(new)) if old != new => {
                    return Err(format!("{} has two values for {field}=", self.name));
                }
                (None, _) => known.clone_from(given),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Returns the guests that `ports` describe, in the order of their first ports.
///
/// A port without a guest's name gets a guest of its own, which is called `guest` and the first
/// number that neither `ports` nor `is_taken` claims. No socket may be among `other_sockets`.
pub(crate) fn group<'p>(
    ports: &[PortSpec],
    is_taken: impl Fn(&str) -> bool,
    other_sockets: impl Iterator<Item = &'p PathBuf>,
) -> Result<Vec<Guest>, String> {
    let is_named = |name: &String| ports.iter().any(|port| port.guest.as_ref() == Some(name));
    let names = (1..).map(|number: usize| format!("guest{number}"));
    let mut names = names.filter(|name| !is_taken(name) && !is_named(name));
    let mut guests: Vec<Guest> = Vec::new();
    for port in ports {
        let name = port
            .guest
            .clone()
            .or_else(|| names.next())
            .unwrap_or_default();
        if !name.parse::<Target>().is_ok_and(|it| it.port.is_none()) || name.starts_with("uplink") {
            return Err(format!(
                "'{name}' cannot be the name of a guest; use one such as web1"
            ));
        }
        let index = guests.iter().position(|guest| guest.name == name);
        let index = index.unwrap_or_else(|| {
            let (adapters, monitor, control) = (Vec::new(), None, None);
            guests.push(Guest {
                name,
                adapters,
                monitor,
                control,
            });
            guests.len() - 1
        });
        guests[index].add(port)?;
    }

    let (mut macs, mut paths) = (HashSet::new(), HashSet::new());
    if let Some((mac, _)) = (guests.iter().flat_map(Guest::ports)).find(|it| !macs.insert(it.0)) {
        return Err(format!("two ports have the address {}", Mac(*mac)));
    }
    let own =
        (guests.iter()).flat_map(|it| it.data_sockets().chain(&it.monitor).chain(&it.control));
    let twice =
        (own.cloned().chain(other_sockets.cloned())).find(|path| !paths.insert(path.clone()));
    match twice {
        Some(path) => Err(format!("the socket {} is named twice", path.display())),
        None => Ok(guests),
    }
}
