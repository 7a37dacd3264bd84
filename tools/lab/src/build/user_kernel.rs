// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inspects a kernel that the user has built.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::cache::digest;

/// The Kconfig options that a guest needs to boot, to mount its file systems and to use RDMA.
const REQUIRED_OPTIONS: &[&str] = &[
    "9P_FS",
    "BLK_DEV_INITRD",
    "CGROUPS",
    "DEBUG_FS",
    "DEVTMPFS",
    "HUGETLBFS",
    "INFINIBAND_ADDR_TRANS",
    "INFINIBAND_USER_ACCESS",
    "IPV6",
    "MODULES",
    "NET_9P_VIRTIO",
    "OVERLAY_FS",
    "TMPFS",
    "VIRTIO_CONSOLE",
    "VIRTIO_NET",
    "VIRTIO_PCI",
];

pub(super) struct UserKernel {
    pub(super) source: PathBuf,
    pub(super) is_built_by_clang: bool,
    /// A digest that changes whenever the kernel or one of its modules is rebuilt.
    pub(super) version: String,
}

pub(super) fn has_option(config: &str, name: &str) -> bool {
    let start = format!("CONFIG_{name}=");
    config.lines().any(|line| line.starts_with(&start))
}

impl UserKernel {
    /// Reads the build directory, and checks that guests can run its kernel.
    pub(super) fn inspect(dir: &Path) -> Result<Self> {
        let read = |name: &str| {
            let path = dir.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let config = read(".config")?;
        let missing = REQUIRED_OPTIONS
            .iter()
            .filter(|name| !has_option(&config, name));
        let missing = Vec::from_iter(missing.map(|name| format!("CONFIG_{name}")));
        ensure!(
            missing.is_empty(),
            "the kernel in {} lacks {}, which the lab's guests need",
            dir.display(),
            missing.join(", ")
        );

        let modules = read("modules.order")?;
        let modules = (modules.lines()).map(|object| Path::new(object).with_extension("ko"));
        let times = modules.chain(["vmlinux".into()]).map(|name| {
            let path = dir.join(name);
            let time = path.metadata().and_then(|file| file.modified());
            time.with_context(|| format!("cannot find {}: finish the build", path.display()))
        });
        Ok(Self {
            // The `source` link exists only if the kernel was built with O=.
            source: dir.join(dir.join("source").read_link().unwrap_or_default()),
            is_built_by_clang: has_option(&config, "CC_IS_CLANG"),
            version: digest((dir, times.collect::<Result<Vec<_>>>()?)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_options_are_named_and_a_new_module_makes_a_new_version() {
        let dir = std::env::temp_dir().join(format!("ferrule-kernel-{}", std::process::id()));
        fs::create_dir(&dir).unwrap();
        let write = |name: &str, text: &str| fs::write(dir.join(name), text).unwrap();
        let all = String::from_iter(REQUIRED_OPTIONS.iter().map(|o| format!("CONFIG_{o}=m\n")));
        write(
            ".config",
            &all.replace("CONFIG_9P_FS=m", "# CONFIG_9P_FS is not set"),
        );
        let error = UserKernel::inspect(&dir).err().unwrap().to_string();
        assert!(error.contains("lacks CONFIG_9P_FS, which"), "{error}");

        for (name, text) in [
            (".config", &*all),
            ("modules.order", "a.o\n"),
            ("vmlinux", ""),
        ] {
            write(name, text);
        }
        let error = UserKernel::inspect(&dir).err().unwrap().to_string();
        assert!(error.contains("a.ko: finish the build"), "{error}");

        write("a.ko", "");
        let before = UserKernel::inspect(&dir).unwrap();
        assert_eq!(before.source, dir);
        let module = fs::File::open(dir.join("a.ko")).unwrap();
        module.set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_ne!(UserKernel::inspect(&dir).unwrap().version, before.version);
        fs::remove_dir_all(dir).unwrap();
    }
}
