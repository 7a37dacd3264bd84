// SPDX-License-Identifier: GPL-2.0 OR MIT

//! User contexts. Each maps three doorbell pages, and has negotiated its features.

use crate::{
    device::Ferrule,
    doorbells::UserDoorbells,
    records::Records, //
};
use ferrule_hw::{
    abi::{
        self,
        ContextReply,
        Negotiation, //
    },
    extended,
    regs, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};
use kernel_ext::{
    pci::bar_page,
    sync::MaySleep, //
};
use rdma::{
    mmap::Mapper,
    user::Udata, //
};

/// Those of the `asked` features that this driver can add to upstream's ABI on `device`.
fn features(device: &Ferrule<'_>, asked: u64) -> u64 {
    let flag = |needed, feature| if device.has(needed) { feature } else { 0 };
    let more = match asked & abi::FEATURE_EXTENDED_QUEUES {
        0 => 0,
        _ => {
            flag(extended::FEATURE_CORE, abi::FEATURE_EXTENDED_QUEUES)
                | flag(extended::FEATURE_CHAINS, abi::FEATURE_CHAINS)
                | flag(extended::FEATURE_HINTS, abi::FEATURE_HINTS)
        }
    };
    asked & (abi::FEATURE_AH_NUMBER | abi::FEATURE_CQ_STATUS | more)
}

/// Says once what a process loses because it has loaded rdma-core's provider.
fn report_stock_provider(device: &Ferrule<'_>) {
    if device.extensions.is_none() || device.stock_provider_reported.xchg(true, Relaxed) {
        return;
    }
    let services = if device.is_iwarp() {
        ""
    } else {
        "UD, UC, multicast, "
    };
    dev_notice!(
        device.adapter.pdev(),
        "process {} uses rdma-core's erdma provider, and so has no {services}SRQs, memory windows \
         or extended verbs; run ferrule-install-provider on its root or environment\n",
        current!().group_leader().pid()
    );
}

pub(crate) struct Context<'a> {
    pub(crate) doorbells: UserDoorbells<'a>,
    pub(crate) records: Arc<Records>,
    /// What its process was told, for others that import it.
    reply: ContextReply,
}

impl Context<'_> {
    pub(crate) fn granted(&self) -> Negotiation {
        self.reply.granted
    }
}

impl<'a> rdma::context::Context<Ferrule<'a>> for Context<'a> {
    fn new(
        device: &Ferrule<'a>,
        data: &Udata<'_>,
        mut mapper: Mapper<'_>,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let asked = Negotiation::decode(&data.request::<[u64; 2]>(0)?).map_err(|_| EINVAL)?;
        let granted = match asked.is_signed() {
            true => Negotiation::new(features(device, asked.features)),
            false => Negotiation::default(),
        };

        if !granted.is_signed() {
            report_stock_provider(device);
        }

        let doorbells = UserDoorbells::new(device, sleep)?;
        let records = Records::new()?;

        let pdev = device.adapter.pdev();
        let mut offer = |offset| mapper.insert(bar_page(pdev, regs::REGISTER_BAR, offset)?);
        let [send, receive, completion] = doorbells.offsets;
        let reply = ContextReply {
            device_id: pdev.device_id().into(),
            send_doorbell_kind: abi::SEND_DOORBELL_PAGE,
            send_doorbell_entry: 0,
            send_doorbells: offer(send)?,
            receive_doorbells: offer(receive)?,
            completion_doorbells: offer(completion)?,
            granted,
        };
        data.reply(&reply.encode(), ContextReply::BASE_WORDS * 8)?;
        Ok(Self {
            doorbells,
            records,
            reply,
        })
    }

    fn describe(&self, data: &Udata<'_>) -> Result {
        data.expect_empty()?;
        data.reply(&self.reply.encode(), 0)
    }
}
