// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the dynamic linking information of a shared library.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use object::{
    Architecture, Endianness, FileKind, Object,
    elf::{DT_NEEDED, DT_SONAME},
    read::elf::{Dyn, ElfFile64, FileHeader},
};

/// A 64-bit shared library.
pub(crate) struct Library {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
    pub(crate) machine: Architecture,
    pub(crate) soname: String,
    /// The `DT_NEEDED` entries.
    pub(crate) needed: Vec<String>,
    /// The symbol versions that the library needs from its dependencies.
    pub(crate) needed_versions: Vec<String>,
    exports: Vec<String>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

impl Library {
    /// Reads a library. Returns `None` if the file is not a 64-bit ELF file.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = fs::read(path)?;
        let data = &bytes[..];
        if FileKind::parse(data) != Ok(FileKind::Elf64) {
            return Ok(None);
        }
        let file = ElfFile64::<Endianness>::parse(data)?;
        let endian = file.endian();
        let sections = file.raw_header().sections(endian, data)?;

        let (entries, link) =
            (sections.dynamic(endian, data)?).context("it is not a shared library")?;
        let strings = sections.strings(endian, data, link)?;
        let names = |tag| -> Result<Vec<String>> {
            (entries
                .iter()
                .filter(|entry| entry.tag32(endian) == Some(tag)))
            .map(|entry| Ok(text(entry.string(endian, strings)?)))
            .collect()
        };
        let mut needed_versions = Vec::new();
        if let Some((mut libraries, _)) = sections.gnu_verneed(endian, data)? {
            while let Some((_, mut versions)) = libraries.next()? {
                while let Some(version) = versions.next()? {
                    needed_versions.push(text(version.name(endian, strings)?));
                }
            }
        }
        Ok(Some(Self {
            path: path.into(),
            machine: file.architecture(),
            soname: names(DT_SONAME)?.pop().unwrap_or_default(),
            needed: names(DT_NEEDED)?,
            needed_versions,
            exports: file.exports()?.iter().map(|it| text(it.name())).collect(),
            bytes,
        }))
    }

    pub(crate) fn exports(&self, symbol: &str) -> bool {
        self.exports.iter().any(|own| own == symbol)
    }

    /// Returns the private ABI number of this libibverbs, or `None` if it is older than rdma-core
    /// 36.
    pub(crate) fn private_abi(&self) -> Option<&str> {
        (self.exports.iter())
            .find_map(|symbol| symbol.strip_prefix("verbs_register_driver_"))
            .filter(|_| self.exports("ibv_query_qp_data_in_order"))
    }

    /// Returns each NUL-terminated byte sequence in the file, which includes every C string.
    pub(crate) fn strings(&self) -> impl Iterator<Item = &OsStr> {
        self.bytes.split(|byte| *byte == 0).map(OsStr::from_bytes)
    }
}
