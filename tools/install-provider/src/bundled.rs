// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Installs the provider for a libibverbs that is bundled with a program, as in a Python wheel.
//!
//! A bundled libibverbs has been renamed, and looks for providers in the directories of the machine
//! that built it. Providers that it finds there register with the system's libibverbs instead. The
//! installer therefore adds a `DT_NEEDED` entry for a copy of the provider to the bundled library,
//! and makes that copy depend on the bundled library's new name.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use object_rewrite::Rewriter;

use crate::{LIBIBVERBS, elf::Library, files};

/// The files that the installer adds next to a bundled libibverbs.
struct Additions {
    provider_name: String,
    provider: PathBuf,
    /// The backup of the unmodified libibverbs.
    original: PathBuf,
}

impl Additions {
    fn beside(libibverbs: &Path) -> Self {
        let name = libibverbs.file_name().unwrap_or_default().to_string_lossy();
        let provider_name = format!("libferrule-for-{name}");
        Self {
            provider: libibverbs.with_file_name(&provider_name),
            original: libibverbs.with_file_name(format!("original-{name}")),
            provider_name,
        }
    }

    /// Returns the `DT_NEEDED` entry that makes libibverbs load the provider.
    fn dependency(&self) -> String {
        format!("$ORIGIN/{}", self.provider_name)
    }
}

fn rewrite(
    library: &Library,
    change: impl FnOnce(&mut Rewriter<'_>) -> object_rewrite::Result<()>,
) -> Result<Vec<u8>> {
    let attempt = || {
        let (mut rewriter, mut bytes) = (Rewriter::read(&library.bytes)?, Vec::new());
        change(&mut rewriter)?;
        rewriter.write(&mut bytes).map(|()| bytes)
    };
    attempt().with_context(|| format!("cannot rewrite {}", library.path.display()))
}

pub(crate) fn install(libibverbs: &Library, provider: &Library) -> Result<()> {
    let additions = Additions::beside(&libibverbs.path);
    let renamed = HashMap::from([(LIBIBVERBS.into(), libibverbs.soname.clone().into_bytes())]);
    let copy = rewrite(provider, |rewriter| {
        rewriter.elf_set_soname(additions.provider_name.clone().into_bytes())?;
        rewriter.elf_replace_needed(&renamed)
    })?;
    if libibverbs.needed.contains(&additions.dependency()) {
        return files::write(&additions.provider, &copy);
    }
    let dependent = rewrite(libibverbs, |rewriter| {
        rewriter.elf_add_needed(&[additions.dependency().into_bytes()])
    })?;
    files::write(&additions.provider, &copy)?;
    files::write(&additions.original, &libibverbs.bytes)?;
    files::write(&libibverbs.path, &dependent)
}

pub(crate) fn remove(libibverbs: &Library) -> Result<()> {
    let additions = Additions::beside(&libibverbs.path);
    if libibverbs.needed.contains(&additions.dependency()) {
        let original = fs::read(&additions.original).with_context(|| {
            format!(
                "cannot read {}, so reinstall its package",
                additions.original.display()
            )
        })?;
        files::write(&libibverbs.path, &original)?;
    }
    files::remove(&additions.original)?;
    files::remove(&additions.provider)
}
