// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The value of `--kernel`.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};

/// Returns the Linux series that the driver supports, newest first.
pub(crate) fn supported_series() -> Vec<&'static str> {
    let list = include_str!("../../../../mk/kernel-series");
    list.split_whitespace().collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum KernelKind {
    /// Debian's kernel of the newest supported series that the mirror has.
    Stock,
    /// Debian's kernel of the given series.
    Series(String),
    /// The source of the stock kernel, built with sanitizers.
    Debug,
    /// The build directory of a kernel that the user has built.
    Dir(PathBuf),
}

impl KernelKind {
    /// Returns whether guests boot a kernel image from a Debian package.
    pub(crate) fn is_packaged(&self) -> bool {
        matches!(self, Self::Stock | Self::Series(_))
    }
}

impl FromStr for KernelKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "stock" => return Ok(Self::Stock),
            "debug" => return Ok(Self::Debug),
            _ if supported_series().contains(&text) => return Ok(Self::Series(text.into())),
            _ => {}
        }
        let dir = PathBuf::from(text).canonicalize().ok();
        let dir = dir.filter(|dir| dir.is_dir()).ok_or_else(|| {
            let series = supported_series().join(", ");
            format!("expected stock, debug, {series}, or a kernel's build directory")
        })?;
        // Kbuild does not support paths that contain whitespace or a colon.
        let plain = |path: &str| !path.contains(|c: char| c.is_whitespace() || c == ':');
        if !dir.to_str().is_some_and(plain) {
            return Err("a kernel's path must have no space or colon".into());
        }
        match [".config", "vmlinux", "Module.symvers"]
            .into_iter()
            .find(|file| !dir.join(file).is_file())
        {
            Some(file) => Err(format!(
                "the directory has no {file}: build the kernel and its modules there"
            )),
            None => Ok(Self::Dir(dir)),
        }
    }
}

impl fmt::Display for KernelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stock => f.pad("stock"),
            Self::Series(series) => f.pad(series),
            Self::Debug => f.pad("debug"),
            Self::Dir(dir) => dir.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_supported_series_is_a_kernel() {
        for series in supported_series() {
            assert_eq!(series.parse(), Ok(KernelKind::Series(series.into())));
        }
    }

    #[test]
    fn the_error_for_an_invalid_kernel_gives_the_reason() {
        let message = |text: &str| text.parse::<KernelKind>().unwrap_err();
        assert!(message("6.12").contains(&supported_series().join(", ")));
        assert!(message("/etc/passwd").starts_with("expected"));
        assert!(message("/usr").contains("has no .config"));
    }
}
