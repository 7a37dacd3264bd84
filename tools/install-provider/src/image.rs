// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Installs the provider in a container image, by building a derived image that runs this program.

use std::{
    env, fs,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::elf::Library;

/// The Dockerfile step. It mounts the build context, so that the image gains only the installed
/// files.
const INSTALL: &str = r#"RUN --mount=type=bind,target=/run/ferrule ["/run/ferrule/install", "--provider=/run/ferrule/provider", "--everywhere", "/"]"#;

/// Returns the user that the image's containers run as, which is empty for root.
fn user_of(engine: &str, image: &str) -> Result<String> {
    let output = Command::new(engine)
        .args(["image", "inspect", "--format={{.Config.User}}", "--", image])
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {engine}; select podman or docker with --engine"))?;
    ensure!(
        output.status.success(),
        "{engine} has no image {image}; pull it first"
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

pub(crate) fn build(engine: &str, image: &str, tag: &str, provider: &Library) -> Result<()> {
    let user = user_of(engine, image)?;
    let steps = match user.is_empty() {
        true => INSTALL.into(),
        false => format!("USER 0\n{INSTALL}\nARG FERRULE_USER\nUSER $FERRULE_USER"),
    };
    let context = tempfile::tempdir()?;
    let dir = context.path();
    fs::copy(env::current_exe()?, dir.join("install"))?;
    fs::write(dir.join("provider"), &provider.bytes)?;
    let dockerfile = format!("ARG FERRULE_IMAGE\nFROM $FERRULE_IMAGE\n{steps}\n");
    fs::write(dir.join("Dockerfile"), dockerfile)?;

    let status = Command::new(engine)
        .args(["build", "--network=none", "--pull=false", "--no-cache"])
        .arg(format!("--tag={tag}"))
        .arg(format!("--build-arg=FERRULE_IMAGE={image}"))
        .args((!user.is_empty()).then(|| format!("--build-arg=FERRULE_USER={user}")))
        .arg(dir)
        // Docker otherwise hides the installer's output.
        .env("BUILDKIT_PROGRESS", "plain")
        .status()?;
    ensure!(status.success(), "{engine} could not build {tag}");
    println!("{tag} is {image} with Ferrule's provider");
    Ok(())
}
