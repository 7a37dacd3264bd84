// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests the program through its sockets and files. `workloads/kubernetes` tests it with a real
//! kubelet and kernel.

#[path = "../../src/api.rs"]
mod api;
mod fixture;

use std::{
    fs::{self, File},
    process::Command,
};

use fixture::{DRIVER, FIRST, Fixture, PROGRAM, SECOND};
use serde_json::json;

fn assert_refused(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(stderr.contains(cause), "{stderr}");
}

#[tokio::test]
async fn a_share_gives_each_adapter_once_with_rdma_cm_and_the_provider() {
    let mut node = Fixture::new();
    node.add_adapter(FIRST, 0);
    node.add_adapter(SECOND, 3);
    let mut plugin = node.start().await;
    assert_eq!(
        plugin.next_list().await,
        ["share-0 Healthy", "share-1 Healthy"]
    );
    for shares in [&["share-1"][..], &["share-0", "share-1"]] {
        assert_eq!(plugin.allocate(shares).await.unwrap(), ["rdma/ferrule=all"]);
    }

    let specification = node.specification();
    let (all, common) = (
        &specification["devices"][0],
        &specification["containerEdits"],
    );
    assert_eq!(all["name"], "all");
    let second = &all["containerEdits"]["deviceNodes"][1];
    assert_eq!(second["path"], "/dev/infiniband/uverbs3");
    assert_eq!(second["minor"], 195);
    assert!(all["containerEdits"]["hooks"].is_null());
    assert_eq!(common["deviceNodes"][0]["path"], "/dev/infiniband/rdma_cm");
    assert_eq!(
        common["mounts"][0]["hostPath"],
        json!(node.path("provider"))
    );

    // A container that has the share can still restart when an adapter has gone.
    node.remove(&format!("{DRIVER}/{FIRST}"));
    plugin.next_list().await;
    let all = &node.specification()["devices"][0];
    assert_eq!(
        (&all["name"], &all["containerEdits"]["deviceNodes"]),
        (&json!("all"), &json!([second]))
    );
}

#[tokio::test]
async fn in_exclusive_mode_a_unit_is_one_adapter_with_a_hook() {
    let mut node = Fixture::new();
    node.add_adapter(FIRST, 0);
    node.add_adapter(SECOND, 1);
    let mut plugin = node.start().await;
    plugin.next_list().await;
    node.set_netns_mode("N");
    assert_eq!(
        plugin.next_list().await,
        [FIRST, SECOND].map(|it| format!("{it} Healthy"))
    );
    assert_eq!(
        plugin.allocate(&[SECOND]).await.unwrap(),
        [format!("rdma/ferrule={SECOND}")]
    );
    let error = plugin.allocate(&["share-0"]).await.unwrap_err();
    assert_eq!(error.message(), "this node has no rdma/ferrule share-0");

    let hook = node.path("hooks/ferrule-device-plugin");
    assert_eq!(
        node.specification()["devices"][1]["containerEdits"]["hooks"][0]["args"],
        json!([hook, "move-device", SECOND, "uverbs1"])
    );
    assert!(
        Command::new(hook)
            .arg("--version")
            .status()
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn an_adapter_that_is_in_a_pod_or_on_its_way_stays_listed() {
    let mut node = Fixture::new();
    node.set_netns_mode("N");
    node.write("sys/class/infiniband_verbs/abi_version", "6\n");
    node.add_adapter(FIRST, 0);
    node.add_adapter(SECOND, 1);
    node.remove(&format!("{DRIVER}/{FIRST}/infiniband"));
    let mut plugin = node.start().await;
    assert_eq!(plugin.next_list().await[0], format!("{FIRST} Healthy"));

    node.remove(&format!("{DRIVER}/{FIRST}/infiniband_verbs"));
    // The plugin reads the other adapter's change only after the removal or in the same scan, so a
    // second change proves that it has seen the removal.
    for (state, health) in [("1: DOWN\n", "Unhealthy"), ("4: ACTIVE\n", "Healthy")] {
        node.set_port(SECOND, state);
        assert_eq!(
            plugin.next_list().await,
            [format!("{FIRST} Healthy"), format!("{SECOND} {health}")]
        );
    }
    // Without the module `ib_uverbs`, it is not on its way anywhere.
    node.remove("sys/class/infiniband_verbs");
    assert_eq!(plugin.next_list().await, [format!("{SECOND} Healthy")]);
}

#[tokio::test]
async fn the_list_and_the_specification_follow_the_adapter() {
    let mut node = Fixture::new();
    let mut plugin = node.start().await;
    assert!(plugin.next_list().await.is_empty());
    node.add_adapter(FIRST, 0);
    assert_eq!(plugin.next_list().await.len(), 2);
    node.set_port(FIRST, "1: DOWN\n");
    assert_eq!(
        plugin.next_list().await,
        ["share-0 Unhealthy", "share-1 Unhealthy"]
    );
    assert_eq!(node.specification()["devices"][0]["name"], "all");
    node.remove(&format!("{DRIVER}/{FIRST}"));
    assert!(plugin.next_list().await.is_empty());
    assert!(!node.path("cdi/ferrule.json").exists());
}

#[tokio::test]
async fn the_plugin_registers_again_when_the_kubelet_restarts() {
    let mut node = Fixture::new();
    node.add_adapter(FIRST, 0);
    node.start().await;
    assert_eq!(node.restart_kubelet().await.next_list().await.len(), 2);
}

#[test]
fn a_missing_provider_or_kubelet_directory_is_an_error() {
    let node = Fixture::new();
    node.remove("kubelet");
    assert_refused(&mut node.command(), "cannot listen on kubelet/ferrule.sock");
    fs::remove_file(node.path("provider")).unwrap();
    assert_refused(&mut node.command(), "the provider provider is not a file");
}

#[test]
fn the_hook_refuses_a_malformed_state() {
    let node = Fixture::new();
    for (state, cause) in [
        ("", "not the state of an OCI container"),
        ("[1]", "has no pid"),
        (r#"{"pid": -1}"#, "has no pid"),
        (r#"{"pid": 0}"#, "cannot open /proc/0/ns/net"),
    ] {
        node.write("state", state);
        let mut hook = Command::new(PROGRAM);
        hook.args(["move-device", FIRST, "uverbs0"]);
        assert_refused(hook.stdin(File::open(node.path("state")).unwrap()), cause);
    }
}
