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
    regs, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    mmap::Mapper,
    pci::bar_page,
    sync::MaySleep,
    user::Udata, //
};

/// Those of the `asked` features that this driver can add to upstream's ABI on `device`.
fn features(device: &Ferrule<'_>, asked: u64) -> u64 {
    let extended = asked & abi::FEATURE_EXTENDED_QUEUES != 0;
    let flag = |has, feature| if has { feature } else { 0 };
    let more = (device.extensions.as_ref().filter(|_| extended)).map_or(0, |extensions| {
        abi::FEATURE_EXTENDED_QUEUES
            | flag(extensions.chains, abi::FEATURE_CHAINS)
            | flag(extensions.hints, abi::FEATURE_HINTS)
    });
    asked & (abi::FEATURE_AH_NUMBER | abi::FEATURE_CQ_STATUS | more)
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

        let doorbells = UserDoorbells::new(device, sleep)?;
        let records = Records::new()?;

        let pdev = device.adapter.pdev();
        let mut offer = |offset| mapper.offer(bar_page(pdev, regs::REGISTER_BAR, offset)?);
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
        data.refuse()?;
        data.reply(&self.reply.encode(), 0)
    }
}
