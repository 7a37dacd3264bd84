// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Polling of busy uplinks by the engine's thread, in the manner of Linux's NAPI.
//!
//! An idle uplink has a thread that waits for its next frame. That thread does not read the frame,
//! but lends its receiver to the engine. The engine then reads the uplink in every round, and writes
//! what the socket could not take before, so that no frame passes between threads. It returns the
//! receiver when the uplink falls silent, and before it sleeps.

use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::time::Duration;

use crate::backend::{Loan, Receiver};
use crate::queue::Record;
use crate::switch::{Ingress, Switch};

/// A busy engine returns the receiver of an uplink that has been silent for this long.
const SILENCE: Duration = Duration::from_millis(1);

/// Has the engine receive a port's frames, and returns the error that ends the connection.
pub(crate) fn receive(
    switch: &Switch,
    port: usize,
    receiver: impl Receiver + 'static,
) -> io::Error {
    let lend = |mut receiver: Box<dyn Receiver>| {
        receiver.wait()?;
        let (owner, returned) = mpsc::sync_channel(1);
        switch.lend(Loan {
            port,
            receiver,
            owner,
        });
        // The channel closes if the engine is dropped.
        (returned.recv()).unwrap_or_else(|_| Err(ErrorKind::ConnectionReset.into()))
    };
    let mut receiver: Box<dyn Receiver> = Box::new(receiver);
    loop {
        match lend(receiver) {
            Ok(returned) => receiver = returned,
            Err(error) => return error,
        }
    }
}

struct Polled {
    loan: Loan,
    /// When the uplink last had a frame.
    last_frame: Duration,
    error: Option<io::Error>,
}

/// The uplinks that an engine is polling.
#[derive(Default)]
pub struct PolledUplinks {
    uplinks: Vec<Polled>,
    is_busy: bool,
}

impl PolledUplinks {
    /// Returns whether no uplink is being polled.
    pub fn is_empty(&self) -> bool {
        self.uplinks.is_empty()
    }

    /// Returns whether [`Self::poll`] should be called again at once.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Starts to poll the uplinks whose receivers have been lent since the last call.
    pub fn adopt(&mut self, switch: &Switch, now: Duration) {
        for loan in switch.take_loans() {
            self.is_busy = true;
            self.uplinks.push(Polled {
                loan,
                last_frame: now,
                error: None,
            });
        }
    }

    /// Reads each uplink once. A RoCEv2 frame that the switch would only divert to a device is passed
    /// to `deliver` where it lies, with the index of the device's switch port. Every other frame
    /// enters the switch.
    pub fn poll<'a>(
        &'a mut self,
        switch: &Switch,
        now: Duration,
        mut deliver: impl FnMut(usize, Record<'a>),
    ) {
        self.release_if(switch, |uplink| {
            uplink.error.is_some() || now > uplink.last_frame + SILENCE
        });
        self.is_busy = false;
        for uplink in &mut self.uplinks {
            let mut ingress = Ingress::new(switch, uplink.loan.port, now);
            let result = uplink.loan.receiver.poll(&mut |record| {
                (uplink.last_frame, self.is_busy) = (now, true);
                if let Some(port) = ingress.admit(&record) {
                    deliver(port, record);
                }
            });
            self.is_busy |= result.is_err();
            uplink.error = result.err();
        }
    }

    /// Returns every receiver to its uplink's thread.
    pub fn release(&mut self, switch: &Switch) {
        self.release_if(switch, |_| true);
        self.is_busy = false;
    }

    fn release_if(&mut self, switch: &Switch, is_due: impl Fn(&Polled) -> bool) {
        while let Some(index) = self.uplinks.iter().position(&is_due) {
            let Polled { loan, error, .. } = self.uplinks.swap_remove(index);
            switch.end_loan(loan.port);
            // The channel has room, and its thread is waiting.
            let _ = loan.owner.try_send(error.map_or(Ok(loan.receiver), Err));
        }
    }
}
