// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The running adapter, which every object shares.

use crate::{
    command::{
        Commands,
        Failure, //
    },
    event::Events,
    live::Retained,
    registers::Registers, //
};
use ferrule_hw::{
    cmd::{
        Command,
        Refusal, //
    },
    regs, //
};
use kernel::{
    device::Bound,
    pci,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Release, //
        },
        Arc, //
    }, //
};
use kernel_ext::{
    log::ratelimit,
    sync::MaySleep,
    task::Waker, //
};

#[pin_data]
pub(crate) struct Adapter<'a> {
    /// First, so that the adapter has stopped before its rings are freed.
    pub(crate) registers: Registers<'a>,
    #[pin]
    pub(crate) commands: Commands,
    pub(crate) events: Events,
    #[pin]
    pub(crate) retained: Retained,
    /// The adapter has the extensions. It then has a specification, so anything that it does beyond
    /// that is a failure. A card has none, and gets all the tolerance of upstream's driver.
    extended: AtomicFlag,
    /// The Ethernet MTU that it has been given.
    pub(crate) mtu: Atomic<u32>,
    /// The adapter is off the bus for good.
    abandoned: AtomicFlag,
    pub(crate) monitor: Waker,
}

impl<'a> Adapter<'a> {
    /// Starts the command queue, and allocates an event queue for each of `vectors` vectors.
    pub(crate) fn start(
        registers: Registers<'a>,
        vectors: u32,
        monitor: &Waker,
        sleep: &MaySleep,
    ) -> Result<Arc<Self>> {
        let adapter = try_pin_init!(Self {
            registers,
            commands <- Commands::new(registers)?,
            events: Events::new(registers.pdev, vectors)?,
            retained <- Retained::new(),
            extended: AtomicFlag::new(false),
            mtu: Atomic::new(0),
            abandoned: AtomicFlag::new(false),
            monitor: monitor.clone(),
        });
        let adapter = Arc::pin_init(adapter, GFP_KERNEL)?;

        // Only from here on does the adapter know of any memory.
        let registers = &adapter.registers;
        registers.reset_if_in_use(sleep)?;
        adapter.commands.place(registers)?;
        adapter.events.place(registers)?;
        registers.control(regs::INIT, 10, sleep)?;
        Ok(adapter)
    }

    pub(crate) fn pdev(&self) -> &'a pci::Device<Bound> {
        self.registers.pdev
    }

    /// Notes that the adapter has the extensions.
    pub(crate) fn set_extended(&self) {
        self.extended.store(true, Release);
        self.commands.expect_exact_replies();
    }

    pub(crate) fn is_extended(&self) -> bool {
        self.extended.load(Acquire)
    }

    /// Takes the adapter off the bus for good, from any context. Returns whether it was on it.
    pub(crate) fn stop(&self) -> bool {
        if self.is_abandoned() {
            return false;
        }
        // Without this a card may keep its queues, and the next kernel would inherit them.
        let _ = self.registers.write(regs::CONTROL, regs::RESET);
        kernel_ext::pci::stop_dma(self.pdev());
        let first = !self.abandoned.xchg(true, Release);
        self.commands.give_up(Failure::Silent);
        self.monitor.wake();
        first
    }

    /// Stops the adapter, because it can no longer be trusted to leave memory alone when told to.
    pub(crate) fn abandon(&self, why: &str) {
        if self.stop() {
            dev_err!(self.pdev(), "the adapter {why}; it has been stopped\n");
        }
    }

    /// Whether the adapter has been taken off the bus, and so uses no memory.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Acquire)
    }

    /// Fails with `EIO` if the adapter has been taken off the bus.
    pub(crate) fn check(&self) -> Result {
        match self.is_abandoned() {
            true => Err(EIO),
            false => Ok(()),
        }
    }

    /// Runs `action` on the command queue, and stops an adapter that has failed.
    fn attempt<R>(&self, action: impl FnOnce(&Commands) -> Result<R, Failure>) -> Result<R> {
        self.check()?;
        action(&self.commands).map_err(|failure| {
            self.abandon(match failure {
                Failure::Silent => "did not answer a command",
                Failure::Garbled => "answered a command that it was not given",
            });
            EIO
        })
    }

    /// Delivers new replies, after an interrupt or once there can be any.
    pub(crate) fn collect_replies(&self) {
        // A failure has been dealt with.
        let _ = self.attempt(|commands| commands.interrupted(&self.registers));
    }

    /// The error for a reply's `code`. What a card means by its codes is not known.
    fn errno(&self, code: u8) -> Option<Error> {
        let refusal = Refusal::try_from(u64::from(code)).ok();
        Some(match refusal.filter(|_| self.is_extended())? {
            Refusal::Invalid | Refusal::State => EINVAL,
            Refusal::Missing => ENOENT,
            Refusal::Exists => EEXIST,
            Refusal::Busy => EBUSY,
            Refusal::Exhausted => ENOMEM,
            Refusal::Fault => EFAULT,
        })
    }

    /// Runs a command, spinning unless it may `sleep`. A refusal whose cause is not known is the
    /// error `unknown`. After any error the adapter holds nothing that the command named.
    fn run(&self, command: Command, unknown: Error, sleep: Option<&MaySleep>) -> Result<[u64; 2]> {
        let reply = self.attempt(|commands| commands.execute(&self.registers, &command, sleep))?;
        if reply.error == 0 {
            return Ok(reply.data);
        }
        let (code, error) = (reply.error, self.errno(reply.error).unwrap_or(unknown));
        if ratelimit() {
            let name = command.name();
            dev_warn!(
                self.pdev(),
                "{name} was refused with code {code}: {error:?}\n"
            );
        }
        Err(error)
    }

    /// Runs a command, and returns its result.
    pub(crate) fn execute(
        &self,
        command: impl Into<Command>,
        sleep: &MaySleep,
    ) -> Result<[u64; 2]> {
        self.execute_anywhere(command, Some(sleep))
    }

    /// Runs a command whose one reason to be refused is that the adapter has run out of something.
    pub(crate) fn reserve(
        &self,
        command: impl Into<Command>,
        sleep: &MaySleep,
    ) -> Result<[u64; 2]> {
        self.run(command.into(), ENOMEM, Some(sleep))
    }

    /// Runs a command, spinning unless it may `sleep`.
    pub(crate) fn execute_anywhere(
        &self,
        command: impl Into<Command>,
        sleep: Option<&MaySleep>,
    ) -> Result<[u64; 2]> {
        self.run(command.into(), EIO, sleep)
    }

    /// Issues a command that names no memory, from any context, and does not wait.
    pub(crate) fn submit(&self, command: impl Into<Command>) -> Result {
        let command = command.into();
        self.attempt(|commands| commands.submit(&self.registers, &command))
    }
}
