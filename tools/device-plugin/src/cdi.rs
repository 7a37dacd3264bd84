// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Describes the node's adapters in a Container Device Interface (CDI) specification, from which
//! the container runtime edits a container's configuration.

use serde_json::{Value, json};

use crate::node::{Adapter, CharDevice, NetnsMode, Node};

/// The kind of the CDI devices, which is also the name of the Kubernetes resource.
pub const KIND: &str = "rdma/ferrule";

/// The name of the only CDI device in shared mode. The kubelet remembers a container's devices, so a
/// name for each adapter would keep the container from restarting once any of them had gone.
pub const ALL: &str = "all";

/// The provider's path in a container, to which libibverbs appends `-rdmav`, its private ABI number
/// and `.so`.
const PROVIDER: &str = "/usr/lib/ferrule/libferrule";

/// The paths on the node that a specification refers to.
pub struct Files {
    pub provider: String,
    /// A copy of this program.
    pub hook: String,
}

fn device_node(device: &CharDevice) -> Value {
    json!({
        "path": format!("/dev/infiniband/{}", device.name),
        "type": "c",
        "major": device.major,
        "minor": device.minor,
        "fileMode": 0o666,
        "permissions": "rw",
    })
}

fn exclusive_device(adapter: &Adapter, files: &Files) -> Value {
    let hook = json!({
        "hookName": "createRuntime",
        "path": files.hook,
        "args": [files.hook, "move-device", adapter.pci_address, adapter.uverbs.name],
    });
    let edits = json!({ "deviceNodes": [device_node(&adapter.uverbs)], "hooks": [hook] });
    json!({ "name": adapter.pci_address, "containerEdits": edits })
}

fn devices(node: &Node, files: &Files) -> Vec<Value> {
    let adapters = node.adapters.iter();
    match node.mode {
        NetnsMode::Exclusive => adapters.map(|it| exclusive_device(it, files)).collect(),
        NetnsMode::Shared => {
            let nodes = Vec::from_iter(adapters.map(|it| device_node(&it.uverbs)));
            vec![json!({ "name": ALL, "containerEdits": { "deviceNodes": nodes } })]
        }
    }
}

/// Returns the specification, or `None` if there is no adapter, since CDI requires a device.
pub fn specification(node: &Node, files: &Files) -> Option<Value> {
    // The image's version of libibverbs is unknown, so the provider gets its name for each.
    let abis = include_str!("../../provider/abis").split_whitespace();
    let mounts = abis.map(|abi| {
        json!({
            "hostPath": files.provider,
            "containerPath": format!("{PROVIDER}-rdmav{abi}.so"),
            "options": ["bind", "ro", "nosuid", "nodev"],
        })
    });

    (!node.adapters.is_empty()).then(|| {
        json!({
            // This is the first version in which a device's name may start with a digit.
            "cdiVersion": "0.5.0",
            "kind": KIND,
            "devices": devices(node, files),
            "containerEdits": {
                // libibverbs loads this provider before the image's own, so it claims the device.
                "env": [format!("RDMAV_DRIVERS={PROVIDER}")],
                "deviceNodes": Vec::from_iter(node.rdma_cm.iter().map(device_node)),
                "mounts": Vec::from_iter(mounts),
            },
        })
    })
}
