// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA device: how it starts, and what it offers.

mod attributes;
mod counters;
mod gids;
mod numbers;

use crate::{
    adapter::Adapter,
    cm::Requests,
    context::Context,
    cq::Cq,
    doorbells::KernelDoorbells,
    event::{
        self,
        LiveQueues, //
    },
    mr::Mr,
    number::Pool,
    pd::Pd,
    qp::Qp,
    registers::Registers,
    srq::Srq, //
};
use ferrule_hw::{
    abi,
    cmd::{
        Capabilities,
        ConfigureMtu,
        Firmware,
        QueryDevice,
        QueryFirmware,
        QueryLimits, //
    },
    extended::{
        self,
        Announcement,
        Enable,
        Format,
        Limits, //
    },
    limits,
    regs::{
        self,
        Protocol, //
    },
    Malformed, //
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
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex, //
    }, //
};
use kernel_ext::{
    sync::MaySleep,
    task::{
        Task,
        Waker, //
    }, //
};
use numbers::Numbers;
use rdma::{
    port::Port,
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

/// What an adapter has beyond the base interface.
pub(crate) struct Extensions {
    limits: Limits,
    /// The numbers of shared receive queues.
    pub(crate) srqs: Arc<Pool>,
    /// The mask of the features that have been enabled.
    features: u32,
}

impl Extensions {
    fn enable(adapter: &Adapter<'_>, features: u32, sleep: &MaySleep) -> Result<Self> {
        adapter.set_extended();
        adapter.execute(Enable { features }, sleep)?;
        let limits = Limits::decode(&adapter.execute(QueryLimits, sleep)?).map_err(garbled)?;
        let srqs = Pool::new(1..limits.shared_queues.min(1 << Numbers::BITS))?;
        Ok(Self {
            limits,
            srqs,
            features,
        })
    }
}

/// One function of an adapter.
pub(crate) struct Ferrule<'a> {
    pub(crate) adapter: Arc<Adapter<'a>>,
    _event_queues: LiveQueues<'a>,
    pub(crate) capabilities: Capabilities,
    pub(crate) doorbells: KernelDoorbells,
    pub(crate) numbers: Numbers,
    pub(crate) extensions: Option<Extensions>,
    /// Only in iWARP mode.
    pub(crate) requests: Option<Arc<Task<Requests>>>,
    gids: Pin<KBox<Mutex<Gids>>>,
    /// Whether the log has said what a process loses with rdma-core's provider.
    pub(crate) stock_provider_reported: AtomicFlag,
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
        let _event_queues = event::create_queues(&adapter, sleep)?;
        let capabilities =
            Capabilities::decode(&adapter.execute(QueryDevice, sleep)?).map_err(garbled)?;
        let firmware =
            Firmware::decode(&adapter.execute(QueryFirmware, sleep)?).map_err(garbled)?;
        let doorbells = KernelDoorbells::configure(&adapter, &capabilities, sleep)?;
        let offer = Announcement::find(|offset| pdev.config_space().try_read32(offset).ok());
        let features = offer.map_or(0, |offer| offer.features & extended::ALL_FEATURES);
        let extensions = (features & extended::FEATURE_CORE != 0)
            .then(|| Extensions::enable(&adapter, features, sleep));
        Ok(Self {
            extensions: extensions.transpose()?,
            stock_provider_reported: AtomicFlag::new(false),
            firmware,
            numbers: Numbers::new(&capabilities, adapter.is_extended())?,
            gids: KBox::pin_init(new_mutex!(Gids::default()), GFP_KERNEL)?,
            address: regs::mac_from_registers(low, high),
            requests,
            capabilities,
            doorbells,
            _event_queues,
            adapter,
        })
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.requests.is_some()
    }

    /// Whether the adapter has `feature`, which is one of the `extended::FEATURE_` constants.
    pub(crate) fn has(&self, feature: u32) -> bool {
        (self.extensions.as_ref()).is_some_and(|extensions| extensions.features & feature != 0)
    }

    /// Whether the adapter applies the attributes of a queue pair that is in `format`.
    pub(crate) fn applies_attributes(&self, format: Format) -> bool {
        self.has(extended::FEATURE_ATTRIBUTES) || (format == Format::Extended && !self.is_iwarp())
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
    const DRIVER_ID: DriverId = DriverId::Erdma;
    const ABI_VERSION: u32 = abi::VERSION;

    fn verbs(&self) -> Verbs<Self> {
        let protocol = match (self.is_iwarp(), self.format()) {
            (true, _) => Verbs::iwarp(),
            (false, Format::Base) => Verbs::roce(),
            (false, Format::Extended) => Verbs::roce().with_multicast(),
        };
        let base = protocol
            .with_fast_registration()
            .with_counters()
            .with_performance_counters();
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
        let mut all = match (self.format_for(context), &self.extensions) {
            (Format::Extended, Some(extensions)) => self.extended_attributes(extensions),
            _ => self.base_attributes(),
        };
        if context.is_none() && !self.has(extended::FEATURE_REGIONS) {
            // A larger page takes more entries of a fast region's table than the limit allows for.
            all.page_sizes &= 2 * kernel::page::PAGE_SIZE as u64 - 1;
        }
        // The core also gives the kernel's limits to the stock provider, which has none of these
        // objects. No kernel consumer of an Ethernet port reads their limits.
        if !context.is_some_and(|context| context.granted().has(abi::FEATURE_AH_NUMBER)) {
            (
                all.max_ah,
                all.max_mw,
                all.max_mcast_grp,
                all.max_mcast_qp_attach,
            ) = (0, 0, 0, 0);
        }
        match self.is_iwarp() {
            true => attributes::for_iwarp(all),
            false => all,
        }
    }

    fn port(&self) -> Port {
        Port {
            mac: self.address,
            // A path has eight bits for its GID's index.
            gid_table_len: power(self.capabilities.log2_gids, 8) as u16,
            max_msg_size: limits::MAX_MESSAGE,
        }
    }

    fn set_mtu(&self, mtu: u32, sleep: &MaySleep) {
        match self.adapter.execute(ConfigureMtu { mtu }, sleep) {
            Ok(_) => self.adapter.mtu.store(mtu, Relaxed),
            Err(error) => dev_warn!(
                self.adapter.pdev(),
                "cannot set the MTU to {mtu}: {error:?}\n"
            ),
        }
    }

    fn set_running(device: &rdma::Device<Self>, running: bool, sleep: &MaySleep) {
        match (device.is_iwarp(), device.format()) {
            (false, Format::Extended) => device.withhold_gids(!running, sleep),
            // A card sees its own link, and no other driver takes GIDs from it for this.
            (false, Format::Base) => {}
            // The adapter has no way to pause a stream.
            (true, _) if !running => device.qps().for_each(|qp| qp.cut_off()),
            (true, _) => {}
        }
    }
}
