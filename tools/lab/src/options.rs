// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

mod arch;
mod kernel;

use std::{collections::BTreeSet, ffi::OsString, fmt, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum, error::ErrorKind, value_parser};
use serde::{Deserialize, Serialize};

use crate::{protocol::GuestId, wire::Wire};

pub(crate) use arch::Arch;
pub(crate) use kernel::{KernelKind, supported_series};

const MAX_GUESTS: u8 = 8;

/// Runs commands in QEMU guests that are joined by RDMA, building whatever is missing.
#[derive(Parser)]
#[command(name = "ferrule-lab", version, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) action: Action,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Run COMMAND in every guest
    Run {
        #[command(flatten)]
        options: Options,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Open an interactive shell in guest 1
    Shell {
        #[command(flatten)]
        options: Options,
    },
    /// Run COMMAND in the build root, with the toolchain, KDIR and RDMA_CORE_SRC
    Exec {
        /// The kernel that KDIR names
        #[arg(long, value_name = "KERNEL", default_value_t = KernelKind::Stock)]
        kernel: KernelKind,
        /// The architecture of that kernel; for another than the host's, cargo cross-compiles
        #[arg(long, value_enum, default_value_t = Arch::Amd64)]
        arch: Arch,
        /// Another Debian package for the build root; repeatable
        #[arg(long, value_name = "PACKAGE", value_parser = package)]
        with: Vec<String>,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Measure Ferrule beside what it is meant to beat
    Bench {
        /// How often each is measured
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u8).range(1..))]
        rounds: u8,
        /// Draw the ratios, as SVG
        #[arg(long, value_name = "FILE")]
        chart: Option<PathBuf>,
        /// What to measure [default: everything]
        parts: Vec<BenchPart>,
    },
    /// Test that RDMA survives paused processes and a pulled cable
    TestOutages { suite: OutageSuite },
    /// Empty the cache
    Clean,
    #[command(hide = true)]
    Supervise,
    #[command(hide = true)]
    Init,
    #[command(hide = true)]
    Agent,
}

/// A part of the benchmark.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum BenchPart {
    /// Long messages beside the host's memcpy
    Bulk,
    /// Bandwidth and latency beside Soft-RoCE and Soft-iWARP
    Software,
    /// The driver and the provider beside upstream's
    Drivers,
    /// NVMe over Fabrics beside upstream's driver and TCP
    Nvme,
    /// Two adapters beside the socket that joins them
    Wire,
    /// Many queue pairs, and what idle ones cost
    Scale,
    /// Rate limits and priorities
    Qos,
    /// ferrule-kv's gets beside other kinds
    Kv,
}

/// A suite of `test-outages`.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum OutageSuite {
    /// Pauses of 25 seconds, and a pulled cable
    Quick,
    /// Pauses of 10 minutes, and a pulled cable on the other links
    Long,
}

/// What the guests are like.
#[derive(Args, Clone, Serialize, Deserialize)]
pub(crate) struct Options {
    /// How many guests, 1 to 8 [default: one for each driver or architecture]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=i64::from(MAX_GUESTS)))]
    guests: Option<u8>,
    /// The RDMA protocol [default: roce, or iwarp for a run with siw and without rxe]
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    /// The kernel driver; a comma list gives one for each guest
    #[arg(long, value_enum, value_delimiter = ',', default_value = "ferrule")]
    driver: Vec<Driver>,
    /// The libibverbs provider for the adapter
    #[arg(long, value_enum, default_value_t = Provider::Ferrule)]
    pub(crate) provider: Provider,
    /// The adapter's feature set [default: extended]
    #[arg(long, value_enum)]
    profile: Option<Profile>,
    /// A way in which the card differs from the usual one; repeatable; implies --profile erdma
    #[arg(
        long = "variation",
        value_name = "NAME",
        value_enum,
        value_delimiter = ','
    )]
    pub(crate) variations: Vec<Variation>,
    /// Record what the guests do to their cards; implies --profile erdma
    #[arg(long, value_name = "FILE")]
    pub(crate) trace: Option<PathBuf>,
    /// stock, Debian's newest; a series of Debian's, such as 7.2; debug, with sanitizers; or the
    /// folder of a kernel that you have built
    #[arg(long, value_name = "KERNEL", default_value_t = KernelKind::Stock)]
    pub(crate) kernel: KernelKind,
    /// The CPU and the page size; a comma list gives one for each guest
    #[arg(long, value_enum, value_delimiter = ',', default_value = "amd64")]
    arch: Vec<Arch>,
    /// Another host folder, writable at the same path; repeatable
    #[arg(long, value_name = "DIR")]
    pub(crate) share: Vec<PathBuf>,
    /// Another Debian package for the guests; repeatable
    #[arg(long, value_name = "PACKAGE", value_parser = package)]
    pub(crate) with: Vec<String>,
    /// The guests' Ethernet MTU
    #[arg(long, value_name = "BYTES", default_value_t = 4200, value_parser = value_parser!(u16).range(576..=9000))]
    pub(crate) mtu: u16,
    /// Put the adapter behind a virtual IOMMU
    #[arg(long)]
    pub(crate) iommu: bool,
    /// CPUs in each guest
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..=64))]
    pub(crate) cpus: u8,
    /// Memory in each guest, in MiB or with the suffix M or G
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = mebibytes)]
    pub(crate) memory: u32,
    /// Fail if the run, from boot and without any building or pause, takes longer
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    pub(crate) timeout: Option<u32>,
    /// Seed the pattern of faults, and the random numbers that QEMU gives to the guests
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// Boot without the shortcuts that save time under emulation
    #[arg(long)]
    pub(crate) plain_boot: bool,
    /// Let each guest order its adapter to misbehave
    #[arg(long)]
    pub(crate) sabotage: bool,
    /// Give each guest rust/rdma's example, rdma_null.ko, and a device for it
    #[arg(long)]
    pub(crate) example: bool,
    /// How often a guest may reboot; COMMAND starts again each time
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) reboots: u8,
    #[command(flatten)]
    pub(crate) wire: Wire,
}

impl Options {
    /// Returns the options if they can be honoured, and otherwise exits as for any usage error.
    pub(crate) fn checked(self) -> Self {
        if let Err(reason) = self.check() {
            clap::Error::raw(ErrorKind::ValueValidation, format!("{reason}\n")).exit();
        }
        self
    }

    fn check(&self) -> Result<(), String> {
        for driver in &self.driver {
            match (self.mode, driver.only_mode()) {
                (Some(mode), Some(only)) if mode != only => {
                    return Err(format!(
                        "--mode {mode} excludes --driver {driver}, which speaks only {only}"
                    ));
                }
                _ => {}
            }
        }
        if self.needs_card() && self.profile() != Profile::Erdma {
            return Err("--variation and --trace exclude --profile extended".into());
        }
        if self.trace.is_some() && self.wire.uplink.is_some() {
            return Err("--trace records one adapter, and so excludes --uplink".into());
        }
        let guests = self
            .guests
            .map_or(self.driver.len().max(self.arch.len()), usize::from);
        for (option, count) in [("--driver", self.driver.len()), ("--arch", self.arch.len())] {
            if count > MAX_GUESTS.into() {
                return Err(format!(
                    "{option} has {count} values, but there are at most {MAX_GUESTS} guests"
                ));
            }
            if count != 1 && count != guests {
                return Err(format!(
                    "{option} has {count} values, but the number of guests (--guests) is {guests}"
                ));
            }
        }
        if self.arch.iter().any(|arch| arch.is_foreign()) {
            if self.iommu {
                return Err("--iommu needs --arch amd64".into());
            }
            if !self.kernel.is_packaged() {
                return Err("--arch has only Debian's kernels, so --kernel must name one".into());
            }
        }
        self.wire.check(guests)
    }

    fn needs_card(&self) -> bool {
        !self.variations.is_empty() || self.trace.is_some()
    }

    pub(crate) fn profile(&self) -> Profile {
        let implied = self.needs_card().then_some(Profile::Erdma);
        self.profile.or(implied).unwrap_or(Profile::Extended)
    }

    /// The adapter's protocol.
    pub(crate) fn mode(&self) -> Mode {
        let has = |driver| self.driver.contains(&driver);
        let implied = (has(Driver::Siw) && !has(Driver::Rxe)).then_some(Mode::Iwarp);
        self.mode.or(implied).unwrap_or(Mode::Roce)
    }

    pub(crate) fn guests(&self) -> impl Iterator<Item = GuestId> + use<> {
        GuestId::all().take(self.drivers().len())
    }

    /// Each guest's driver.
    pub(crate) fn drivers(&self) -> Vec<Driver> {
        let guests = self.guests.map_or(self.arch.len(), usize::from);
        match self.driver.as_slice() {
            &[driver] => vec![driver; guests],
            _ => self.driver.clone(),
        }
    }

    pub(crate) fn arch(&self, guest: GuestId) -> Arch {
        self.arch[guest.index().min(self.arch.len() - 1)]
    }

    /// Each architecture that a guest has, once.
    pub(crate) fn arches(&self) -> BTreeSet<Arch> {
        self.arch.iter().copied().collect()
    }

    /// Whether any guest has the adapter's PCI function.
    pub(crate) fn has_pci(&self) -> bool {
        self.driver.iter().any(|driver| driver.is_pci())
    }
}

fn mebibytes(text: &str) -> Result<u32, String> {
    let (digits, unit) = match text.strip_suffix(['G', 'g']) {
        Some(digits) => (digits, 1024),
        None => (text.strip_suffix(['M', 'm']).unwrap_or(text), 1),
    };
    let size = digits.parse().ok().and_then(|n: u32| n.checked_mul(unit));
    size.filter(|&size| size >= 256)
        .ok_or_else(|| "expected a size of at least 256M, such as 512M or 2G".into())
}

fn package(text: &str) -> Result<String, String> {
    let letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    // To apt, a final minus sign means "remove".
    let valid = text.starts_with(letter)
        && !text.ends_with('-')
        && text.chars().all(|c| letter(c) || "+-.".contains(c));
    valid
        .then(|| text.into())
        .ok_or_else(|| "expected the name of one Debian package".into())
}

/// Declares options' values, which print as they are spelt on the command line.
macro_rules! choices {
    ($($name:ident { $($variant:ident),+ })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
        pub(crate) enum $name {
            $($variant),+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
        }
    )+};
}

choices! {
    Mode { Roce, Iwarp }
    Driver { Ferrule, Erdma, Rxe, Siw }
    Provider { Ferrule, Stock }
    Profile { Extended, Erdma }
    Variation {
        NoExtendDb, SharedDoorbells, WrappedIndices, DuplicateCompletions, StrayCompletions,
        UnknownEvents, RefusedDestroy, StaleStatus
    }
    Link { Local, Wire }
    Uplink { Socket, Tap }
}

impl Driver {
    /// Whether it drives the adapter, rather than doing RDMA in software.
    pub(crate) fn is_pci(self) -> bool {
        self.only_mode().is_none()
    }

    /// The protocol of a software driver. The others speak the adapter's.
    pub(crate) fn only_mode(self) -> Option<Mode> {
        match self {
            Self::Ferrule | Self::Erdma => None,
            Self::Rxe => Some(Mode::Roce),
            Self::Siw => Some(Mode::Iwarp),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Parses and checks the options of `run`.
    pub(crate) fn parse(options: &str) -> Result<Options, String> {
        let line = format!("ferrule-lab run {options} -- true");
        let cli = Cli::try_parse_from(line.split_whitespace()).map_err(|e| e.to_string())?;
        let Action::Run { options, .. } = cli.action else {
            unreachable!()
        };
        options.check().map(|()| options)
    }

    #[test]
    fn each_guest_gets_a_driver() {
        let drivers = |options| parse(options).unwrap().drivers();
        assert_eq!(drivers(""), [Driver::Ferrule]);
        assert_eq!(drivers("--guests 3 --driver rxe"), [Driver::Rxe; 3]);
        assert_eq!(drivers("--driver erdma,siw"), [Driver::Erdma, Driver::Siw]);
        assert_eq!(drivers("--guests 2 --driver rxe,rxe"), [Driver::Rxe; 2]);
    }

    #[test]
    fn each_guest_gets_an_architecture() {
        let arches = |options| {
            let options = parse(options).unwrap();
            Vec::from_iter(options.guests().map(|guest| options.arch(guest)))
        };
        assert_eq!(
            arches("--arch arm64 --driver rxe,ferrule"),
            [Arch::Arm64; 2]
        );
        assert_eq!(
            arches("--arch arm64-16k,amd64"),
            [Arch::Arm64With16kPages, Arch::Amd64]
        );
    }

    #[test]
    fn a_later_option_replaces_an_earlier_one() {
        let options = parse("--cpus 1 --with fio --cpus 4 --with jq").unwrap();
        assert_eq!(options.cpus, 4);
        assert_eq!(options.with, ["fio", "jq"]);
    }

    #[test]
    fn siw_implies_iwarp() {
        let mode = |options| parse(options).unwrap().mode();
        assert_eq!(mode(""), Mode::Roce);
        assert_eq!(mode("--mode iwarp"), Mode::Iwarp);
        assert_eq!(mode("--driver ferrule,siw"), Mode::Iwarp);
        assert_eq!(mode("--driver ferrule,rxe,siw"), Mode::Roce);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for options in [
            "--mode iwarp --driver ferrule,rxe",
            "--mode roce --driver siw",
            "--link radio",
            "--loss 101",
            "--loss 5%",
            "--reorder -1",
            "--duplicate NaN",
            "--corrupt 1 --link local",
            "--pcap file --link local",
            "--uplink tap --guests 2 --link local",
            "--uplink socket",
            "--guests 0",
            "--guests 9",
            "--guests 3 --driver rxe,siw",
            "--driver rxe,rxe,rxe,rxe,rxe,rxe,rxe,rxe,rxe",
            "--driver mlx5",
            "--kernel 6.12",
            "--arch riscv64",
            "--arch arm64 --iommu",
            "--arch arm64 --kernel debug",
            "--arch arm64,amd64 --guests 3",
            "--variation faster",
            "--variation no-extend-db --profile extended",
            "--trace file --profile extended",
            "--trace file --guests 2 --uplink socket",
            "--cpus 0",
            "--memory 64",
            "--memory 4194304G",
            "--mtu 100",
            "--timeout 0",
            "--with bash-",
            "--with a/b",
        ] {
            let message = parse(options).err().expect(options);
            let name = options.split(' ').next().unwrap();
            assert!(message.contains(name), "{options}: {message}");
        }
    }

    #[test]
    fn memory_has_units() {
        for (text, size) in [("768", 768), ("512M", 512), ("2G", 2048), ("3g", 3072)] {
            assert_eq!(mebibytes(text), Ok(size));
        }
    }
}
