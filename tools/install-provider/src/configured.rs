// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Installs the provider for a libibverbs that has its own provider and configuration directories.
//!
//! The first provider that is loaded claims a device, and providers are loaded in `readdir` order.
//! The installer therefore comments out the line that loads rdma-core's `erdma` provider. dpkg and
//! rpm keep a modified configuration file when they upgrade its package.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{LIBIBVERBS, abis, elf::Library, files, target::Target};

/// The driver name of the installed copy, which must not collide with the files of `make install`.
const DRIVER: &str = "ferrule-local";

/// The prefix that comments out a configuration line.
const DISABLED: &[u8] = b"# Replaced by ferrule-install-provider: ";

/// The directories that a libibverbs searches.
pub(crate) struct SearchDirs {
    configuration: PathBuf,
    providers: PathBuf,
}

fn loads_erdma(line: &[u8]) -> bool {
    let words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    words.take(2).eq([&b"driver"[..], b"erdma"])
}

impl SearchDirs {
    /// Reads the paths that were compiled into `libibverbs`. Returns `None` for a bundled copy,
    /// which has been renamed and has no directories of its own.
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
            "it looks for providers outside this directory; name the root or the environment that it is part of",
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

    /// Applies `change` to each line of each configuration file, and rewrites the files that
    /// differ.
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

    /// Installs `provider` under its name for every private ABI, so that it survives an upgrade of
    /// libibverbs.
    pub(crate) fn install(&self, abi: &str, provider: &Library) -> Result<()> {
        let stock = self.providers.join(format!("liberdma-rdmav{abi}.so"));
        if fs::read_link(stock).is_ok_and(|to| to.ends_with("libferrule.so.1")) {
            println!("  the package ferrule-provider already supplies the provider");
            // A copy that was installed before the package would be loaded in its place.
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
