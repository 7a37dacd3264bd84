// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Service ID resolution, which finds the QPN and Q_Key of a UD service (IBTA section 12.11).

use rustix::io::Errno;
use zerocopy::FromZeros;

use super::connection::{Connection, State};
use super::mad::{Body, Header, SidrRep, SidrReq, U24};
use super::{Indication, Parameters};
use crate::abi::padded;
use crate::host::Host;
use crate::id::QpType;
use crate::path::{DEFAULT_PKEY, Path};

impl Connection {
    pub(crate) fn send_sidr_req(
        &mut self,
        private_data: &[u8],
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let req = SidrReq {
            request_id: self.local_id.into(),
            pkey: DEFAULT_PKEY.into(),
            reserved: 0.into(),
            service_id: self.service_id.into(),
            private_data: padded(private_data).ok_or(Errno::INVAL)?,
        };
        self.state = State::SidrReqSent(self.transmit(&req, 0, host));
        Ok(())
    }

    /// Returns the passive end for a SIDR_REQ that arrived by the reverse of `path`, and its offer.
    pub(super) fn from_sidr_req(path: Path, header: &Header, req: &SidrReq) -> (Self, Parameters) {
        let connection = Self {
            state: State::SidrReqReceived,
            remote_id: req.request_id.get(),
            tid: header.tid.get(),
            ..Self::new(0, QpType::Ud, path, req.service_id.get())
        };
        let offer = Parameters {
            private_data: req.private_data.to_vec(),
            ..Parameters::default()
        };
        (connection, offer)
    }

    pub(crate) fn accept_sidr(
        &mut self,
        offer: &Parameters,
        qkey: u32,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let [_, vendor_id_high @ .., vendor_id_low] = offer.ece.vendor_id.to_be_bytes();
        let rep = SidrRep {
            qpn: U24::new(offer.qpn),
            qkey: qkey.into(),
            vendor_id_high,
            vendor_id_low,
            ..self.sidr_rep(&offer.private_data)?
        };
        self.path
            .send(&rep.encode(self.tid, offer.ece.attr_mod), host);
        self.state = State::Idle;
        Ok(())
    }

    pub(crate) fn refuse_sidr(
        &mut self,
        status: u8,
        private_data: &[u8],
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let rep = self.sidr_rep(private_data)?;
        self.send(&SidrRep { status, ..rep }, host);
        self.state = State::Idle;
        Ok(())
    }

    fn sidr_rep(&self, private_data: &[u8]) -> Result<SidrRep, Errno> {
        let State::SidrReqReceived = self.state else {
            return Err(Errno::INVAL);
        };
        Ok(SidrRep {
            request_id: self.remote_id.into(),
            service_id: self.service_id.into(),
            private_data: padded(private_data).ok_or(Errno::INVAL)?,
            ..SidrRep::new_zeroed()
        })
    }

    pub(super) fn receive_sidr_rep(&mut self, rep: &SidrRep) -> Option<Indication> {
        let State::SidrReqSent(_) = self.state else {
            return None;
        };
        self.state = State::Idle;
        Some(Indication::SidrReply {
            status: rep.status,
            qpn: rep.qpn.get(),
            qkey: rep.qkey.get(),
            private_data: rep.private_data.to_vec(),
        })
    }
}
