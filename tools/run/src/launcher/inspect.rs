// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Recognising the programs into which no library can be preloaded.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use crate::report;

/// Returns the file that `execvp` would run.
fn find(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
    };
    (env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(program)))
        .find(is_program)
}

/// Returns `N` bytes of a file.
fn field<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

/// Returns why the program in the file at `path` cannot be served, if that is known.
fn obstacle(path: &Path) -> Option<&'static str> {
    const PROGRAM_HEADER_SIZE: u64 = 56;
    // Opening a FIFO would block.
    let status = path.metadata().ok().filter(|it| it.is_file())?;
    let is_set = |bit, owner, own| status.mode() & bit != 0 && owner != own;
    if is_set(libc::S_ISUID, status.uid(), geteuid().as_raw())
        || is_set(libc::S_ISGID, status.gid(), getegid().as_raw())
    {
        return Some("is set-user-ID or set-group-ID");
    }
    let file = File::open(path).ok()?;
    match field(&file, 0)? {
        [0x7f, b'E', b'L', b'F', libc::ELFCLASS64] => {}
        [0x7f, b'E', b'L', b'F', _] => return Some("is a 32-bit program"),
        _ => return None,
    }
    let (first, count) = (
        u64::from_le_bytes(field(&file, 32)?),
        u16::from_le_bytes(field(&file, 56)?),
    );
    let mut headers =
        (0..count).map_while(|index| first.checked_add(u64::from(index) * PROGRAM_HEADER_SIZE));
    let has_interpreter = headers.any(|at| field(&file, at) == Some(libc::PT_INTERP.to_le_bytes()));
    (!has_interpreter).then_some("is statically linked")
}

/// Says so if `program` will not see the device. It is run anyway, because its children may.
pub(super) fn warn_if_unserved(program: &OsStr) {
    if let Some(obstacle) = find(program).as_deref().and_then(obstacle) {
        let program = program.to_string_lossy();
        report(format_args!(
            "{program} {obstacle}, so it will see no RDMA device; only its children can"
        ));
    }
}
