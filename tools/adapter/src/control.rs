// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The control sockets. They are served in the broker's process, which may open the files that
//! orders name, and may reach QEMU's monitors.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ferrule_control::status::Status;
use ferrule_control::{Action, Cable, Order, PortSpec};
use ferrule_fabric::output;
use ferrule_qemu::{Monitor, netdev_id};

use crate::broker::{SharedSockets, lock};
use crate::guests::{self, Guest};
use crate::orders::{Request, Sender};

/// How long QEMU's monitor may take to answer.
const MONITOR_TIMEOUT: Duration = Duration::from_secs(20);
/// How long to wait after `accept` fails, so that a persistent error does not cause a busy loop.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// What the broker knows about a guest.
struct Known {
    guest: Guest,
    /// The listener on which the guest itself gives orders.
    listener: Option<Arc<UnixListener>>,
    /// The numbers of the ports whose carrier QEMU has been told to drop.
    down: BTreeSet<u8>,
}

struct State {
    adapter: Sender,
    sockets: SharedSockets,
    guests: BTreeMap<String, Known>,
}

/// Executes the orders of all control sockets, one at a time.
#[derive(Clone)]
pub(crate) struct Control(Arc<Mutex<State>>);

impl Control {
    pub(crate) fn new(adapter: UnixStream, sockets: SharedSockets) -> Self {
        Self(Arc::new(Mutex::new(State {
            adapter: Sender(BufReader::new(adapter)),
            sockets,
            guests: BTreeMap::new(),
        })))
    }

    /// Serves the host's socket, on which any number of clients may give any order.
    pub(crate) fn listen(&self, listener: UnixListener) -> io::Result<()> {
        let serve = |control: &Self, _: &Arc<UnixListener>, stream: UnixStream| {
            let control = control.clone();
            let serve = move || ferrule_control::serve(stream, |order| control.execute(order));
            thread::Builder::new().spawn(serve).map(drop)
        };
        self.accept(Arc::new(listener), serve)
    }

    /// Records a guest that the adapter has, and serves its own control socket if there is one.
    pub(crate) fn adopt(&self, guest: Guest, listener: Option<UnixListener>) -> io::Result<()> {
        self.adopt_in(&mut lock(&self.0), guest, listener)
    }

    fn adopt_in(
        &self,
        state: &mut State,
        guest: Guest,
        listener: Option<UnixListener>,
    ) -> io::Result<()> {
        let (listener, down) = (listener.map(Arc::new), BTreeSet::new());
        let known = Known {
            guest,
            listener: listener.clone(),
            down,
        };
        state.guests.insert(known.guest.name.clone(), known);
        // QEMU keeps one connection for as long as it runs, which may be longer than the guest has
        // its ports. Its entry, which has the other reference to the listener, is then gone.
        let serve = |control: &Self, listener: &Arc<UnixListener>, stream: UnixStream| {
            ferrule_control::serve(stream, |order: Order| match Arc::strong_count(listener) {
                1 => Err("this guest has been removed".into()),
                _ => control.execute(order.of_guest()?),
            })
        };
        listener.map_or(Ok(()), |listener| self.accept(listener, serve))
    }

    /// Starts a thread that passes each connection to `serve`, until the listener is shut down.
    fn accept(
        &self,
        listener: Arc<UnixListener>,
        serve: fn(&Self, &Arc<UnixListener>, UnixStream) -> io::Result<()>,
    ) -> io::Result<()> {
        let control = self.clone();
        let accept = move || {
            for stream in listener.incoming() {
                match stream.and_then(|stream| serve(&control, &listener, stream)) {
                    Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                    Err(_) => thread::sleep(ACCEPT_RETRY_DELAY),
                    Ok(()) => {}
                }
            }
        };
        thread::Builder::new().spawn(accept).map(drop)
    }

    fn execute(&self, order: Order) -> Result<Option<Status>, String> {
        let state = &mut *lock(&self.0);
        match order {
            Order::Status => return state.adapter.call(&Request::Status, &[]),
            Order::Check(action) => state.call(&Request::Check(action)),
            Order::Apply(action) => state.apply(action),
            Order::StartCapture(path) => state.start_capture(&path),
            Order::StopCapture if state.status()?.capture.is_none() => {
                Err("no capture is running".into())
            }
            Order::StopCapture => state.call(&Request::StopCapture),
            Order::AddPorts(ports) => self.add_ports(state, &ports),
            Order::RemovePorts(name) => state.remove_guest(name),
        }
        .map(|()| None)
    }

    fn add_ports(&self, state: &mut State, ports: &[PortSpec]) -> Result<(), String> {
        let is_taken = |name: &str| state.guests.contains_key(name);
        let guests = guests::group(ports, is_taken, std::iter::empty())?;
        let (mut created, mut listeners, mut controls) = (Vec::new(), Vec::new(), Vec::new());
        let mut add = || {
            let mut listen = |path: &std::path::PathBuf| {
                let mut sockets = lock(&state.sockets);
                let listener = sockets
                    .as_mut()
                    .ok_or("the adapter is ending")?
                    .listen(path);
                listener
                    .inspect(|_| created.push(path.clone()))
                    .map_err(|it| it.to_string())
            };
            for guest in &guests {
                for path in guest.data_sockets() {
                    listeners.push(listen(path)?);
                }
                controls.push(guest.control.as_ref().map(&mut listen).transpose()?);
            }
            let descriptors = Vec::from_iter(listeners.iter().map(AsFd::as_fd));
            state
                .adapter
                .call(&Request::AddGuests(guests.clone()), &descriptors)
        };
        if let Err(error) = add() {
            created.iter().for_each(|path| state.remove_socket(path));
            return Err(error);
        }
        (guests.into_iter().zip(controls))
            .try_for_each(|(guest, listener)| self.adopt_in(state, guest, listener))
            .map_err(|error| format!("the ports are added, but cannot take orders: {error}"))
    }
}

impl State {
    fn call(&mut self, request: &Request) -> Result<(), String> {
        self.adapter.call(request, &[]).map(drop)
    }

    fn status(&mut self) -> Result<Status, String> {
        Ok(self
            .adapter
            .call(&Request::Status, &[])?
            .unwrap_or_default())
    }

    fn remove_socket(&self, path: &Path) {
        if let Some(sockets) = &mut *lock(&self.sockets) {
            sockets.remove(path);
        }
    }

    fn apply(&mut self, action: Action) -> Result<(), String> {
        let moves_cables = matches!(
            action,
            Action::Link {
                cable: Some(Cable::Down | Cable::Up),
                ..
            } | Action::Kill { .. }
                | Action::Heal
        );
        let guest = action.target().map(|target| target.guest.clone());
        self.call(&Request::Apply(action))?;
        match moves_cables {
            true => self.update_carriers(guest.as_deref()),
            false => Ok(()),
        }
    }

    /// Makes the carrier of each Ethernet device follow its cable, for one guest or for all. QEMU
    /// does not derive that from the state of the socket.
    fn update_carriers(&mut self, only: Option<&str>) -> Result<(), String> {
        let mut result = Ok(());
        for port in self.status()?.ports {
            let known = self.guests.get_mut(&port.name.guest);
            let known = known.filter(|it| only.is_none_or(|only| only == it.guest.name));
            let (Some(Known { guest, down, .. }), Some(number)) = (known, port.name.port) else {
                continue;
            };
            // A pulled cable is always told, because QEMU may have been restarted.
            let is_news = port.connected && (!port.up || down.contains(&number.get()));
            if let Some(monitor) = guest.monitor.as_deref().filter(|_| is_news) {
                down.insert(number.get());
                match set_link(monitor, number.get(), port.up) {
                    Ok(()) if port.up => _ = down.remove(&number.get()),
                    Ok(()) => {}
                    Err(error) => {
                        let (name, monitor) = (&port.name, monitor.display());
                        result = Err(format!(
                            "the cable of {name} has moved, but QEMU's monitor {monitor} could not tell the guest: {error}"
                        ));
                    }
                }
            }
        }
        result
    }

    fn start_capture(&mut self, path: &Path) -> Result<(), String> {
        if let Some(running) = self.status()?.capture {
            return Err(format!("a capture in {} is running", running.display()));
        }
        let file = output::open_locked_now(path)
            .map_err(|error| format!("cannot write the capture {}: {error}", path.display()))?;
        let request = Request::StartCapture(path.into());
        self.adapter.call(&request, &[file.as_fd()]).map(drop)
    }

    fn remove_guest(&mut self, name: String) -> Result<(), String> {
        self.call(&Request::RemoveGuest(name.clone()))?;
        if let Some(Known {
            guest, listener, ..
        }) = self.guests.remove(&name)
        {
            (guest.data_sockets().chain(&guest.control)).for_each(|path| self.remove_socket(path));
            if let Some(listener) = listener {
                let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
            }
        }
        Ok(())
    }
}

/// Raises or drops the carrier of a guest's Ethernet device.
fn set_link(monitor: &Path, port: u8, up: bool) -> io::Result<()> {
    let socket = UnixStream::connect(monitor)?;
    socket.set_read_timeout(Some(MONITOR_TIMEOUT))?;
    let (netdev, state) = (netdev_id(port.into()), if up { "on" } else { "off" });
    match Monitor::new(socket)?.execute(&format!("set_link {netdev} {state}"))? {
        complaint if complaint.is_empty() => Ok(()),
        complaint => Err(io::Error::other(complaint)),
    }
}
