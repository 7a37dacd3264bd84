// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command queue.
//!
//! A command has the *slot* on which its ring index falls until the adapter replies. Its caller has
//! a *mailbox* until it has read that reply, so a caller that is slow to run leaves the ring free.
//! Replies may come in any order, and whoever looks first delivers them all: the interrupt handler
//! or a caller. So commands also work with no interrupts.

use crate::{
    registers::Registers,
    ring::Ring,
    timeout::Timeout, //
};
use ferrule_hw::{
    cmd::{
        self,
        Command,
        Reply, //
    },
    doorbell::WorkDoorbell,
    queue::CompletionQueue,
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
    new_spinlock_irq,
    prelude::*,
    sync::{
        SetOnce,
        SpinLockIrq, //
    },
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
use kernel_ext::sync::{
    MaySleep,
    TimedCompletion, //
};
use rdma::trace;

/// Blocks in the command ring, and entries in the reply ring.
const DEPTH: Depth = Depth::fixed::<9>();
const SLOTS: usize = DEPTH.entries() as usize / cmd::BLOCKS as usize;

const MAILBOXES: usize = SLOTS;
/// The mailboxes that sleepers may take. The rest are for callers that cannot wait for a sleeper.
const SLEEPERS: usize = MAILBOXES / 2;

/// The seconds for which a caller that can sleep waits for the adapter.
const SLEEPING_SECONDS: u32 = 15;
/// The seconds for which a caller spins, which are too few to be reported as a lockup.
const SPINNING_SECONDS: u32 = 5;
/// How long it polls first. Most replies come sooner than an interrupt could report them.
const POLLING_TIME: Delta = Delta::from_micros(100);
/// How often a sleeper looks for itself, in case no interrupt comes.
const LOOK_EVERY: Msecs = 5;
const PAUSE: Delta = Delta::from_micros(10);

/// Why a command has no reply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    /// The adapter did not answer, and may yet do anything.
    Silent,
    /// The adapter wrote a reply that answers no command, so none can be believed.
    Garbled,
}

/// A command that the adapter has yet to answer.
#[derive(Clone, Copy)]
struct InFlight {
    index: u16,
    /// `None` if nobody wants the reply.
    mailbox: Option<usize>,
}

#[derive(Clone, Copy)]
enum Mailbox {
    Free,
    Awaited { asleep: bool },
    Answered(Reply),
}

struct State {
    producer: u16,
    slots: KVec<Option<InFlight>>,
    mailboxes: KVec<Mailbox>,
    replies: CompletionQueue,
    interrupts: u8,
    /// Whether an interrupt has been asked for, and has not come.
    armed: bool,
    /// Whether each reply must have all 16 bits of a pending command's index. Otherwise an index may
    /// wrap at the ring's size, and a reply that answers no command is skipped.
    exact: bool,
}

fn slot_of(index: u16) -> usize {
    usize::from(index / cmd::BLOCKS) % SLOTS
}

#[pin_data]
pub(crate) struct Commands {
    ring: Ring,
    reply_ring: Ring,
    #[pin]
    state: SpinLockIrq<State>,
    /// Why nobody waits for the adapter any more. Callers that give up keep their mailboxes.
    failure: SetOnce<Failure>,
    /// Wakes the sleeper of each mailbox.
    #[pin]
    answered: [TimedCompletion; MAILBOXES],
}

impl Commands {
    pub(crate) fn new(registers: &Registers<'_>) -> Result<impl PinInit<Self, Error>> {
        let ring = Ring::new(registers.pdev, DEPTH, BLOCK_WORDS)?;
        let reply_ring = Ring::new(registers.pdev, DEPTH, BLOCK_WORDS)?;
        let state = State {
            producer: 0,
            slots: KVec::from_elem(None, SLOTS, GFP_KERNEL)?,
            mailboxes: KVec::from_elem(Mailbox::Free, MAILBOXES, GFP_KERNEL)?,
            replies: CompletionQueue::new(Cqn(0), DEPTH),
            interrupts: 0,
            // None is asked for until the first call of `interrupted`.
            armed: true,
            exact: false,
        };
        Ok(try_pin_init!(Self {
            ring,
            reply_ring,
            state <- new_spinlock_irq!(state),
            failure: SetOnce::new(),
            answered <- pin_init::pin_init_array_from_fn(|_| TimedCompletion::new()),
        }))
    }

    /// Ends every wait for the adapter, present or future.
    pub(crate) fn give_up(&self, why: Failure) {
        self.failure.populate(why);
    }

    /// Has any reply that does not name a pending command exactly count as a failure.
    pub(crate) fn expect_exact_replies(&self) {
        self.state.lock().exact = true;
    }

    fn check(&self) -> Result<(), Failure> {
        self.failure.copy().map_or(Ok(()), Err)
    }

    /// Tells the adapter where the rings are.
    pub(crate) fn place(&self, registers: &Registers<'_>) -> Result {
        registers.place(&self.ring, regs::COMMAND_RING, regs::COMMAND_RECORD)?;
        registers.place(&self.reply_ring, regs::REPLY_RING, regs::REPLY_RECORD)?;
        registers.write(regs::COMMAND_DEPTH, DEPTH.entries())
    }

    /// Delivers new replies.
    fn collect(&self, state: &mut State, registers: &Registers<'_>) {
        for _ in 0..DEPTH.entries() {
            let Some(words) = state.replies.pop(&self.reply_ring) else {
                return;
            };
            let answered = Reply::decode(&words).ok().and_then(|reply| {
                let matches = |command: &mut InFlight| !state.exact || command.index == reply.index;
                Some((state.slots[slot_of(reply.index)].take_if(matches)?, reply))
            });
            let (command, reply) = match answered {
                Some(answered) => answered,
                None if state.exact => return self.give_up(Failure::Garbled),
                None => continue,
            };
            trace::reply(
                registers.pdev.as_ref(),
                reply.index.into(),
                reply.error.into(),
            );
            if let Some(mailbox) = command.mailbox {
                if let Mailbox::Awaited { asleep: true } = state.mailboxes[mailbox] {
                    self.answered[mailbox].complete();
                }
                state.mailboxes[mailbox] = Mailbox::Answered(reply);
            }
        }
    }

    /// Asks for an interrupt for the next reply, or at once for one that has not been collected.
    fn arm(&self, state: &mut State, registers: &Registers<'_>) {
        if !core::mem::replace(&mut state.armed, true) {
            let doorbell = state.replies.arm(false, state.interrupts);
            state.interrupts = state.interrupts.wrapping_add(1);
            registers.ring(&self.reply_ring, regs::REPLY_DOORBELL, doorbell);
        }
    }

    /// Collects replies, and asks for another interrupt if a caller still sleeps.
    pub(crate) fn interrupted(&self, registers: &Registers<'_>) -> Result<(), Failure> {
        let state = &mut *self.state.lock();
        self.collect(state, registers);
        state.armed = false;
        let sleeps = |mailbox: &Mailbox| matches!(mailbox, Mailbox::Awaited { asleep: true });
        if state.mailboxes.iter().any(sleeps) {
            self.arm(state, registers);
        }
        self.check()
    }

    /// Writes `command` to the ring, if its slot is free.
    fn issue(
        &self,
        state: &mut State,
        registers: &Registers<'_>,
        command: &Command,
        mailbox: Option<usize>,
    ) -> Option<()> {
        self.collect(state, registers);
        let index = state.producer;
        let slot @ None = &mut state.slots[slot_of(index)] else {
            return None;
        };
        *slot = Some(InFlight { index, mailbox });
        state.producer = index.wrapping_add(cmd::BLOCKS);
        trace::command(registers.pdev.as_ref(), index.into(), command.name());
        store_blocks(&self.ring, DEPTH, index.into(), &command.encode(index));
        let (producer, qpn) = (state.producer, Qpn(0));
        let [doorbell] = WorkDoorbell { producer, qpn }.encode();
        registers.ring(&self.ring, regs::COMMAND_DOORBELL, doorbell);
        Some(())
    }

    /// Takes a mailbox.
    ///
    /// How soon one is free depends on the scheduling of other callers, which processes control. So
    /// a sleeper waits for as long as it takes, and never blames the adapter.
    fn mailbox(
        &self,
        registers: &Registers<'_>,
        sleep: Option<&MaySleep>,
    ) -> Result<usize, Failure> {
        let may_sleep = sleep.is_some();
        let take = || {
            let mailboxes = &mut self.state.lock().mailboxes;
            let mut usable = mailboxes
                .iter()
                .take(if may_sleep { SLEEPERS } else { MAILBOXES });
            let mailbox = usable.rposition(|mailbox| matches!(mailbox, Mailbox::Free))?;
            mailboxes[mailbox] = Mailbox::Awaited { asleep: false };
            Some(mailbox)
        };
        if !may_sleep {
            return self.retry(registers, take, None, |_| ());
        }
        loop {
            self.check()?;
            match take() {
                Some(mailbox) => return Ok(mailbox),
                None => fsleep(Delta::from_millis(1)),
            }
        }
    }

    /// Runs `command`, and returns its reply. It spins unless it may `sleep`.
    pub(crate) fn execute(
        &self,
        registers: &Registers<'_>,
        command: &Command,
        sleep: Option<&MaySleep>,
    ) -> Result<Reply, Failure> {
        let mailbox = self.mailbox(registers, sleep)?;
        let issue = || self.issue(&mut self.state.lock(), registers, command, Some(mailbox));
        self.retry(registers, issue, sleep, |_| fsleep(PAUSE))?;

        let take = || {
            let state = &mut *self.state.lock();
            self.collect(state, registers);
            let Mailbox::Answered(reply) = state.mailboxes[mailbox] else {
                return None;
            };
            state.mailboxes[mailbox] = Mailbox::Free;
            Some(reply)
        };
        let issued = Instant::<Monotonic>::now();
        let nap = |sleep: &MaySleep| {
            if issued.elapsed() < POLLING_TIME {
                return kernel::processor::cpu_relax();
            }
            let mut state = self.state.lock();
            if let Mailbox::Awaited { asleep } = &mut state.mailboxes[mailbox] {
                *asleep = true;
                self.arm(&mut state, registers);
                drop(state);
                _ = self.answered[mailbox].wait_timeout(LOOK_EVERY, sleep);
            }
        };
        self.retry(registers, take, sleep, nap)
    }

    /// Issues `command` from any context, and does not wait for its reply.
    pub(crate) fn submit(
        &self,
        registers: &Registers<'_>,
        command: &Command,
    ) -> Result<(), Failure> {
        let issue = || self.issue(&mut self.state.lock(), registers, command, None);
        self.retry(registers, issue, None, |_| ())
    }

    /// Repeats `attempt` until it works or time runs out, with a `nap` between if it may `sleep`.
    fn retry<R>(
        &self,
        registers: &Registers<'_>,
        attempt: impl Fn() -> Option<R>,
        sleep: Option<&MaySleep>,
        nap: impl Fn(&MaySleep),
    ) -> Result<R, Failure> {
        let mut timeout = Timeout::start(sleep.map_or(SPINNING_SECONDS, |_| SLEEPING_SECONDS));
        loop {
            // Read first, so that a thread that was held up gets one more attempt.
            let late = timeout.has_expired(registers);
            let outcome = attempt();
            self.check()?;
            match (outcome, sleep) {
                (Some(result), _) => return Ok(result),
                (None, _) if late => return Err(Failure::Silent),
                (None, Some(sleep)) => nap(sleep),
                (None, None) => udelay(PAUSE),
            }
        }
    }
}
