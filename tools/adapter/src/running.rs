// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guests of a running adapter, and the threads that serve their sockets.

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrule_device::Profile;
use ferrule_engine::{Attached, Engine, Handle};
use ferrule_fabric::{Switch, stream};
use ferrule_transport::Mac;
use ferrule_vfio_user::Server;

use crate::broker::ConnectionBackup;
use crate::guests::{Adapter, Guest};

/// Starts a named thread.
pub(crate) fn spawn(
    name: String,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name).spawn(body)
}

/// The vfio-user connection of a device.
#[derive(Default)]
enum Connection {
    #[default]
    None,
    Open(Arc<UnixStream>),
    /// The device is being removed, so any connection ends at once.
    Refused,
}

impl Connection {
    /// Records a new connection, or the end of one.
    fn set(&mut self, stream: Option<&Arc<UnixStream>>) {
        match (&self, stream) {
            (Self::Refused, Some(stream)) => _ = stream.shutdown(Shutdown::Read),
            (Self::Refused, None) => {}
            (_, stream) => *self = stream.cloned().map_or(Self::None, Self::Open),
        }
    }

    /// Ends the connection once the commands that have arrived are answered, and refuses later ones.
    fn refuse(&mut self) {
        if let Self::Open(stream) = std::mem::replace(self, Self::Refused) {
            self.set(Some(&stream));
        }
    }
}

/// What serves one guest.
struct Served {
    attached: Attached,
    listeners: Vec<Arc<UnixListener>>,
    connections: Vec<Arc<Mutex<Connection>>>,
    threads: Vec<JoinHandle<()>>,
}

/// The guests of the adapter, by their names.
pub(crate) struct Guests {
    pub(crate) engine: Handle,
    pub(crate) switch: Arc<Switch>,
    profile: Profile,
    /// A backup for each index that a device may have.
    backups: Vec<ConnectionBackup>,
    served: HashMap<String, Served>,
}

impl Guests {
    pub(crate) fn new(
        engine: Handle,
        switch: Arc<Switch>,
        profile: Profile,
        backups: Vec<ConnectionBackup>,
    ) -> Self {
        let served = HashMap::new();
        Self {
            engine,
            switch,
            profile,
            backups,
            served,
        }
    }

    /// Runs `task` on the engine's thread.
    pub(crate) fn with_engine<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Engine, Duration) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        (self.engine.with(task)).unwrap_or_else(|| Err("the engine has stopped".into()))
    }

    /// Adds all of `guests`, or none. `listeners` has the [data sockets](Guest::data_sockets) of one
    /// guest after another.
    pub(crate) fn add(
        &mut self,
        guests: &[Guest],
        listeners: Vec<UnixListener>,
    ) -> Result<(), String> {
        let mut listeners = listeners.into_iter().map(Arc::new);
        for (done, guest) in guests.iter().enumerate() {
            let own = listeners.by_ref().take(guest.data_sockets().count());
            if let Err(error) = self.add_one(guest, own.collect()) {
                (guests[..done].iter()).try_for_each(|guest| self.remove(&guest.name))?;
                return Err(error);
            }
        }
        Ok(())
    }

    fn add_one(&mut self, guest: &Guest, listeners: Vec<Arc<UnixListener>>) -> Result<(), String> {
        let (name, nics) = (
            guest.name.clone(),
            Vec::from_iter(guest.adapters.iter().map(Adapter::nic)),
        );
        let mut served = Served {
            attached: self.with_engine(move |engine, _| engine.add_guest(&name, &nics))?,
            listeners,
            connections: Vec::new(),
            threads: Vec::new(),
        };
        let started = self.start(guest, &mut served);
        self.served.insert(guest.name.clone(), served);
        started.or_else(|error| {
            self.remove(&guest.name)?;
            Err(format!("cannot serve {}: {error}", guest.name))
        })
    }

    /// Starts a thread for each of a guest's listeners.
    fn start(&self, guest: &Guest, served: &mut Served) -> io::Result<()> {
        let mut listeners = served.listeners.iter().cloned();
        let ports = served.attached.ports.iter().zip(guest.ports());
        for ((&port, (_, path)), listener) in ports.zip(&mut listeners) {
            let (switch, path) = (Arc::clone(&self.switch), path.clone());
            let serve = move || stream::listen(&switch, port, &listener, &path);
            served.threads.push(spawn(format!("net{port}"), serve)?);
        }
        let adapters = guest.adapters.iter().filter(|it| it.pci.is_some());
        for ((&device, adapter), listener) in
            served.attached.devices.iter().zip(adapters).zip(listeners)
        {
            let too_many =
                || io::Error::other(format!("the limit is {} devices", self.backups.len()));
            let backup = self.backups.get(device).ok_or_else(too_many)?.clone();
            let server = Server {
                engine: self.engine.clone(),
                device,
                mac: Mac(adapter.ports[0].0),
                profile: self.profile,
                outstanding: backup.outstanding.clone(),
            };
            let connection = Arc::new(Mutex::new(Connection::None));
            served.connections.push(Arc::clone(&connection));
            let watch = move |stream: Option<&Arc<UnixStream>>| {
                backup.set_connection(stream.map(Arc::as_ref));
                (connection.lock().unwrap_or_else(PoisonError::into_inner)).set(stream);
            };
            let serve = move || server.listen(&listener, watch);
            served.threads.push(spawn(format!("pci{device}"), serve)?);
        }
        Ok(())
    }

    /// Disconnects a guest, and removes its ports and devices.
    pub(crate) fn remove(&mut self, name: &str) -> Result<(), String> {
        let served = self.served.remove(name);
        let served = served.ok_or_else(|| format!("there is no guest called {name}"))?;
        for listener in &served.listeners {
            let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
        }
        for connection in &served.connections {
            (connection.lock().unwrap_or_else(PoisonError::into_inner)).refuse();
        }
        (served.attached.ports.iter()).for_each(|port| self.switch.close_port(*port));
        served
            .threads
            .into_iter()
            .for_each(|thread| drop(thread.join()));
        self.with_engine(move |engine, now| {
            engine.remove_guest(&served.attached, now);
            Ok(())
        })
    }
}
