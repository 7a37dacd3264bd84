// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creates a guest's initramfs: the lab as init, the guest's configuration, and the modules that
//! are needed to mount the root file system.

use std::{
    fs::{self, File},
    io::{BufWriter, Cursor, Write},
};

use anyhow::{Context, Result};
use cpio::NewcBuilder;

use super::paths;
use crate::protocol::{self, CONFIG_FILE, EARLY_MODULES, GuestConfig};

const ROOT_MODULES: [&str; 6] = [
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
    "virtiofs",
];

pub(super) fn write(config: &GuestConfig, to: &str) -> Result<()> {
    let arch = config.plan.options.arch(config.guest);
    let entry = |name: &str, mode, data| (NewcBuilder::new(name).mode(mode), Cursor::new(data));
    let mut encoded = Vec::new();
    protocol::send(&mut encoded, config)?;
    let mut entries = vec![
        entry(
            "init",
            0o100_755,
            fs::read(format!("{}/{arch}/init", paths::STAGING))?,
        ),
        entry(CONFIG_FILE, 0o100_644, encoded),
        entry(EARLY_MODULES, 0o040_755, Vec::new()),
    ];

    let mut releases = fs::read_dir(format!("{}/usr/lib/modules", paths::guest_root(arch)))?;
    let tree = releases
        .next()
        .context("the guests have no modules")??
        .path();
    let index = fs::read_to_string(tree.join("modules.dep"))?;
    for (number, path) in load_order(&index, &ROOT_MODULES).iter().enumerate() {
        let name = format!("{EARLY_MODULES}/{number:02}");
        entries.push(entry(&name, 0o100_644, fs::read(tree.join(path))?));
    }

    let archive = BufWriter::new(File::create(to)?);
    Ok(cpio::write_cpio(entries.into_iter(), archive)?.flush()?)
}

/// Returns the paths of `modules` and their dependencies in load order, given the contents of
/// modules.dep(5). A module that is not listed there is built in.
fn load_order<'a>(index: &'a str, modules: &[&str]) -> Vec<&'a str> {
    let mut order = Vec::new();
    for module in modules {
        let file = format!("/{module}.ko:");
        let line = index
            .lines()
            .find(|line| line.contains(&file))
            .unwrap_or_default();
        for path in line.rsplit([':', ' ']) {
            if !path.is_empty() && !order.contains(&path) {
                order.push(path);
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_load_once_and_after_their_dependencies() {
        let index = "k/c.ko:\nk/ab.ko: k/c.ko\nk/a.ko: k/b.ko k/c.ko\nk/b.ko: k/c.ko\n";
        let order = load_order(index, &["a", "builtin", "b"]);
        assert_eq!(order, ["k/c.ko", "k/b.ko", "k/a.ko"]);
    }
}
