// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest's first file system: the lab as init, its setup, and the modules that reach the root.

use std::{
    fs::{self, File},
    io::{BufWriter, Cursor, Write},
};

use anyhow::{Context, Result};
use cpio::NewcBuilder;

use super::paths;
use crate::protocol::{self, EARLY_MODULES, SETUP_FILE, Setup};

const ROOT_MODULES: [&str; 5] = [
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
];

pub(super) fn write(setup: &Setup, to: &str) -> Result<()> {
    let arch = setup.plan.options.arch(setup.guest);
    let entry = |name: &str, mode, data| (NewcBuilder::new(name).mode(mode), Cursor::new(data));
    let mut encoded = Vec::new();
    protocol::send(&mut encoded, setup)?;
    let mut entries = vec![
        entry(
            "init",
            0o100_755,
            fs::read(format!("{}/{arch}/init", paths::STAGE))?,
        ),
        entry(SETUP_FILE, 0o100_644, encoded),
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

/// The files of `modules`, each after those that it needs, by the text of modules.dep(5). A module
/// that is not listed there is built in.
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
    fn modules_load_once_and_after_what_they_need() {
        let index = "k/c.ko:\nk/ab.ko: k/c.ko\nk/a.ko: k/b.ko k/c.ko\nk/b.ko: k/c.ko\n";
        let order = load_order(index, &["a", "builtin", "b"]);
        assert_eq!(order, ["k/c.ko", "k/b.ko", "k/a.ko"]);
    }
}
