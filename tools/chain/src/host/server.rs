// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accepting the connections that a program serves.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use ferrule_verbs::{Device, Domain, Event, EventChannel, Id, Memory, Token, wait_for};

use super::instance::{Instance, Platform};
use crate::Program;

/// What a [`Server`] offers.
pub struct Service {
    /// What runs for each request.
    pub program: Program,
    /// What its pointers point into.
    pub memory: Memory,
    /// What each client is told as it connects: up to 196 bytes.
    pub greeting: Vec<u8>,
    /// The most clients at once. Others are rejected.
    pub clients: usize,
}

/// Listens for clients. Dropping it disconnects them.
pub struct Server {
    instances: HashMap<Token, Instance>,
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
        let (first, events) = (any_device()?, EventChannel::new()?);
        let listener = Id::listen(&events, address)?;
        let device = match address.ip().is_unspecified() {
            true => first,
            false => listener.device()?,
        };
        device.require_chains()?;
        Ok(Self {
            instances: HashMap::new(),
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

    fn admit(&mut self, client: Id) -> io::Result<()> {
        let (token, service) = (client.token(), &self.service);
        if self.instances.len() >= service.clients {
            let limit = service.clients;
            return Err(io::Error::other(format!("there are {limit} already")));
        }
        if client.device()? != self.platform.domain.device() {
            return Err(io::Error::other("it has come through another device"));
        }
        let instance = Instance::start(&self.platform, &service.program, client, &service.greeting);
        self.instances.insert(token, instance?);
        Ok(())
    }

    /// Admits clients, and disconnects those whose requests fail, until the device does.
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
        let channels = [self.platform.failures.as_fd(), self.events.as_fd()];
        if let [true, _] = wait_for(channels, None)? {
            let failed = self.platform.failures.next()?;
            (self.instances).retain(|_, instance| instance.failure() != failed);
            return Ok(());
        }
        match self.events.next()? {
            (_, Event::Request(client)) => self.admit(client).unwrap_or_else(refused),
            (token, Event::Ended(error)) if token == self.listener.token() => return Err(error),
            (token, Event::Ended(_)) => drop(self.instances.remove(&token)),
            _ => {}
        }
        Ok(())
    }
}
