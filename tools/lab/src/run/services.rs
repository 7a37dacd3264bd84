// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The connections to the supervisor, from the host's clients and from the guests' tools. Each has
//! its own thread, and what concerns the run's phases becomes an [`Event`].

use std::{
    io::{self, Read},
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    sync::mpsc::SyncSender,
    thread,
};

use ferrule_control::{Order, Orders, descriptor};

use super::{barrier::Waiter, fabric::Fabric, failure::Failure, outcome::Outcome, paths};
use crate::{
    guest_id::GuestId,
    protocol::{
        self, HostRequest, LAB_SOCKET,
        mux::{Mux, Service},
    },
};

/// The most bytes in the name of a barrier.
const MAX_NAME: u64 = 4096;

/// Something that has happened in one guest.
pub(super) enum GuestEvent {
    Connected(Mux),
    Ready,
    /// The task has ended with this status.
    Exited(u8),
    /// All output of the task has been written.
    OutputEnded(Outcome),
    Finished,
    /// QEMU has exited.
    Disconnected,
}

/// A message from another thread to the supervisor.
pub(super) enum Event {
    Guest(GuestId, GuestEvent),
    Barrier(Waiter),
    /// A client wants a session with the guest of this name.
    Session(String, UnixStream),
    /// A client wants the lab to end.
    Down(UnixStream),
    /// The run cannot go on.
    Failed(Failure),
}

/// What the threads of the connections need.
#[derive(Clone)]
pub(super) struct Services {
    pub(super) events: SyncSender<Event>,
    pub(super) fabric: Fabric,
    /// Whether the guests may give orders.
    pub(super) guest_control: bool,
}

impl Services {
    /// Sends an event. That fails only when the supervisor is about to exit.
    pub(super) fn notify(&self, event: Event) {
        let _ = self.events.send(event);
    }

    /// Starts to accept the host's clients.
    pub(super) fn listen(&self) -> io::Result<()> {
        let (listener, services) = (
            UnixListener::bind(Path::new(paths::STAGING).join(LAB_SOCKET))?,
            self.clone(),
        );
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let services = services.clone();
                let _ = thread::Builder::new().spawn(move || services.serve_host(stream));
            }
        });
        Ok(())
    }

    fn serve_host(mut self, stream: UnixStream) -> io::Result<()> {
        let file = descriptor::receive(&stream, &mut [0])?;
        match protocol::receive(&stream)? {
            HostRequest::Session(guest) => self.notify(Event::Session(guest, stream)),
            HostRequest::Down => self.notify(Event::Down(stream)),
            HostRequest::Orders => ferrule_control::serve(stream, |order| match (order, &file) {
                (Order::StartCapture(path), Some(file)) => {
                    self.fabric.start_capture(path, file.as_fd())
                }
                (order, _) => self.fabric.execute(order),
            })?,
        }
        Ok(())
    }

    /// Serves a connection from a guest.
    pub(super) fn serve_guest(
        mut self,
        guest: GuestId,
        service: Service,
        stream: UnixStream,
    ) -> io::Result<()> {
        match service {
            Service::Session => Ok(()),
            Service::Orders => {
                ferrule_control::serve(stream, |order: Order| match self.guest_control {
                    true => self.fabric.execute(order.of_guest()?),
                    false => {
                        Err("the guests may give orders only in a lab with --guest-control".into())
                    }
                })
            }
            Service::Barrier => {
                let barrier = protocol::receive((&stream).take(MAX_NAME))?;
                self.notify(Event::Barrier(Waiter {
                    guest,
                    barrier,
                    stream,
                }));
                Ok(())
            }
            Service::Traffic => protocol::send(stream, &self.traffic(guest)),
        }
    }

    /// Returns the bytes and the packets that RDMA has carried to and from all ports of a guest.
    fn traffic(&mut self, guest: GuestId) -> Result<[u64; 2], String> {
        let (ports, name) = (self.fabric.status()?.ports, guest.to_string());
        let own = ports.iter().filter(|port| port.name.guest == name);
        Ok(
            (own.flat_map(|port| [&port.tx, &port.rx])).fold([0; 2], |[bytes, packets], lane| {
                [
                    bytes.wrapping_add(lane.bytes),
                    packets.wrapping_add(lane.packets),
                ]
            }),
        )
    }
}
