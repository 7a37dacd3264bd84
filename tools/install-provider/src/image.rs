// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Installing in a container image, by running this program in a build of a new one.

use std::{
    env, fs,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::elf::Library;

/// The build's context is mounted, so that the image gains only what the installer writes.
const INSTALL: &str = r#"RUN --mount=type=bind,target=/run/ferrule ["/run/ferrule/install", "--provider=/run/ferrule/provider", "--everywhere", "/"]"#;

/// Returns the user that the image's containers run as, which is empty for root.
fn user_of(engine: &str, image: &str) -> Result<String> {
    let output = Command::new(engine)
        .args(["image", "inspect", "--format={{.Config.User}}", "--", image])
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {engine}; name podman or docker by --engine"))?;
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
    let folder = context.path();
    fs::copy(env::current_exe()?, folder.join("install"))?;
    fs::write(folder.join("provider"), &provider.bytes)?;
    let recipe = format!("ARG FERRULE_IMAGE\nFROM $FERRULE_IMAGE\n{steps}\n");
    fs::write(folder.join("Dockerfile"), recipe)?;

    let status = Command::new(engine)
        .args(["build", "--network=none", "--pull=false", "--no-cache"])
        .arg(format!("--tag={tag}"))
        .arg(format!("--build-arg=FERRULE_IMAGE={image}"))
        .args((!user.is_empty()).then(|| format!("--build-arg=FERRULE_USER={user}")))
        .arg(folder)
        // Docker otherwise hides what the installer says.
        .env("BUILDKIT_PROGRESS", "plain")
        .status()?;
    ensure!(status.success(), "{engine} could not build {tag}");
    println!("{tag} is {image} with Ferrule's provider");
    Ok(())
}
