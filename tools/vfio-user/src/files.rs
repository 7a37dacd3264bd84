// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that hold one guest's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use ferrule_engine::Ram;
use vm_memory::{FileOffset, MmapRegion};

/// The maximum number of files for one guest. Each uses a file descriptor and a mapping, and the
/// process has a limited number of both.
const MAX_FILES: usize = 32;
/// The maximum total size of one guest's files. A sparse file costs its owner nothing, and could
/// otherwise exhaust the adapter's address space.
const MAX_BYTES: usize = 1 << 40;

/// The mapped files, by device and inode number. Behind an IOMMU, QEMU sends a file descriptor with
/// each page, and mapping each one separately would exceed `vm.max_map_count`.
#[derive(Default)]
pub(crate) struct MemoryFiles(Vec<((u64, u64), Weak<Ram>)>);

impl MemoryFiles {
    /// Maps a whole file, or returns its existing mapping.
    pub(crate) fn map_file(&mut self, file: File) -> io::Result<Arc<Ram>> {
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let size = usize::try_from(metadata.len()).map_err(io::Error::other)?;
        self.0.retain(|(_, ram)| ram.strong_count() > 0);
        let mut total = size;
        for (known, ram) in &self.0 {
            match ram.upgrade() {
                Some(ram) if (*known, ram.size()) == (identity, size) && !ram.is_lost() => {
                    return Ok(ram);
                }
                ram => total += ram.map_or(0, |ram| ram.size()),
            }
        }
        if self.0.len() >= MAX_FILES || total > MAX_BYTES {
            let tebibytes = MAX_BYTES >> 40;
            return Err(io::Error::other(format!(
                "a guest may have {MAX_FILES} memory backends, of {tebibytes} TiB in all"
            )));
        }
        let region = MmapRegion::from_file(FileOffset::new(file, 0), size);
        let ram = Arc::new(Ram::new(region.map_err(io::Error::other)?));
        self.0.push((identity, Arc::downgrade(&ram)));
        Ok(ram)
    }
}
