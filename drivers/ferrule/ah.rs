// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles.

use crate::{
    device::Ferrule,
    number::Number,
    pd::Pd, //
};
use ferrule_hw::{
    abi::{
        self,
        AhReply, //
    },
    cmd::{
        AddressVector,
        CreateAh,
        DestroyAh,
        Network, //
    },
    Ahn,
    Pdn, //
};
use kernel::prelude::*;
use kernel_ext::sync::MaySleep;
use rdma::{
    ah::{
        AddressHandles,
        Path, //
    },
    user::User, //
};

/// The adapter's form of `path`, for the flow between `local` and `remote`.
pub(crate) fn address_vector(path: &Path, local: u32, remote: u32) -> AddressVector {
    AddressVector {
        flow_label: path.flow_label,
        network: Network::of(&path.dgid.0),
        traffic_class: path.traffic_class,
        hop_limit: path.hop_limit,
        service_level: path.service_level,
        source_port: path.source_port(local, remote),
        gid_index: path.sgid_index.into(),
        mac: path.dmac,
        gid: path.dgid.0,
    }
}

pub(crate) struct Ah {
    number: Number,
    pdn: Pdn,
}

impl Ah {
    pub(crate) fn ahn(&self) -> Ahn {
        Ahn(self.number.get())
    }
}

impl AddressHandles for Ferrule<'_> {
    type Ah = Ah;

    fn create_ah(
        &self,
        pd: &Pd,
        path: &Path,
        user: Option<&User<'_, Self>>,
        sleep: Option<&MaySleep>,
    ) -> Result<Ah> {
        let ah = Ah {
            number: Number::take(&self.numbers.ahs)?,
            pdn: pd.pdn(),
        };
        let (pdn, ahn) = (ah.pdn, ah.ahn());
        if let Some(user) = user {
            // A handle is of no use to a provider that cannot learn its number.
            if !user.context.granted().has(abi::FEATURE_AH_NUMBER) {
                return Err(EOPNOTSUPP);
            }
            user.data.expect_empty()?;
            let reply = AhReply { ahn }.encode();
            user.data.reply(&reply, size_of_val(&reply))?;
        }
        let path = address_vector(path, ahn.0, pdn.0);
        self.adapter
            .execute_anywhere(CreateAh { pdn, ahn, path }, sleep)?;
        Ok(ah)
    }

    fn destroy_ah(&self, ah: &Ah, sleep: Option<&MaySleep>) {
        let (pdn, ahn) = (ah.pdn, ah.ahn());
        (self.adapter).destroy(DestroyAh { pdn, ahn }, ah.number.transfer(), sleep);
    }
}
