// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command queue.
//!
//! A command occupies a *slot* of the command ring until the adapter replies. Its caller holds a
//! *mailbox* until it has read that reply, so a caller that is slow to be scheduled does not block
//! the ring. Replies may arrive in any order. Whoever polls the reply ring first, the interrupt
//! handler or a caller, delivers them all to their mailboxes, so commands also work without
//! interrupts.

use crate::{
    io::{
        registers::{
            timeout::Timeout,
            Registers, //
        },
        ring::Ring, //
    },
    prelude::*, //
};
use ferrule_hw::{
    cmd::{
        self,
        Command, //
    },
    doorbell,
    queue,
    regs,
    ring::{
        store_blocks,
        Depth,
        BLOCK_WORDS, //
    },
    Cqn,
    Qpn, //
};
use kernel::{
    sync::SetOnce,
    time::{
        delay::{
            fsleep,
            udelay, //
        },
        Delta,
        Instant,
        Monotonic,
        Msecs, //
    }, //
};
use kernel_ext::sync::TimedCompletion;
use rdma::trace;

/// The number of blocks in the command ring, and of entries in the reply ring.
const DEPTH: Depth = Depth::fixed::<9>();
/// The number of commands that fit in the command ring.
const SLOTS: usize = DEPTH.entries() as usize / cmd::BLOCKS as usize;

const MAILBOXES: usize = SLOTS;
/// The number of mailboxes that callers who can sleep may take. The rest are reserved for callers
/// in atomic context, which cannot wait for a sleeping task to release one.
const SLEEPER_MAILBOXES: usize = MAILBOXES / 2;

/// How long a caller that can sleep waits for the adapter.
const SLEEP_TIMEOUT_SECONDS: u32 = 15;
/// How long a caller in atomic context spins. This is too short to be reported as a lockup.
const SPIN_TIMEOUT_SECONDS: u32 = 5;
/// How long a caller polls before it sleeps. Most replies arrive sooner than an interrupt could
/// report them.
const POLL_WINDOW: Delta = Delta::from_micros(100);
/// How often a sleeping caller wakes to poll the reply ring, in case no interrupt comes.
const SLEEP_POLL_INTERVAL: Msecs = 5;
/// The delay between two attempts of a caller that spins, or that waits for a slot.
const RETRY_DELAY: Delta = Delta::from_micros(10);

/// The reason why a command has no reply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CommandError {
    /// The adapter did not reply. It may still run the command later.
    NoReply,
    /// The adapter wrote a reply that matches no pending command, so no reply can be trusted.
    UnexpectedReply,
}

/// A command to which the adapter has not yet replied.
#[derive(Clone, Copy)]
struct InFlight {
    /// The producer index at which the command was written.
    index: u16,
    /// The mailbox for the reply, or `None` if nobody waits for it.
    mailbox: Option<usize>,
}

#[derive(Clone, Copy)]
enum Mailbox {
    Free,
    Waiting { asleep: bool },
    Replied(cmd::Reply),
}

struct State {
    /// The producer index of the command ring, in blocks.
    producer: u16,
    slots: KVec<Option<InFlight>>,
    mailboxes: KVec<Mailbox>,
    /// The consumer of the reply ring, which has the layout of a CQ.
    replies: queue::CompletionQueue,
    /// The number of times that the reply ring has been armed, which its doorbell carries.
    arm_count: u8,
    /// True if an interrupt has been requested and has not yet come.
    armed: bool,
    /// True if a reply must carry all 16 bits of a pending command's index. Otherwise the index may
    /// wrap at the size of the ring, and a reply that matches no command is skipped.
    strict: bool,
}

/// Returns the slot of the command that was written at producer index `index`.
fn slot_of(index: u16) -> usize {
    usize::from(index / cmd::BLOCKS) % SLOTS
}

/// The command ring, the reply ring, and the callers that wait for replies.
#[pin_data]
pub(crate) struct CommandQueue {
    ring: Ring,
    reply_ring: Ring,
    #[pin]
    state: SpinLockIrq<State>,
    /// Once set, every command fails with this error. Callers that fail keep their mailboxes.
    error: SetOnce<CommandError>,
    /// For each mailbox, the completion on which its caller sleeps.
    #[pin]
    wakeups: [TimedCompletion; MAILBOXES],
}

impl CommandQueue {
    pub(crate) fn new(registers: &Registers<'_>) -> Result<impl PinInit<Self, Error>> {
        let ring = Ring::new(registers.pdev, DEPTH, BLOCK_WORDS)?;
        let reply_ring = Ring::new(registers.pdev, DEPTH, BLOCK_WORDS)?;
        let state = State {
            producer: 0,
            slots: KVec::from_elem(None, SLOTS, GFP_KERNEL)?,
            mailboxes: KVec::from_elem(Mailbox::Free, MAILBOXES, GFP_KERNEL)?,
            replies: queue::CompletionQueue::new(Cqn(0), DEPTH),
            arm_count: 0,
            // This keeps `arm` from requesting an interrupt before `handle_interrupt` has first
            // run.
            armed: true,
            strict: false,
        };
        Ok(try_pin_init!(Self {
            ring,
            reply_ring,
            state <- new_spinlock_irq!(state),
            error: SetOnce::new(),
            wakeups <- pin_init::pin_init_array_from_fn(|_| TimedCompletion::new()),
        }))
    }

    /// Makes every pending and future command fail with `error`, unless they fail already.
    pub(crate) fn fail(&self, error: CommandError) {
        self.error.populate(error);
    }

    /// Makes a reply that does not exactly match a pending command fail the whole queue.
    pub(crate) fn set_strict(&self) {
        self.state.lock().strict = true;
    }

    fn check(&self) -> Result<(), CommandError> {
        self.error.copy().map_or(Ok(()), Err)
    }

    /// Gives the adapter the addresses and the depth of the command ring and the reply ring.
    pub(crate) fn configure(&self, registers: &Registers<'_>) -> Result {
        registers.set_ring(&self.ring, regs::COMMAND_RING, regs::COMMAND_RECORD)?;
        registers.set_ring(&self.reply_ring, regs::REPLY_RING, regs::REPLY_RECORD)?;
        registers.write(regs::COMMAND_DEPTH, DEPTH.entries())
    }

    /// Moves new replies to their mailboxes, frees their slots, and wakes their callers.
    fn poll_replies(&self, state: &mut State, registers: &Registers<'_>) {
        for _ in 0..DEPTH.entries() {
            let Some(words) = state.replies.pop(&self.reply_ring) else {
                return;
            };
            let matched = cmd::Reply::decode(&words).ok().and_then(|reply| {
                let matches = |slot: &mut InFlight| !state.strict || slot.index == reply.index;
                Some((state.slots[slot_of(reply.index)].take_if(matches)?, reply))
            });
            let (command, reply) = match matched {
                Some(matched) => matched,
                None if state.strict => return self.fail(CommandError::UnexpectedReply),
                None => continue,
            };
            let device = registers.pdev.as_ref();
            trace::reply(device, reply.index.into(), reply.error.into());
            if let Some(mailbox) = command.mailbox {
                if let Mailbox::Waiting { asleep: true } = state.mailboxes[mailbox] {
                    self.wakeups[mailbox].complete();
                }
                state.mailboxes[mailbox] = Mailbox::Replied(reply);
            }
        }
    }

    /// Requests an interrupt for the next reply. The interrupt comes at once if a reply is already
    /// waiting.
    fn arm(&self, state: &mut State, registers: &Registers<'_>) {
        if !core::mem::replace(&mut state.armed, true) {
            let value = state.replies.arm(false, state.arm_count);
            state.arm_count = state.arm_count.wrapping_add(1);
            registers.ring_doorbell(&self.reply_ring, regs::REPLY_DOORBELL, value);
        }
    }

    /// Delivers new replies, and requests another interrupt if a caller is still asleep.
    pub(crate) fn handle_interrupt(&self, registers: &Registers<'_>) -> Result<(), CommandError> {
        let state = &mut *self.state.lock();
        self.poll_replies(state, registers);
        state.armed = false;
        let is_asleep = |mailbox: &Mailbox| matches!(mailbox, Mailbox::Waiting { asleep: true });
        if state.mailboxes.iter().any(is_asleep) {
            self.arm(state, registers);
        }
        self.check()
    }

    /// Writes `command` to the ring and rings the doorbell. Returns `None` if the next slot is
    /// busy.
    fn try_post(
        &self,
        registers: &Registers<'_>,
        command: &Command,
        mailbox: Option<usize>,
    ) -> Option<()> {
        let state = &mut *self.state.lock();
        self.poll_replies(state, registers);
        let index = state.producer;
        let slot @ None = &mut state.slots[slot_of(index)] else {
            return None;
        };
        *slot = Some(InFlight { index, mailbox });
        state.producer = index.wrapping_add(cmd::BLOCKS);
        trace::command(registers.pdev.as_ref(), index.into(), command.name());
        store_blocks(&self.ring, DEPTH, index.into(), &command.encode(index));
        let (producer, qpn) = (state.producer, Qpn(0));
        let [value] = doorbell::WorkDoorbell { producer, qpn }.encode();
        registers.ring_doorbell(&self.ring, regs::COMMAND_DOORBELL, value);
        Some(())
    }

    /// Waits for a free mailbox, and takes it.
    ///
    /// How soon one is free depends on the scheduling of other callers, which processes control. A
    /// caller that can sleep therefore waits without a timeout, so that the delay is not mistaken
    /// for a failure of the adapter.
    fn take_mailbox(
        &self,
        registers: &Registers<'_>,
        sleep: Option<&MaySleep>,
    ) -> Result<usize, CommandError> {
        let usable = sleep.map_or(MAILBOXES, |_| SLEEPER_MAILBOXES);
        let try_take = || {
            let mailboxes = &mut self.state.lock().mailboxes;
            let is_free = |mailbox: &Mailbox| matches!(mailbox, Mailbox::Free);
            let mailbox = mailboxes.iter().take(usable).rposition(is_free)?;
            mailboxes[mailbox] = Mailbox::Waiting { asleep: false };
            Some(mailbox)
        };
        if sleep.is_none() {
            return self.retry(registers, try_take, None, |_| ());
        }
        loop {
            self.check()?;
            match try_take() {
                Some(mailbox) => return Ok(mailbox),
                None => fsleep(Delta::from_millis(1)),
            }
        }
    }

    /// Runs `command`, and returns its reply. The wait spins if `sleep` is `None`.
    pub(crate) fn execute(
        &self,
        registers: &Registers<'_>,
        command: &Command,
        sleep: Option<&MaySleep>,
    ) -> Result<cmd::Reply, CommandError> {
        let mailbox = self.take_mailbox(registers, sleep)?;
        let try_post = || self.try_post(registers, command, Some(mailbox));
        self.retry(registers, try_post, sleep, |_| fsleep(RETRY_DELAY))?;

        let try_take_reply = || {
            let state = &mut *self.state.lock();
            self.poll_replies(state, registers);
            let Mailbox::Replied(reply) = state.mailboxes[mailbox] else {
                return None;
            };
            state.mailboxes[mailbox] = Mailbox::Free;
            Some(reply)
        };
        let posted = Instant::<Monotonic>::now();
        let wait = |sleep: &MaySleep| {
            if posted.elapsed() < POLL_WINDOW {
                return kernel::processor::cpu_relax();
            }
            let mut state = self.state.lock();
            if let Mailbox::Waiting { asleep } = &mut state.mailboxes[mailbox] {
                *asleep = true;
                self.arm(&mut state, registers);
                drop(state);
                _ = self.wakeups[mailbox].wait_timeout(SLEEP_POLL_INTERVAL, sleep);
            }
        };
        self.retry(registers, try_take_reply, sleep, wait)
    }

    /// Posts `command` without waiting for its reply. This may be called in any context.
    pub(crate) fn post(
        &self,
        registers: &Registers<'_>,
        command: &Command,
    ) -> Result<(), CommandError> {
        let try_post = || self.try_post(registers, command, None);
        self.retry(registers, try_post, None, |_| ())
    }

    /// Repeats `attempt` until it succeeds or times out. Between attempts this calls `wait`, or
    /// spins if `sleep` is `None`.
    fn retry<R>(
        &self,
        registers: &Registers<'_>,
        attempt: impl Fn() -> Option<R>,
        sleep: Option<&MaySleep>,
        wait: impl Fn(&MaySleep),
    ) -> Result<R, CommandError> {
        let seconds = sleep.map_or(SPIN_TIMEOUT_SECONDS, |_| SLEEP_TIMEOUT_SECONDS);
        let mut timeout = Timeout::start(seconds);
        loop {
            // The timeout is read first, so that a thread that was preempted gets one more attempt.
            let expired = timeout.has_expired(registers);
            let outcome = attempt();
            self.check()?;
            match (outcome, sleep) {
                (Some(result), _) => return Ok(result),
                (None, _) if expired => return Err(CommandError::NoReply),
                (None, Some(sleep)) => wait(sleep),
                (None, None) => udelay(RETRY_DELAY),
            }
        }
    }
}
