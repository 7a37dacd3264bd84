// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The running adapter: starting it, running commands on it, and stopping it when it fails.

pub(crate) mod destroy;

use crate::{
    io::{
        cmdq::{
            CommandError,
            CommandQueue, //
        },
        eq::EventRings,
        registers::Registers, //
    },
    prelude::*, //
};
use destroy::Orphan;
use ferrule_hw::{
    cmd::{
        self,
        Command, //
    },
    regs,
    Malformed, //
};
use kernel::{
    device::Bound,
    pci,
    sync::atomic::{
        Acquire,
        Release, //
    }, //
};
use kernel_ext::task::Waker;

const INIT_TIMEOUT_SECONDS: u32 = 10;

/// An adapter whose command queue has been started. Every [`HwObject`] holds a reference to it.
///
/// [`HwObject`]: super::hw_object::HwObject
#[pin_data]
pub(crate) struct Adapter<'a> {
    /// This field is dropped first, so that the adapter has stopped before its rings are freed.
    pub(crate) registers: Registers<'a>,
    #[pin]
    commands: CommandQueue,
    pub(crate) eqs: EventRings,
    /// The objects that a card has refused to destroy, oldest first.
    #[pin]
    orphans: SpinLockIrq<KVec<Orphan>>,
    /// True if the adapter has the extensions. The extensions have a specification, and any
    /// departure from it is a failure. From a card, the driver tolerates whatever upstream's driver
    /// tolerates.
    extended: AtomicFlag,
    /// The Ethernet MTU that the adapter last accepted for its first port.
    pub(crate) mtu: Atomic<u32>,
    /// True once [`Self::stop`] has disabled bus mastering. Only a new probe enables it again.
    stopped: AtomicFlag,
    /// Schedules the monitor, the job that checks the adapter's health.
    pub(crate) monitor: Waker,
}

/// The data that the reply to a successful command carries.
type ReplyData = [u64; 2];

impl<'a> Adapter<'a> {
    /// Starts the command queue, and allocates a CEQ ring for each of `vectors` completion vectors.
    pub(super) fn start(
        registers: Registers<'a>,
        vectors: u32,
        monitor: &Waker,
        sleep: &MaySleep,
    ) -> Result<Arc<Self>> {
        let adapter = try_pin_init!(Self {
            registers,
            commands <- CommandQueue::new(registers)?,
            eqs: EventRings::new(registers.pdev, vectors)?,
            orphans <- new_spinlock_irq!(KVec::new()),
            extended: AtomicFlag::new(false),
            mtu: Atomic::new(0),
            stopped: AtomicFlag::new(false),
            monitor: monitor.clone(),
        });
        let adapter = Arc::pin_init(adapter, GFP_KERNEL)?;

        // The adapter is given the rings only now, because from here on an error stops the adapter
        // before the rings are freed.
        let (registers, pdev) = (&adapter.registers, adapter.pdev());
        (registers.reset_if_needed(sleep))
            .inspect_err(|error| dev_err!(pdev, "the adapter did not reset: {error:?}\n"))?;
        adapter.commands.configure(registers)?;
        adapter.eqs.configure(registers)?;
        (registers.control(regs::INIT, INIT_TIMEOUT_SECONDS, sleep))
            .inspect_err(|error| dev_err!(pdev, "the adapter did not start: {error:?}\n"))?;
        Ok(adapter)
    }

    pub(crate) fn pdev(&self) -> &'a pci::Device<Bound> {
        self.registers.pdev
    }

    /// Records that the adapter has the extensions, and holds it to their specification from now
    /// on.
    pub(super) fn set_extended(&self) {
        self.extended.store(true, Release);
        self.commands.set_strict();
    }

    pub(crate) fn is_extended(&self) -> bool {
        self.extended.load(Acquire)
    }

    /// Resets the adapter, disables its bus mastering, and fails all pending and future commands.
    ///
    /// This may be called in any context. Returns false if the adapter had already been stopped.
    pub(crate) fn stop(&self) -> bool {
        if self.is_stopped() {
            return false;
        }
        // Without a reset a card may keep its queues, and the next kernel would inherit them.
        let _ = self.registers.write(regs::CONTROL, regs::RESET);
        kernel_ext::pci::stop_dma(self.pdev());
        let is_first = !self.stopped.xchg(true, Release);
        self.commands.fail(CommandError::NoReply);
        self.monitor.wake();
        is_first
    }

    /// Stops an adapter that can no longer be trusted to end its DMA when told to, and logs `why`.
    pub(crate) fn stop_on_error(&self, why: &str) {
        if self.stop() {
            dev_err!(self.pdev(), "the adapter {why}; it has been stopped\n");
        }
    }

    /// Returns whether the adapter has been stopped, and so can no longer reach memory.
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Acquire)
    }

    /// Fails with `EIO` if the adapter has been stopped.
    pub(crate) fn check_running(&self) -> Result {
        match self.is_stopped() {
            true => Err(EIO),
            false => Ok(()),
        }
    }

    /// Logs that the adapter wrote something that cannot be decoded, and returns `EIO`.
    pub(crate) fn malformed(&self, error: Malformed) -> Error {
        if ratelimit() {
            dev_err!(self.pdev(), "bad data from the adapter: {error:?}\n");
        }
        EIO
    }

    /// Handles a malformed EQE or CQE. Returns true if the caller should skip it and carry on.
    ///
    /// A card's entry is skipped, as upstream's driver skips it. An extended adapter is stopped,
    /// because the entry may have replaced one that a consumer waits for.
    pub(crate) fn tolerate_entry(&self, error: Malformed) -> bool {
        self.malformed(error);
        if self.is_extended() {
            self.stop_on_error("wrote a malformed EQE or CQE");
        }
        !self.is_extended()
    }

    /// Calls `action` with the command queue, and stops the adapter if that fails.
    fn with_commands<R>(
        &self,
        action: impl FnOnce(&CommandQueue) -> Result<R, CommandError>,
    ) -> Result<R> {
        self.check_running()?;
        action(&self.commands).map_err(|error| {
            self.stop_on_error(match error {
                CommandError::NoReply => "did not answer a command",
                CommandError::UnexpectedReply => "answered a command that it was not given",
            });
            EIO
        })
    }

    /// Delivers new command replies. The first call also lets the command queue use interrupts.
    pub(crate) fn handle_replies(&self) {
        // `with_commands` has stopped the adapter if this fails, and there is no caller to tell.
        let _ = self.with_commands(|commands| commands.handle_interrupt(&self.registers));
    }

    /// Runs a command, spinning if `sleep` is `None`, and logs a refusal by the adapter.
    ///
    /// A refusal whose code is not known becomes the error `unknown`. After any error, the adapter
    /// holds no reference to anything that the command named.
    fn run(&self, command: Command, unknown: Error, sleep: Option<&MaySleep>) -> Result<ReplyData> {
        let reply = self.with_commands(|queue| queue.execute(&self.registers, &command, sleep))?;
        let code = reply.error;
        if code == 0 {
            return Ok(reply.data);
        }
        // The meaning of a card's error codes is not known.
        let refusal = cmd::CommandError::try_from(u64::from(code)).ok();
        let refusal = refusal.filter(|_| self.is_extended());
        let (error, cause) = match refusal.map(cmd::CommandError::errno) {
            Some((errno, cause)) => (Error::from_errno(-errno), cause),
            None => (unknown, "unknown cause"),
        };
        if ratelimit() {
            let (pdev, name) = (self.pdev(), command.name());
            dev_warn!(
                pdev,
                "{name} was refused with code {code} ({cause}): {error:?}\n"
            );
        }
        Err(error)
    }

    /// Runs a command whose reply carries no data.
    pub(crate) fn execute(&self, command: impl Into<Command>, sleep: &MaySleep) -> Result {
        self.execute_or_spin(command, Some(sleep))
    }

    /// Runs a command whose reply carries no data, spinning if `sleep` is `None`.
    pub(crate) fn execute_or_spin(
        &self,
        command: impl Into<Command>,
        sleep: Option<&MaySleep>,
    ) -> Result {
        self.run(command.into(), EIO, sleep).map(drop)
    }

    /// Runs a command, and decodes the data in its reply with `decode`.
    pub(crate) fn query<R>(
        &self,
        command: impl Into<Command>,
        decode: impl FnOnce(&[u64]) -> Result<R, Malformed>,
        sleep: &MaySleep,
    ) -> Result<R> {
        decode(&self.run(command.into(), EIO, Some(sleep))?).map_err(|error| self.malformed(error))
    }

    /// Runs a command that is refused only when the adapter has run out of something, so that a
    /// refusal with an unknown code becomes `ENOMEM`.
    pub(crate) fn allocate(
        &self,
        command: impl Into<Command>,
        sleep: &MaySleep,
    ) -> Result<ReplyData> {
        self.run(command.into(), ENOMEM, Some(sleep))
    }

    /// Posts a command that names no memory, without waiting. This may be called in any context.
    pub(crate) fn post(&self, command: impl Into<Command>) -> Result {
        let command = command.into();
        self.with_commands(|commands| commands.post(&self.registers, &command))
    }
}
