// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA device: its limits, its port and its counters.

mod attributes;
mod gids;

use crate::{
    adapter::Adapter,
    cm::Requests,
    context::Context,
    cq::Cq,
    mr::Mr,
    number::{
        Number,
        Pool, //
    },
    pd::Pd,
    qp::Qp,
    registers::Registers,
    srq::Srq, //
};
use ferrule_hw::{
    abi,
    cmd::{
        Capabilities,
        Command,
        ConfigureDevice,
        ConfigureMtu,
        Firmware,
        GetStats,
        QueryDevice,
        QueryFirmware,
        QueryLimits,
        Stats,
        WireStats, //
    },
    extended::{
        self,
        Announcement,
        Enable,
        Format,
        GetWireStats,
        Limits, //
    },
    limits,
    regs::{
        self,
        Protocol, //
    },
    DmaAddress,
    Key,
    Malformed,
    Qpn, //
};
use gids::Gids;
use kernel::{
    device::Bound,
    io::Io,
    new_mutex,
    pci,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    }, //
};
use rdma::{
    counters::Counters,
    dma::Words,
    port::Port,
    sync::MaySleep,
    task::{
        Task,
        Waker, //
    },
    Attributes,
    DriverId,
    Provider,
    Verbs, //
};

/// The error for an answer from the adapter that makes no sense.
pub(crate) fn garbled(_: Malformed) -> Error {
    EIO
}

/// `2^log2`, as reported by the adapter, but no more than `2^most`.
fn power(log2: u8, most: u8) -> u32 {
    1 << log2.min(most)
}

/// The pools of numbers. Zero is never one, so that a zeroed entry names nothing.
pub(crate) struct Numbers {
    pub(crate) pds: Arc<Pool>,
    pub(crate) ahs: Arc<Pool>,
    /// For windows too.
    regions: Arc<Pool>,
    pub(crate) cqs: Arc<Pool>,
    pub(crate) qps: Arc<Pool>,
    /// Just [`Qpn::GSI`].
    pub(crate) gsi: Arc<Pool>,
    /// Counts registrations, to give each a different key tag.
    tags: Atomic<u32>,
}

impl Numbers {
    /// Commands have 20 bits for a number.
    const BITS: u8 = 20;

    fn new(capabilities: &Capabilities) -> Result<Self> {
        let below = |limit: u32| limit.min(1 << Self::BITS);
        let after_gsi = Qpn::GSI.0 + 1;
        Ok(Self {
            pds: Pool::new(1..limits::MAX_PD)?,
            // An adapter in iWARP mode may report none, and no pool is empty.
            ahs: Pool::new(1..power(capabilities.log2_address_handles.max(1), Self::BITS))?,
            regions: Pool::new(1..below(capabilities.regions()))?,
            cqs: Pool::new(1..below(capabilities.completion_queues()))?,
            qps: Pool::new(after_gsi..below(capabilities.queue_pairs()))?,
            gsi: Pool::new(Qpn::GSI.0..after_gsi)?,
            tags: Atomic::new(0),
        })
    }

    /// Takes the index of a new region or window, and makes its first key.
    pub(crate) fn take_key(&self) -> Result<(Number, Key)> {
        let number = Number::take(&self.regions)?;
        let key = Key::new(number.get(), self.tags.fetch_add(1, Relaxed) as u8);
        Ok((number, key))
    }
}

const KNOWN_FEATURES: u32 = extended::FEATURE_CORE
    | extended::FEATURE_CHAINS
    | extended::FEATURE_HINTS
    | extended::FEATURE_EVENT_HINTS;

/// What an adapter has beyond the base interface.
pub(crate) struct Extensions {
    limits: Limits,
    /// The numbers of shared receive queues.
    pub(crate) srqs: Arc<Pool>,
    pub(crate) chains: bool,
    pub(crate) hints: bool,
}

impl Extensions {
    fn enable(adapter: &Adapter<'_>, features: u32, sleep: &MaySleep) -> Result<Self> {
        adapter.execute(Enable { features }, sleep)?;
        let limits = Limits::decode(&adapter.execute(QueryLimits, sleep)?).map_err(garbled)?;
        let srqs = Pool::new(1..limits.shared_queues.min(1 << Numbers::BITS))?;
        Ok(Self {
            limits,
            srqs,
            chains: features & extended::FEATURE_CHAINS != 0,
            hints: features & extended::FEATURE_HINTS != 0,
        })
    }
}

/// One function of an adapter.
pub(crate) struct Ferrule<'a> {
    pub(crate) adapter: Arc<Adapter<'a>>,
    pub(crate) capabilities: Capabilities,
    pub(crate) numbers: Numbers,
    pub(crate) extensions: Option<Extensions>,
    /// Only in iWARP mode.
    pub(crate) requests: Option<Arc<Task<Requests>>>,
    gids: Pin<KBox<Mutex<Gids>>>,
    firmware: Firmware,
    address: [u8; 6],
}

impl<'a> Ferrule<'a> {
    pub(crate) fn new(
        pdev: &'a pci::Device<Bound>,
        vectors: u32,
        monitor: &Waker,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let registers = Registers::new(pdev)?;
        if matches!(registers.read(regs::VERSION)?, 0 | u32::MAX) {
            return Err(ENODEV);
        }
        let requests = match Protocol::try_from(u64::from(registers.read(regs::PROTOCOL)?)) {
            Ok(Protocol::RoceV2) => None,
            Ok(Protocol::Iwarp) => Some(Requests::start(monitor)?),
            Err(_) => {
                dev_err!(pdev, "the adapter is in neither RoCEv2 nor iWARP mode\n");
                return Err(ENODEV);
            }
        };
        let (low, high) = (
            registers.read(regs::MAC_LOW)?,
            registers.read(regs::MAC_HIGH)?,
        );

        let adapter = Adapter::start(registers, vectors, monitor, sleep)?;
        let capabilities =
            Capabilities::decode(&adapter.execute(QueryDevice, sleep)?).map_err(garbled)?;
        if capabilities.context_doorbells {
            let page_shift = Some(limits::PAGE_SHIFT);
            adapter.execute(ConfigureDevice { page_shift }, sleep)?;
        }
        let offer = Announcement::find(|offset| pdev.config_space().try_read32(offset).ok());
        let features = offer.map_or(0, |offer| offer.features & KNOWN_FEATURES);
        let extensions = (features & extended::FEATURE_CORE != 0)
            .then(|| Extensions::enable(&adapter, features, sleep));
        Ok(Self {
            extensions: extensions.transpose()?,
            firmware: Firmware::decode(&adapter.execute(QueryFirmware, sleep)?).map_err(garbled)?,
            numbers: Numbers::new(&capabilities)?,
            gids: KBox::pin_init(new_mutex!(Gids::default()), GFP_KERNEL)?,
            address: regs::mac_from_registers(low, high),
            requests,
            capabilities,
            adapter,
        })
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.requests.is_some()
    }

    /// The best format that the adapter has, and so that of kernel queues.
    pub(crate) fn format(&self) -> Format {
        match self.extensions {
            Some(_) => Format::Extended,
            None => Format::Base,
        }
    }

    /// The format of the queues of `context`, or else of the kernel's.
    pub(crate) fn format_for(&self, context: Option<&Context<'_>>) -> Format {
        context.map_or(self.format(), |context| context.granted().format())
    }

    /// Runs a `command` that has the adapter write a set of counters, and returns their words.
    fn fetch_counters<C: Into<Command>>(
        &self,
        command: impl FnOnce(GetStats) -> C,
        sleep: &MaySleep,
    ) -> Result<[u64; Stats::WORDS]> {
        let buffer = Words::zeroed(self.adapter.pdev().as_ref(), Stats::WORDS)?;
        let place = GetStats {
            address: DmaAddress(buffer.address()),
            length: (Stats::WORDS * 8) as u32,
        };
        self.adapter.execute(command(place), sleep)?;
        Ok(core::array::from_fn(|at| buffer.load(at).unwrap_or(0)))
    }
}

impl<'a> Provider for Ferrule<'a> {
    type OwnerModule = crate::LocalModule;
    type Context = Context<'a>;
    type Pd = Pd;
    type Mr = Mr<'a>;
    type Cq = Cq<'a>;
    type Qp = Qp<'a>;
    type Srq = Srq<'a>;

    const NAME: &'static CStr = c"ferrule";
    const DESCRIPTION: &'static str = "Ferrule on an Elastic RDMA Adapter";
    const DRIVER_ID: DriverId = DriverId(abi::DRIVER_ID);
    const ABI_VERSION: u32 = abi::VERSION;

    fn verbs(&self) -> Verbs<Self> {
        let protocol = match (self.is_iwarp(), self.format()) {
            (true, _) => Verbs::iwarp(),
            (false, Format::Base) => Verbs::roce(),
            (false, Format::Extended) => Verbs::roce().with_multicast(),
        };
        let base = protocol.with_fast_registration().with_counters();
        match self.format() {
            Format::Base => base,
            Format::Extended => base
                .with_shared_queues()
                .with_windows()
                .with_reregistration()
                .with_dma_bufs()
                .with_cq_resize()
                .with_moderation()
                .with_context_import(),
        }
    }

    fn attributes(&self, context: Option<&Context<'a>>) -> Attributes {
        let all = match (self.format_for(context), &self.extensions) {
            (Format::Extended, Some(extensions)) => self.extended_attributes(extensions),
            _ => self.base_attributes(),
        };
        match self.is_iwarp() {
            true => attributes::for_iwarp(all),
            false => all,
        }
    }

    fn port(&self) -> Port {
        Port {
            address: self.address,
            // A path has eight bits for its GID's index.
            gids: power(self.capabilities.log2_gids, 8) as u16,
            max_message: limits::MAX_MESSAGE,
        }
    }

    fn set_mtu(&self, mtu: u32, sleep: &MaySleep) {
        if let Err(error) = self.adapter.execute(ConfigureMtu { mtu }, sleep) {
            dev_warn!(
                self.adapter.pdev(),
                "cannot set the MTU to {mtu}: {error:?}\n"
            );
        }
    }

    fn set_running(device: &rdma::Device<Self>, running: bool, sleep: &MaySleep) {
        if !device.is_iwarp() {
            device.withhold_gids(!running, sleep);
        } else if !running {
            // The adapter has no way to pause a stream.
            device.qps().for_each(|qp| qp.cut_off());
        }
    }
}

impl Counters for Ferrule<'_> {
    fn counter_names(&self) -> impl Iterator<Item = &'static CStr> {
        let more = WireStats::NAMES
            .iter()
            .filter(|_| self.format() == Format::Extended);
        Iterator::chain(Stats::NAMES.iter(), more).copied()
    }

    fn read_counters(&self, values: &mut [u64], sleep: &MaySleep) -> Result {
        let stats = Stats::decode(&self.fetch_counters(|base| base, sleep)?).map_err(garbled)?;
        let more = match self.format() {
            Format::Base => WireStats::default(),
            Format::Extended => {
                let words = self.fetch_counters(|base| GetWireStats { base }, sleep)?;
                WireStats::decode(&words).map_err(garbled)?
            }
        };
        for (place, value) in values
            .iter_mut()
            .zip(Iterator::chain(stats.values().into_iter(), more.values()))
        {
            *place = value;
        }
        Ok(())
    }
}
