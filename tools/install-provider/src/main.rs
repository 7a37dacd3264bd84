// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Installs Ferrule's provider for each copy of libibverbs in a root, an environment or an image.

mod bundled;
mod configured;
mod elf;
mod files;
mod image;
mod target;

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use configured::SearchDirs;
use elf::Library;
use target::Target;

/// The soname of libibverbs, unless a Python wheel has renamed its copy.
const LIBIBVERBS: &str = "libibverbs.so.1";

/// Returns the private ABI numbers of libibverbs that the provider supports.
fn abis() -> impl Iterator<Item = &'static str> {
    include_str!("../../provider/abis").split_whitespace()
}

/// Makes every libibverbs in a directory or a container image load Ferrule's provider
#[derive(Parser)]
#[command(version)]
struct Options {
    /// A root file system such as /, a conda environment or a Python environment
    #[arg(required_unless_present = "image", conflicts_with = "image")]
    dir: Option<PathBuf>,
    /// Start from this container image, which must have been pulled
    #[arg(long, requires = "tag")]
    image: Option<String>,
    /// The name of the image to build
    #[arg(long, requires = "image")]
    tag: Option<String>,
    /// The program that builds the image: podman or docker
    #[arg(long, default_value = "podman", requires = "image")]
    engine: String,
    /// The provider to install [default: the libferrule.so.1 that is installed with this program]
    #[arg(long, value_name = "FILE")]
    provider: Option<PathBuf>,
    /// Search the whole root file system, not only usr, opt and lib; always on for an image
    #[arg(long, conflicts_with = "image")]
    everywhere: bool,
    /// Undo an installation in a directory
    #[arg(long, conflicts_with_all = ["image", "provider"])]
    remove: bool,
}

/// Finds the provider in the library directories of this program's installation prefix.
fn default_provider() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    ["lib", "lib64", &multiarch]
        .map(|dir| prefix.join(dir).join("libferrule.so.1"))
        .into_iter()
        .find(|path| path.exists())
        .with_context(|| {
            format!(
                "{} has no libferrule.so.1; give its path with --provider",
                prefix.display()
            )
        })
}

/// Installs `provider` for one copy of libibverbs, or removes the provider if it is `None`.
fn apply(
    target: &Target,
    libibverbs: &Library,
    abi: &str,
    provider: Option<&Library>,
) -> Result<()> {
    println!("{}: private ABI {abi}", libibverbs.path.display());
    let dirs = SearchDirs::of(libibverbs, target)?;
    let Some(provider) = provider else {
        return match dirs {
            Some(dirs) => dirs.remove(),
            None => bundled::remove(libibverbs),
        };
    };
    ensure!(
        abis().any(|known| known == abi),
        "the provider does not know its private ABI; upgrade Ferrule, or use rdma-core 36 to 65"
    );
    target.check_glibc(provider)?;
    match dirs {
        Some(dirs) => dirs.install(abi, provider),
        None => bundled::install(libibverbs, provider),
    }
}

/// Calls [`apply`] for each copy of libibverbs in `dir`, and returns whether all calls succeeded.
fn apply_to_all(dir: &Path, everywhere: bool, provider: Option<&Library>) -> Result<bool> {
    let target = Target::scan(dir, everywhere)?;
    let (mut found, mut succeeded) = (false, true);
    for path in &target.libibverbs {
        let outcome = Library::read(path).and_then(|library| {
            let library = library.filter(|it| provider.is_none_or(|own| own.machine == it.machine));
            let Some((library, abi)) = library
                .as_ref()
                .and_then(|it| Some((it, it.private_abi()?)))
            else {
                println!(
                    "{}: skipped, since it is for another CPU or older than rdma-core 36",
                    path.display()
                );
                return Ok(());
            };
            found = true;
            apply(&target, library, abi, provider)
        });
        if let Err(error) = outcome {
            eprintln!("ferrule-install-provider: {}: {error:#}", path.display());
            succeeded = false;
        }
    }
    ensure!(
        found || !succeeded,
        "{} has no libibverbs that the provider supports. Programs without their own copy use the one in \
         their root file system: install libibverbs there, and name that root, such as /",
        dir.display()
    );
    Ok(succeeded)
}

fn run(options: Options) -> Result<bool> {
    let provider = match options.remove {
        true => None,
        false => {
            let path = options.provider.map_or_else(default_provider, Ok)?;
            let library = Library::read(&path).with_context(|| path.display().to_string())?;
            let library = library.filter(|library| library.exports("ferruledv_has_chains"));
            Some(library.with_context(|| format!("{} is not Ferrule's provider", path.display()))?)
        }
    };
    match (options.image.zip(options.tag), provider) {
        (Some((image, tag)), Some(provider)) => {
            image::build(&options.engine, &image, &tag, &provider).map(|()| true)
        }
        (_, provider) => apply_to_all(
            &options.dir.unwrap_or_default(),
            options.everywhere,
            provider.as_ref(),
        ),
    }
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("ferrule-install-provider: {error:#}");
            ExitCode::FAILURE
        }
    }
}
