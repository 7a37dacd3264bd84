// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Installing for a libibverbs that has its own folders of providers and of their configuration.
//!
//! The first provider that is loaded takes a device, and the order of loading is that of
//! `readdir`. So the line that loads rdma-core's `erdma` provider becomes a comment. dpkg and rpm
//! keep a changed configuration file when they upgrade its package.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{LIBIBVERBS, abis, elf::Library, files, target::Target};

/// The name of the installed copy. It differs from that of the files of `make install`.
const DRIVER: &str = "ferrule-local";

/// What goes before a line that has been made a comment.
const DISABLED: &[u8] = b"# Replaced by ferrule-install-provider: ";

/// The folders in which a libibverbs looks.
pub(crate) struct Folders {
    configuration: PathBuf,
    providers: PathBuf,
}

fn loads_erdma(line: &[u8]) -> bool {
    let words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    words.take(2).eq([&b"driver"[..], b"erdma"])
}

impl Folders {
    /// Reads the paths that were compiled into `libibverbs`. A copy that has been renamed for a
    /// wheel has none of its own.
    pub(crate) fn of(libibverbs: &Library, target: &Target) -> Result<Option<Self>> {
        if libibverbs.soname != LIBIBVERBS {
            return Ok(None);
        }
        let paths = || {
            libibverbs
                .strings()
                .map(Path::new)
                .filter(|path| path.is_absolute())
        };
        let is_pattern = |name: &OsStr| name.as_bytes().starts_with(b"lib%s-rdmav");
        let configuration = paths().find(|path| path.ends_with("libibverbs.d"));
        let providers = paths().find(|path| path.file_name().is_some_and(is_pattern));
        let locate = || {
            Some(Self {
                configuration: target.locate(configuration?)?,
                providers: target.locate(providers?.parent()?)?,
            })
        };
        locate().map(Some).context(
            "it looks for providers outside this folder; name the root or the environment that it is part of",
        )
    }

    fn copy_name() -> String {
        format!("lib{DRIVER}.so")
    }

    fn links(&self) -> impl Iterator<Item = PathBuf> {
        abis().map(|abi| self.providers.join(format!("lib{DRIVER}-rdmav{abi}.so")))
    }

    fn driver_file(&self) -> PathBuf {
        self.configuration.join(format!("{DRIVER}.driver"))
    }

    /// Rewrites each file of the configuration in which `change` changes a line.
    fn edit_lines(&self, change: impl Fn(&[u8]) -> Vec<u8>) -> Result<()> {
        if !self.configuration.exists() {
            return Ok(());
        }
        for entry in fs::read_dir(&self.configuration)? {
            let path = entry?.path();
            if path.is_file() {
                let old = fs::read(&path).with_context(|| path.display().to_string())?;
                let new =
                    Vec::from_iter(old.split_inclusive(|byte| *byte == b'\n').flat_map(&change));
                if new != old {
                    files::write(&path, &new)?;
                }
            }
        }
        Ok(())
    }

    /// Installs `provider` under the name of every private ABI, so that it outlasts an upgrade.
    pub(crate) fn install(&self, abi: &str, provider: &Library) -> Result<()> {
        let stock = self.providers.join(format!("liberdma-rdmav{abi}.so"));
        if fs::read_link(stock).is_ok_and(|to| to.ends_with("libferrule.so.1")) {
            println!("  the package ferrule-provider serves it");
            // An earlier copy would be loaded instead.
            return self.remove();
        }
        files::write(&self.providers.join(Self::copy_name()), &provider.bytes)?;
        self.links()
            .try_for_each(|link| files::link(&link, &Self::copy_name()))?;
        files::write(&self.driver_file(), format!("driver {DRIVER}\n").as_bytes())?;
        self.edit_lines(|line| match loads_erdma(line) {
            true => [DISABLED, line].concat(),
            false => line.into(),
        })
    }

    pub(crate) fn remove(&self) -> Result<()> {
        self.edit_lines(|line| line.strip_prefix(DISABLED).unwrap_or(line).into())?;
        files::remove(&self.driver_file())?;
        self.links().try_for_each(|link| files::remove(&link))?;
        files::remove(&self.providers.join(Self::copy_name()))
    }
}
