// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accepting the connections that a program serves.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_chain::Program;
use ferrule_verbs::{Device, Domain, Event, EventChannel, Id, Memory, Token, wait_for};

use crate::instance::{Instance, Platform};
use crate::keepalive::Keepalive;

/// The time between two rounds of keepalives to the idle clients.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between two rounds that new clients of a full server cause.
const CENSUS_INTERVAL: Duration = Duration::from_millis(250);
/// How long a new client of a full server waits for keepalives to fail. It is longer than an RC
/// QP's retries, and shorter than the 20 s for which a client waits for an answer.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(15);
/// How often the server looks at the keepalives meanwhile.
const ADMISSION_POLL: Duration = Duration::from_millis(20);
/// The most clients that wait so.
const MAX_WAITING: usize = 1024;

/// What a [`Server`] offers.
pub struct Service {
    /// What runs for each request.
    pub program: Program,
    /// What its pointers point into.
    pub memory: Memory,
    /// What each client is told as it connects: up to 196 bytes.
    pub greeting: Vec<u8>,
    /// The most clients at once. Others are rejected, unless one of these turns out to have vanished.
    pub clients: usize,
}

/// Listens for clients. Dropping it disconnects them.
pub struct Server {
    clients: HashMap<Token, (Id, Instance)>,
    /// The connection requests that have not been answered, with the times when they came.
    waiting: VecDeque<(Id, Instant)>,
    /// When the idle clients were last sent a keepalive.
    last_keepalives: Instant,
    /// When all clients were last sent one, to find a place for a new client.
    last_census: Instant,
    listener: Id,
    events: Arc<EventChannel>,
    platform: Platform,
    service: Service,
}

/// Returns the first device that has chains.
fn any_device() -> io::Result<Device> {
    let mut outcome = Err(io::Error::other("there is no RDMA device"));
    for device in Device::all().unwrap_or_default() {
        outcome = outcome.or_else(|_| device.require_chains().map(|()| device));
    }
    outcome
}

impl Server {
    /// Listens at `address`. If that is no one device's, it serves the first that has chains.
    pub fn bind(address: SocketAddr, service: Service) -> io::Result<Self> {
        if address.ip().is_loopback() {
            return Err(io::Error::other("RDMA does not reach a loopback address"));
        }
        let (first, events) = (any_device()?, EventChannel::new()?);
        let listener = Id::listen(&events, address)?;
        let device = match address.ip().is_unspecified() {
            true => first,
            false => listener.device()?,
        };
        device.require_chains()?;
        Ok(Self {
            clients: HashMap::new(),
            waiting: VecDeque::new(),
            last_keepalives: Instant::now(),
            last_census: Instant::now(),
            listener,
            events,
            platform: Platform::new(Domain::new(device)?, service.memory.clone())?,
            service,
        })
    }

    /// Where it listens.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.listener.local_address()
    }

    /// Loads the program for `client`, and accepts it.
    fn start(&self, client: &mut Id) -> io::Result<Instance> {
        if client.device()? != self.platform.domain.device() {
            return Err(io::Error::other(
                "it serves another RDMA device than this address has",
            ));
        }
        let Service {
            program, greeting, ..
        } = &self.service;
        Instance::start(&self.platform, program, client, greeting).map_err(|error| {
            io::Error::new(error.kind(), format!("it cannot load its program: {error}"))
        })
    }

    /// Calls `send` for each client, and disconnects those for which that fails.
    fn send_keepalives(&mut self, send: fn(&mut Keepalive) -> io::Result<()>) {
        (self.clients).retain(|_, (_, instance)| send(&mut instance.keepalive).is_ok());
    }

    /// Whether a place may yet come free for a client that has waited `since` then.
    fn may_find_place(&mut self, since: Instant) -> bool {
        if self.last_census < since && self.last_census.elapsed() >= CENSUS_INTERVAL {
            self.last_census = Instant::now();
            self.send_keepalives(Keepalive::send);
            return true;
        }
        let pending = |(_, instance): &(Id, Instance)| instance.keepalive.is_pending();
        self.waiting.len() <= MAX_WAITING
            && since.elapsed() < ADMISSION_TIMEOUT
            && (self.last_census < since || self.clients.values().any(pending))
    }

    /// Accepts or rejects the oldest connection request, and returns whether it has done either.
    fn answer_request(&mut self, refused: &mut impl FnMut(io::Error)) -> io::Result<bool> {
        let limit = self.service.clients;
        let Some(&(_, since)) = self.waiting.front() else {
            return Ok(false);
        };
        let full = self.clients.len() >= limit;
        // A keepalive that fails ends the WAIT for it too. Its event comes first, so look last.
        if full && (self.may_find_place(since) || self.has_failure()?) {
            return Ok(false);
        }
        let Some((mut client, _)) = self.waiting.pop_front() else {
            return Ok(false);
        };
        let outcome = match full {
            true => Err(io::Error::other(format!(
                "it has its limit of {limit} clients"
            ))),
            false => self.start(&mut client),
        };
        match outcome {
            Ok(instance) => drop(self.clients.insert(client.token(), (client, instance))),
            Err(error) => {
                // This fails only if the client has gone.
                let _ = client.reject(&error.to_string());
                refused(error);
            }
        }
        Ok(true)
    }

    fn has_failure(&self) -> io::Result<bool> {
        Ok(wait_for([self.platform.failures.as_fd()], Some(Duration::ZERO))? == [true])
    }

    /// Admits clients, and disconnects those whose requests fail or that have vanished.
    /// It returns when the device fails.
    ///
    /// `refused` is told why a client has been turned away.
    pub fn run(&mut self, mut refused: impl FnMut(io::Error)) -> io::Error {
        loop {
            if let Err(error) = self.step(&mut refused) {
                return error;
            }
        }
    }

    fn step(&mut self, refused: &mut impl FnMut(io::Error)) -> io::Result<()> {
        if self.last_keepalives.elapsed() >= KEEPALIVE_INTERVAL {
            self.send_keepalives(Keepalive::send_if_idle);
            self.last_keepalives = Instant::now();
        }
        let timeout = match (self.answer_request(refused)?, self.waiting.is_empty()) {
            (_, true) => KEEPALIVE_INTERVAL.saturating_sub(self.last_keepalives.elapsed()),
            (true, false) => Duration::ZERO,
            (false, false) => ADMISSION_POLL,
        };
        let channels = [self.platform.failures.as_fd(), self.events.as_fd()];
        match wait_for(channels, Some(timeout))? {
            [true, _] => {
                let cq = self.platform.failures.next()?;
                (self.clients).retain(|_, (_, instance)| !instance.owns(cq));
            }
            [false, true] => match self.events.next()? {
                (_, Event::Request(client)) => self.waiting.push_back((client, Instant::now())),
                (token, Event::Ended(error)) if token == self.listener.token() => {
                    return Err(error);
                }
                (token, Event::Ended(_)) => {
                    self.clients.remove(&token);
                    self.waiting.retain(|(client, _)| client.token() != token);
                }
                _ => {}
            },
            [false, false] => {}
        }
        Ok(())
    }
}
