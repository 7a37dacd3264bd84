// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that hold one guest's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use ferrule_engine::Ram;
use vm_memory::{FileOffset, MmapRegion};

/// Each takes a descriptor and a mapping, of which the process has only so many.
const MAX_FILES: usize = 32;
/// A sparse file costs its owner nothing, and could take all of the adapter's addresses.
const MAX_BYTES: usize = 1 << 40;

/// The files by device and inode. Behind an IOMMU each page brings a descriptor of its own, and
/// mapping them all would exhaust `vm.max_map_count`.
#[derive(Default)]
pub(crate) struct MemoryFiles(Vec<((u64, u64), Weak<Ram>)>);

impl MemoryFiles {
    /// Maps a file whole, unless it is mapped already.
    pub(crate) fn share(&mut self, file: File) -> io::Result<Arc<Ram>> {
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
