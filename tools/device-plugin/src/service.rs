// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `DevicePlugin` service, through which the kubelet lists and allocates the resource.
//!
//! In shared mode the resource's units are shares, each of which gives a container every adapter.
//! In exclusive mode each unit is an adapter.

use std::{collections::BTreeSet, pin::Pin};

use tokio::sync::watch;
use tokio_stream::{Stream, StreamExt, wrappers::WatchStream};
use tonic::{Request, Response, Status};

use crate::{
    api::{self, device_plugin_server::DevicePlugin},
    cdi,
    node::{Adapter, NetnsMode, Node},
};

#[derive(Clone)]
pub struct Service {
    pub node: watch::Receiver<Node>,
    pub shares: u16,
}

/// One unit of the resource.
struct Unit<'a> {
    id: String,
    /// The name of its CDI device.
    device: &'a str,
    adapters: &'a [Adapter],
}

fn units(node: &Node, shares: u16) -> Vec<Unit<'_>> {
    match node.mode {
        _ if node.adapters.is_empty() => Vec::new(),
        NetnsMode::Shared => Vec::from_iter((0..shares).map(|index| Unit {
            id: format!("share-{index}"),
            device: cdi::ALL,
            adapters: &node.adapters,
        })),
        NetnsMode::Exclusive => Vec::from_iter(node.adapters.iter().map(|adapter| Unit {
            id: adapter.pci_address.clone(),
            device: &adapter.pci_address,
            adapters: std::slice::from_ref(adapter),
        })),
    }
}

fn list(units: Vec<Unit<'_>>) -> api::ListAndWatchResponse {
    let devices = units.into_iter().map(|unit| api::Device {
        id: unit.id,
        health: match unit.adapters.iter().any(|adapter| adapter.is_healthy) {
            true => "Healthy".into(),
            false => "Unhealthy".into(),
        },
    });
    api::ListAndWatchResponse {
        devices: devices.collect(),
    }
}

fn allocate(units: &[Unit<'_>], ids: &[String]) -> Result<api::ContainerAllocateResponse, Status> {
    let mut names = BTreeSet::new();
    for id in ids {
        let unit = (units.iter().find(|unit| unit.id == *id))
            .ok_or_else(|| Status::not_found(format!("this node has no {} {id}", cdi::KIND)))?;
        names.insert(format!("{}={}", cdi::KIND, unit.device));
    }
    Ok(api::ContainerAllocateResponse {
        cdi_devices: Vec::from_iter(names.into_iter().map(|name| api::CdiDevice { name })),
    })
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream =
        Pin<Box<dyn Stream<Item = Result<api::ListAndWatchResponse, Status>> + Send>>;

    async fn get_options(&self, _: Request<api::Empty>) -> Result<Response<api::Empty>, Status> {
        Ok(Response::new(api::Empty {}))
    }

    async fn list_and_watch(
        &self,
        _: Request<api::Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let (nodes, shares) = (WatchStream::new(self.node.clone()), self.shares);
        let lists = nodes.map(move |node| Ok(list(units(&node, shares))));
        Ok(Response::new(Box::pin(lists)))
    }

    async fn allocate(
        &self,
        request: Request<api::AllocateRequest>,
    ) -> Result<Response<api::AllocateResponse>, Status> {
        let node = self.node.borrow();
        let units = units(&node, self.shares);
        let containers = (request.get_ref().containers.iter())
            .map(|container| allocate(&units, &container.ids))
            .collect::<Result<_, _>>()?;
        Ok(Response::new(api::AllocateResponse { containers }))
    }
}
