// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An iWARP queue pair: its connection, and the states that follow from it.
//!
//! After the handover the socket carries no data. It stays open to keep the port, to hear the peer
//! close, and to close in turn. Every end takes one path: [`Session::close`].

mod handover;

use super::{
    state::ALL_RIGHTS,
    Qp, //
};
use crate::{
    cm::{
        reported,
        Attempt,
        Channel,
        Peer,
        Progress, //
    },
    device::Ferrule,
    module_parameters,
    mr::rights, //
};
use ferrule_hw::{
    cmd::{
        IwarpState,
        ModifyIwarpQp,
        QpCookie, //
    },
    extended::SetIwarpAccess,
    mpa::{
        self,
        Kind,
        Terms, //
    }, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Mutex,
        MutexGuard, //
    }, //
};
use kernel_ext::{
    sync::MaySleep,
    task::{
        Deadline,
        Job,
        Waker, //
    },
    tcp::Stream, //
};
use rdma::{
    iw::{
        self,
        Accept,
        Connect,
        Connecting,
        Connection,
        Endpoint, //
    },
    mr::Access,
    qp::{
        Attributes,
        Change,
        State, //
    }, //
};

/// Dropping one closes its socket, then tells its consumer.
#[derive(Default)]
enum Link {
    #[default]
    None,
    Connecting(KBox<Attempt>, Connecting),
    Connected {
        channel: Channel,
        _consumer: Connection,
    },
}

/// What a queue pair has only in iWARP mode.
#[pin_data]
pub(super) struct Iwarp {
    waker: Waker,
    /// The adapter has the extensions: standard MPA, IPv6, and a query.
    extended: bool,
    congestion_control: u8,
    cookie: Atomic<u32>,
    /// The adapter has reported a failure.
    failed: AtomicFlag,
    /// The network device has been set down since the job last ran.
    cut_off: AtomicFlag,
    #[pin]
    link: Mutex<Link>,
}

impl Iwarp {
    pub(super) fn new(device: &Ferrule<'_>, waker: &Waker) -> Result<Pin<KBox<Self>>> {
        let iwarp = pin_init!(Self {
            waker: waker.clone(),
            extended: device.extensions.is_some(),
            congestion_control: device.capabilities.congestion_control,
            cookie: Atomic::new(0),
            failed: AtomicFlag::new(false),
            cut_off: AtomicFlag::new(false),
            link <- new_mutex!(Link::None),
        });
        KBox::pin_init(iwarp, GFP_KERNEL)
    }

    pub(super) fn set_cookie(&self, QpCookie { cookie }: QpCookie) {
        self.cookie.store(cookie, Relaxed);
    }

    /// What this end brings to a connection for which its consumer asks for `depths`.
    fn local(
        &self,
        iw::IrdOrd {
            ird: incoming,
            ord: outgoing,
        }: iw::IrdOrd,
    ) -> mpa::Local {
        mpa::Local {
            crc: self.extended && module_parameters::mpa_crc.value(),
            has_crc: self.extended,
            depths: mpa::Depths { incoming, outgoing },
            erdma: mpa::Erdma {
                cookie: self.cookie.load(Relaxed),
                congestion_control: self.congestion_control,
                ..Default::default()
            },
        }
    }
}

/// An iWARP queue pair, locked.
pub(super) struct Session<'s, 'a> {
    qp: &'s Qp<'a>,
    iwarp: &'s Iwarp,
    link: MutexGuard<'s, Link>,
    known: MutexGuard<'s, Attributes>,
    sleep: &'s MaySleep,
}

impl<'a> Qp<'a> {
    /// Locks it, if it is an iWARP queue pair.
    pub(super) fn session<'s>(&'s self, sleep: &'s MaySleep) -> Option<Session<'s, 'a>> {
        let iwarp = self.iwarp.as_deref()?;
        Some(Session {
            qp: self,
            iwarp,
            known: self.attributes.lock(),
            link: iwarp.link.lock(),
            sleep,
        })
    }

    /// Notes, in any context, that the adapter has stopped it. Its connection then has to end.
    pub(crate) fn failed(&self) {
        if let Some(iwarp) = &self.iwarp {
            if !iwarp.failed.xchg(true, Relaxed) {
                iwarp.waker.wake();
            }
        }
    }

    /// Has its connection end, if it has one.
    pub(crate) fn cut_off(&self) {
        if let Some(iwarp) = &self.iwarp {
            iwarp.cut_off.store(true, Relaxed);
            iwarp.waker.wake();
        }
    }
}

impl Session<'_, '_> {
    fn state(&self) -> State {
        // iWARP's queue pairs are born idle, which verbs calls initialised.
        self.known.state.unwrap_or(State::Init)
    }

    fn tell(&self, state: IwarpState) -> Result {
        let command = ModifyIwarpQp {
            qpn: self.qp.qpn(),
            state,
            ..ModifyIwarpQp::default()
        };
        let next = match state {
            IwarpState::Idle => State::Reset,
            IwarpState::Error => State::Error,
            _ => State::SendDrained,
        };
        if let Some(teardown) = &self.qp.teardown {
            teardown.note(state);
        }
        self.qp.change(command, next, self.sleep)
    }

    /// Follows a change that the adapter has made.
    fn enter(&mut self, state: State) {
        self.known.state = Some(state);
        self.qp.modified(state, None);
    }

    /// Stops the queue pair and flushes it, then ends its connection, even if the adapter refuses.
    fn close(&mut self, mut how: IwarpState) -> Result {
        // Only a connection can be closed.
        if self.state() != State::ReadyToSend {
            how = IwarpState::Error;
        }
        let mut result = Ok(());
        if self.state() != State::Error {
            result = self.tell(how);
            if result.is_err() && how != IwarpState::Error {
                result = self.tell(IwarpState::Error);
            }
            self.enter(State::Error);
        }
        *self.link = Link::None;
        result
    }

    fn abort(&mut self) {
        let _ = self.close(IwarpState::Error);
    }

    fn reset(&mut self) -> Result {
        // A card has no known way back to IDLE, so a queue pair that has been used stays in ERROR.
        if !self.iwarp.extended {
            return match (self.state(), &*self.link) {
                (State::Init | State::ReadyToReceive, Link::None) => self.open(State::Init),
                _ => self.close(IwarpState::Error),
            };
        }
        if self.state() != State::Reset || !matches!(*self.link, Link::None) {
            // The adapter forgets posted requests only on the way from an error.
            self.close(IwarpState::Error)?;
            self.tell(IwarpState::Idle)?;
            self.iwarp.failed.store(false, Relaxed);
            *self.known = Attributes::default();
            self.enter(State::Reset);
        }
        Ok(())
    }

    /// Checks that it can take a connection, and moves it out of the reset state.
    fn prepare(&mut self) -> Result {
        match (self.state(), &*self.link) {
            (State::Reset, Link::None) => self.open(State::Init),
            (State::Init | State::ReadyToReceive, Link::None) => Ok(()),
            _ => Err(EINVAL),
        }
    }

    /// Moves among the states before a connection, which are all one to the adapter.
    fn open(&mut self, next: State) -> Result {
        // After a reset, the first command has the adapter restart the rings.
        if self.state() == State::Reset {
            self.tell(IwarpState::Idle)?;
        }
        self.enter(next);
        Ok(())
    }

    pub(super) fn modify(&mut self, change: &Change) -> Result {
        use State::{
            Error,
            Init,
            ReadyToReceive,
            ReadyToSend,
            Reset,
            SendDrained, //
        };

        let new = change.on_iwarp();
        if new.rate_limit.is_some() {
            return Err(EOPNOTSUPP);
        }
        match (self.state(), new.state) {
            (_, Some(Reset)) => return self.reset(),
            (_, Some(Error)) => return self.close(IwarpState::Error),
            (_, Some(SendDrained)) => return self.close(IwarpState::Closing),
            (Reset | Init | ReadyToReceive, Some(next @ (Init | ReadyToReceive))) => {
                self.open(next)?;
            }
            // Only a connection makes it ready to send.
            (ReadyToSend, Some(ReadyToSend)) | (_, None) => {}
            _ => return Err(EINVAL),
        }
        new.access.map_or(Ok(()), |access| self.set_access(access))
    }

    fn set_access(&mut self, mut access: Access) -> Result {
        // rdma_cm gives a new queue pair no rights, and never corrects that for a process that
        // goes on to connect it. So before there is a connection, none stands for the default.
        let is_default = self.state() != State::ReadyToSend && !access.intersects(ALL_RIGHTS);
        // iWARP's verbs have no flag for atomics, so rdma_cm asks only for reads and writes.
        let is_everything = access.contains(Access::REMOTE_READ.with(Access::REMOTE_WRITE));
        if is_default || is_everything || !self.qp.applies_attributes {
            access = access.with(ALL_RIGHTS);
        }
        // The adapter starts with every right, so most connections need no command.
        if rights(access) != rights(self.known.access.unwrap_or(ALL_RIGHTS))
            && self.qp.applies_attributes
        {
            let (qpn, access) = (self.qp.qpn(), rights(access));
            (self.qp.live.adapter).execute(SetIwarpAccess { qpn, access }, self.sleep)?;
        }
        self.known.access = Some(access);
        Ok(())
    }

    pub(super) fn query(&mut self) -> Result<Attributes> {
        // A consumer can see a failed completion before the interrupt comes.
        let mut actual = Attributes::default();
        if self.iwarp.extended && self.state() == State::ReadyToSend {
            self.qp.refresh(&mut actual, self.sleep)?;
        }
        if actual.state == Some(State::Error) || self.iwarp.failed.load(Relaxed) {
            self.abort();
        }
        Ok(Attributes {
            state: Some(self.state()),
            access: self.known.access.or(Some(ALL_RIGHTS)),
            ..*self.known
        })
    }

    /// Gives the adapter `stream`, on which this end has yet to send `unsent` bytes.
    fn hand_over(&mut self, stream: &mut Stream, unsent: u32, terms: &Terms) -> Result {
        let mut position = stream.sequence_numbers();
        position.send = position.send.wrapping_add(unsent);
        let command = handover::command(self.qp.qpn(), stream.addresses(), position, terms);
        self.qp.live.adapter.execute(command, self.sleep)?;
        self.known.max_dest_rd_atomic = Some(terms.depths.incoming);
        self.known.max_rd_atomic = Some(terms.depths.outgoing);
        self.enter(State::ReadyToSend);
        Ok(())
    }

    fn connect(&mut self, call: Connect<'_>) -> Result {
        let (ends, standard) = (call.addresses, self.iwarp.extended);
        if ends.remote.is_ipv6() && !standard {
            return Err(EAFNOSUPPORT);
        }
        self.prepare()?;
        let (local, mut private_data) = (self.iwarp.local(call.ird_ord), KVec::new());
        private_data.extend_from_slice(call.private_data, GFP_KERNEL)?;
        let place = KBox::new_uninit(GFP_KERNEL)?;

        let (consumer, network) = call.begin();
        let attempt = place.write(Attempt::new(network, ends, local, standard, private_data));
        *self.link = Link::Connecting(attempt, consumer);
        self.iwarp.waker.wake();
        Ok(())
    }

    fn accept(&mut self, device: &Ferrule<'_>, call: Accept<'_>) -> Result {
        self.prepare()?;
        let (mut channel, request) = device
            .requests
            .as_ref()
            .ok_or(EINVAL)?
            .take(call.request_id)?;
        if channel.peer(self.sleep) != Peer::Quiet {
            return Err(ECONNRESET);
        }
        channel.stream.watch(&self.iwarp.waker)?;
        let (reply, terms) = self.iwarp.local(call.ird_ord).accept(&request);

        // The peer may send as soon as it has the reply, so the adapter must be ready first.
        let sleep = self.sleep;
        let hand_over = |stream: &mut Stream, unsent| self.hand_over(stream, unsent, &terms);
        let _consumer = (channel.send_after(&reply, call.private_data, hand_over, sleep))
            .and_then(|()| call.establish(reported(terms.depths)))
            .inspect_err(|_| self.abort())?;
        *self.link = Link::Connected { channel, _consumer };
        Ok(())
    }

    /// Ends an attempt that the peer has accepted.
    fn establish(&mut self, mut channel: Channel, terms: &Terms, consumer: Connecting) {
        let peer = channel.peer(self.sleep);
        let ready = match peer {
            Peer::Quiet => self.hand_over(&mut channel.stream, 0, terms),
            // It has accepted and then disconnected, so the consumer hears of both.
            Peer::Gone => self.close(IwarpState::Closing),
            Peer::Early => Err(EPROTO),
        };
        if let Err(error) = ready {
            return consumer.fail(error, &[]);
        }
        let (ends, depths) = (channel.stream.addresses(), reported(terms.depths));
        match consumer.establish(ends, depths, channel.private_data(Kind::Reply)) {
            Ok(_consumer) if peer == Peer::Quiet => {
                *self.link = Link::Connected { channel, _consumer };
            }
            _ => self.abort(),
        }
    }

    fn advance(&mut self) -> Option<Deadline> {
        let cut_off = self.iwarp.cut_off.xchg(false, Relaxed);
        if self.iwarp.failed.load(Relaxed) || (cut_off && self.state() == State::ReadyToSend) {
            self.abort();
        }
        if let Link::Connected { channel, .. } = &mut *self.link {
            let _ = match channel.peer(self.sleep) {
                Peer::Quiet => Ok(()),
                Peer::Gone => self.close(IwarpState::Closing),
                Peer::Early => self.close(IwarpState::Error),
            };
            return None;
        }
        let Link::Connecting(mut attempt, consumer) = core::mem::take(&mut *self.link) else {
            return None;
        };
        match attempt.advance(&self.iwarp.waker, self.sleep) {
            Ok(Progress::Waiting(deadline)) => {
                *self.link = Link::Connecting(attempt, consumer);
                return Some(deadline);
            }
            Ok(Progress::Accepted(channel, terms)) => self.establish(channel, &terms, consumer),
            Ok(Progress::Rejected(channel)) => {
                consumer.fail(ECONNREFUSED, channel.private_data(Kind::Reply));
            }
            // This is the one error that rdma_cm reports as an unreachable peer.
            Err(error) if error == EHOSTUNREACH || error == ENETUNREACH => {
                consumer.fail(ETIMEDOUT, &[]);
            }
            Err(error) => consumer.fail(error, &[]),
        }
        None
    }
}

impl Job for Qp<'_> {
    fn run(&self, _: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        self.session(sleep)?.advance()
    }
}

impl<'a> Endpoint<Ferrule<'a>> for Qp<'a> {
    fn connect(&self, _: &Ferrule<'a>, call: Connect<'_>, sleep: &MaySleep) -> Result {
        self.session(sleep).ok_or(EINVAL)?.connect(call)
    }

    fn accept(&self, device: &Ferrule<'a>, call: Accept<'_>, sleep: &MaySleep) -> Result {
        self.session(sleep).ok_or(EINVAL)?.accept(device, call)
    }

    fn abandon(&self, sleep: &MaySleep) {
        let Some(mut session) = self.session(sleep) else {
            return;
        };
        // With no connection there is nothing to stop, and a flush would only fill its queues.
        if session.state() != State::ReadyToSend {
            session.known.state = Some(State::Error);
        }
        session.abort();
    }
}
