// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The private directory of a fabric, which has its sockets, its libraries and its sysfs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::StatVfsMountFlags;

/// The name under which this program is the control socket's client.
pub(crate) const CTL: &str = "ferrule-ctl";
const PRELOAD: &str = "libferrule_preload.so";
const PROVIDER: &str = "libferrule.so.1";
/// The versions of libibverbs' private ABI that the provider supports.
const ABIS: &str = include_str!("../../provider/abis");
/// The longest parent directory that leaves room in the address of a Unix socket.
const MAX_PARENT: usize = 64;

#[derive(Clone)]
pub(crate) struct Directory(pub(crate) PathBuf);

/// Returns whether libraries can be preloaded from a directory under `parent`.
fn is_usable(parent: &Path) -> bool {
    let name = parent.as_os_str().as_bytes();
    let is_plain = name.len() <= MAX_PARENT && !name.iter().any(|byte| b" :;$".contains(byte));
    let mount = rustix::fs::statvfs(parent);
    parent.is_absolute()
        && is_plain
        && mount.is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Returns the value of the variable `name` with `first` in front of it.
fn prepend(name: &'static str, first: impl Into<OsString>) -> (&'static str, OsString) {
    let mut value = first.into();
    if let Some(old) = env::var_os(name).filter(|old| !old.is_empty()) {
        value.extend([OsStr::new(":"), &old]);
    }
    (name, value)
}

/// Returns the libraries in `LD_PRELOAD`.
fn preloaded() -> Vec<PathBuf> {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let names = list.as_bytes().split(|byte| b" :".contains(byte));
    Vec::from_iter(
        names
            .filter(|it| !it.is_empty())
            .map(|it| OsStr::from_bytes(it).into()),
    )
}

impl Directory {
    /// Creates a directory that only this user can enter.
    pub(crate) fn create() -> io::Result<Self> {
        // An enclosing run may kill this fabric, and then removes its directory with its own.
        let enclosing = preloaded().into_iter().find(|it| it.ends_with(PRELOAD));
        let enclosing = enclosing.and_then(|it| Some(it.parent()?.to_owned()));
        let parents =
            enclosing
                .into_iter()
                .chain([env::temp_dir(), "/tmp".into(), "/dev/shm".into()]);
        let name = format!("ferrule-run.{:016x}", fastrand::u64(..));
        let usable = parents.filter(|parent| is_usable(parent));
        let created = (usable.map(|parent| parent.join(&name)))
            .find(|path| DirBuilder::new().mode(0o700).create(path).is_ok());
        created.map(Self).ok_or_else(|| {
            io::Error::other(
                "set TMPDIR to a writable directory that is not mounted noexec, and whose path \
                 is short and has no space or colon",
            )
        })
    }

    /// Writes the libraries and links that the command needs.
    pub(crate) fn fill(&self) -> io::Result<()> {
        let [bin, lib, config] = ["bin", "lib", "libibverbs.d"].map(|name| self.0.join(name));
        [&bin, &lib, &config]
            .into_iter()
            .try_for_each(fs::create_dir)?;
        let preload = include_bytes!(concat!(env!("OUT_DIR"), "/libferrule_preload.so"));
        fs::write(self.0.join(PRELOAD), preload)?;
        fs::write(
            lib.join(PROVIDER),
            include_bytes!(concat!(env!("OUT_DIR"), "/libferrule.so")),
        )?;
        for abi in ABIS.split_whitespace() {
            symlink(PROVIDER, lib.join(format!("libferrule-rdmav{abi}.so")))?;
        }
        symlink(env::current_exe()?, bin.join(CTL))
    }

    pub(crate) fn control_socket(&self) -> PathBuf {
        self.0.join("control")
    }

    pub(crate) fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    /// Returns the variables that attach a command to this fabric.
    pub(crate) fn environment(&self) -> Vec<(&'static str, OsString)> {
        // Under another ferrule-run, this one's library takes the place of that one's. The others
        // stay in front, because a sanitizer's has to be the first.
        let mut libraries = preloaded();
        libraries.retain(|it| !it.ends_with(PRELOAD));
        libraries.push(self.0.join(PRELOAD));
        let preload =
            Vec::from_iter(libraries.iter().map(|it| it.as_os_str())).join(OsStr::new(":"));
        let mut path = prepend("PATH", self.0.join("bin"));
        if env::var_os("PATH").is_none() {
            path.1.push(":/usr/local/bin:/usr/bin:/bin");
        }
        vec![
            ("LD_PRELOAD", preload),
            ("RDMAV_DRIVERS", self.0.join("lib/libferrule").into()),
            ("FERRULE_CONTROL", self.control_socket().into()),
            prepend("LD_LIBRARY_PATH", self.0.join("lib")),
            prepend("ASAN_OPTIONS", "verify_asan_link_order=0"),
            path,
        ]
    }
}
