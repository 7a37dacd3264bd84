// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options that choose the guests' system, and how commands run in it.

use std::{env, path::PathBuf};

use clap::Args;
use serde::{Deserialize, Serialize};

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "System options")]
pub(crate) struct SystemOptions {
    /// Run commands in this root file system, which is not changed
    #[arg(long, value_name = "DIR")]
    pub(crate) root: Option<PathBuf>,
    /// Run commands in this container image: an OCI or Docker archive, an OCI directory, or a
    /// registry's reference
    #[arg(long, value_name = "IMAGE")]
    pub(crate) image: Option<String>,
    #[command(flatten)]
    pub(crate) process: ProcessOptions,
}

/// How a command runs in a guest.
#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
pub(crate) struct ProcessOptions {
    /// Set an environment variable; without =VALUE, pass on the caller's; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub(crate) env: Vec<(String, String)>,
    /// Run as this user: a name or a UID, and optionally :GID [default: root]
    #[arg(long, value_name = "USER")]
    pub(crate) user: Option<String>,
}

impl SystemOptions {
    /// Returns whether commands run in the user's own system, and not in the lab's Debian.
    pub(crate) fn is_own(&self) -> bool {
        self.root.is_some() || self.image.is_some()
    }
}

fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("expected NAME=VALUE".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => (env::var(text).map(|value| (text.into(), value)))
            .map_err(|error| format!("expected NAME=VALUE, or a name that is set: {error}")),
    }
}
