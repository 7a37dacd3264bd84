// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter that most tests use.

use ferrule_device::{Policy, Profile, Variations};
use ferrule_engine::{Config, Engine, LinkKind};
use ferrule_fabric::{Clock, FaultRates, Faults, Station};
use ferrule_hw::regs::Protocol;

use crate::guest::{Guest, mac};

/// What the command line would say.
#[derive(Clone, Copy)]
pub struct Setup {
    pub protocol: Protocol,
    pub profile: Profile,
    pub link: LinkKind,
    pub policy: Policy,
    pub rates: Option<FaultRates>,
    pub variations: Variations,
    pub sabotage: bool,
}

impl Setup {
    pub const LOCAL: Self = Self {
        protocol: Protocol::RoceV2,
        profile: Profile::Extended,
        link: LinkKind::Local,
        policy: Policy::Priority,
        rates: None,
        variations: Variations::NONE,
        sabotage: false,
    };
    pub const WIRE: Self = Self {
        link: LinkKind::Wire,
        ..Self::LOCAL
    };
}

/// Returns two guests on one adapter, with their functions started.
pub fn guests() -> [Guest; 2] {
    guests_on(Setup::LOCAL)
}

/// Returns two guests on an adapter with the given `setup`, with their devices started.
pub fn guests_on(setup: Setup) -> [Guest; 2] {
    guests_with_clock(setup, Clock::monotonic())
}

/// Returns two guests on an adapter with the given `setup` and `clock`, with their devices started.
/// The switch's third port is an uplink, and its fourth is plain Ethernet.
pub fn guests_with_clock(setup: Setup, clock: Clock) -> [Guest; 2] {
    let config = Config {
        stations: vec![
            Station::Device(mac(0)),
            Station::Device(mac(1)),
            Station::Uplink,
            Station::Plain(mac(3)),
        ],
        device: ferrule_device::Config {
            protocol: setup.protocol,
            profile: setup.profile,
            policy: setup.policy,
            variations: setup.variations,
            sabotage: setup.sabotage,
        },
        link: setup.link,
        faults: Faults::new(setup.rates.unwrap_or_default(), 1),
        clock,
    };
    Guest::attach(Engine::new(config, || {}))
}
