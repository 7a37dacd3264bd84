// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of `rdma_user_cm.h`, as librdmacm writes them.

use std::net::SocketAddr;

use ferrule_cm::{FileId, Process};
use rustix::io::Errno;

use crate::network::{CLIENT, Network, SERVER};

pub(crate) const TCP: u16 = 0x106;
pub(crate) const UDP: u16 = 0x111;

pub(crate) const ADDR_RESOLVED: u32 = 0;
pub(crate) const ADDR_ERROR: u32 = 1;
pub(crate) const ROUTE_RESOLVED: u32 = 2;
pub(crate) const CONNECT_REQUEST: u32 = 4;
pub(crate) const CONNECT_RESPONSE: u32 = 5;
pub(crate) const UNREACHABLE: u32 = 7;
pub(crate) const REJECTED: u32 = 8;
pub(crate) const ESTABLISHED: u32 = 9;
pub(crate) const DISCONNECTED: u32 = 10;
pub(crate) const DEVICE_REMOVAL: u32 = 11;
pub(crate) const MULTICAST_JOIN: u32 = 12;
pub(crate) const TIMEWAIT_EXIT: u32 = 15;

pub(crate) const TOS: u32 = 0;
pub(crate) const REUSEADDR: u32 = 1;
pub(crate) const AFONLY: u32 = 2;
pub(crate) const ACK_TIMEOUT: u32 = 3;

/// The status of an event that reports `ETIMEDOUT`.
pub(crate) const TIMED_OUT: i32 = -110;

pub(crate) const SERVICE: &str = "10.0.0.2:7471";
pub(crate) const UID: u64 = 0x1122_3344_5566_7788;

/// A process with one buffer at address 0. A descriptor is the number of its file.
struct Memory(Vec<u8>);

impl Process for Memory {
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.0 = bytes.to_vec();
        (address == 0).then_some(()).ok_or(Errno::FAULT)
    }

    /// An option's value is its address.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        bytes.copy_from_slice(&address.to_le_bytes()[..bytes.len()]);
        Ok(())
    }

    fn file(&mut self, fd: i32) -> Option<FileId> {
        fd.try_into().ok().map(FileId)
    }
}

pub(crate) fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(bytes[offset..][..4].try_into().unwrap())
}

pub(crate) fn words(values: &[u32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_ne_bytes())
        .collect()
}

pub(crate) fn sockaddr(text: &str) -> Vec<u8> {
    let address: SocketAddr = text.parse().unwrap();
    let (family, rest) = match address {
        SocketAddr::V4(v4) => (2u16, [&v4.ip().octets()[..], &[0; 20]].concat()),
        SocketAddr::V6(v6) => (10, [&[0; 4][..], &v6.ip().octets(), &[0; 4]].concat()),
    };
    [
        &family.to_ne_bytes()[..],
        &address.port().to_be_bytes(),
        &rest,
    ]
    .concat()
}

/// Returns a `conn_param` with an SRQ, 4 responder resources, an initiator depth of 2, flow control,
/// 5 retries and 6 RNR retries.
pub(crate) fn conn_param(qpn: u32, data: &[u8]) -> Vec<u8> {
    let mut param = [&words(&[qpn, 0]), data].concat();
    param.resize(264, 0);
    param.extend([data.len().try_into().unwrap(), 1, 4, 2, 1, 5, 6, 1]);
    param
}

pub(crate) fn encode(command: u32, body: &[u8], out: u16) -> Vec<u8> {
    let size = u16::try_from(body.len()).unwrap();
    [
        &command.to_ne_bytes()[..],
        &size.to_ne_bytes(),
        &out.to_ne_bytes(),
        body,
    ]
    .concat()
}

/// A `struct rdma_ucm_event_resp`.
pub(crate) struct Event(pub(crate) Vec<u8>);

impl Event {
    pub(crate) fn id(&self) -> u32 {
        word(&self.0, 8)
    }

    pub(crate) fn kind_and_status(&self) -> (u32, i32) {
        (
            word(&self.0, 12),
            i32::from_ne_bytes(word(&self.0, 16).to_ne_bytes()),
        )
    }

    pub(crate) fn conn_data(&self) -> &[u8] {
        &self.0[28..][..self.0[284].into()]
    }

    pub(crate) fn ud_data(&self) -> &[u8] {
        &self.0[60..][..self.0[316].into()]
    }
}

/// An ID and its file.
#[derive(Clone, Copy)]
pub(crate) struct Id(pub(crate) FileId, pub(crate) u32);

pub(crate) type Response = Result<Vec<u8>, Errno>;

impl Network {
    pub(crate) fn write(&mut self, file: FileId, bytes: &[u8]) -> Response {
        let mut memory = Memory(Vec::new());
        self.manager
            .write(file, bytes, &mut memory, &mut self.host)?;
        Ok(memory.0)
    }

    pub(crate) fn run(&mut self, file: FileId, command: u32, body: &[&[u8]], out: u16) -> Response {
        self.write(file, &encode(command, &body.concat(), out))
    }

    pub(crate) fn create(&mut self, file: FileId, space: u16) -> Id {
        let body = [
            &UID.to_ne_bytes()[..],
            &[0; 8],
            &space.to_ne_bytes(),
            &[2; 6],
        ];
        Id(file, word(&self.run(file, 0, &body, 4).unwrap(), 0))
    }

    /// Returns the number of events that were reported.
    pub(crate) fn destroy(&mut self, id: Id) -> Result<u32, Errno> {
        Ok(word(&self.run(id.0, 1, &[&words(&[0, 0, id.1, 0])], 4)?, 0))
    }

    pub(crate) fn bind(&mut self, id: Id, address: &str) -> Response {
        self.run(id.0, 2, &[&[0; 8], &sockaddr(address), &words(&[id.1])], 0)
    }

    pub(crate) fn resolve(&mut self, id: Id, address: &str) -> Response {
        self.run(
            id.0,
            3,
            &[&[0; 28], &sockaddr(address), &words(&[id.1, 2000])],
            0,
        )
    }

    pub(crate) fn query(&mut self, id: Id) -> Response {
        self.run(id.0, 5, &[&words(&[0, 0, id.1, 0])], 208)
    }

    pub(crate) fn connect(&mut self, id: Id, qpn: u32, data: &[u8]) -> Response {
        let rest = words(&[id.1, 0, 0xa1_a2a3, 0xb1b2_b3b4]);
        self.run(id.0, 6, &[&conn_param(qpn, data), &rest], 0)
    }

    pub(crate) fn listen(&mut self, id: Id, backlog: u32) -> Response {
        self.run(id.0, 7, &[&words(&[id.1, backlog])], 0)
    }

    pub(crate) fn accept(&mut self, id: Id, qpn: u32, data: &[u8]) -> Response {
        let rest = words(&[id.1, 0, 0xc1_c2c3, 0xd1d2_d3d4]);
        self.run(
            id.0,
            8,
            &[&UID.to_ne_bytes(), &conn_param(qpn, data), &rest],
            0,
        )
    }

    /// Accepts a reply, which sends the RTU.
    pub(crate) fn establish(&mut self, id: Id) -> Response {
        self.run(id.0, 8, &[&[0; 280], &words(&[id.1, 0, 0, 0])], 0)
    }

    pub(crate) fn reject(&mut self, id: Id, data: &[u8]) -> Response {
        let length = [data.len().try_into().unwrap(), 0, 0, 0];
        self.run(
            id.0,
            9,
            &[&words(&[id.1]), &length, data, &[0; 256][data.len()..]],
            0,
        )
    }

    pub(crate) fn disconnect(&mut self, id: Id) -> Response {
        self.run(id.0, 10, &[&words(&[id.1])], 0)
    }

    pub(crate) fn qp_attr(&mut self, id: Id, state: u32) -> Response {
        self.run(id.0, 11, &[&words(&[0, 0, id.1, state])], 144)
    }

    pub(crate) fn set_option(&mut self, id: Id, name: u32, value: u64) -> Response {
        let size = if matches!(name, TOS | ACK_TIMEOUT) {
            1
        } else {
            4
        };
        self.run(
            id.0,
            14,
            &[&value.to_ne_bytes(), &words(&[id.1, 0, name, size])],
            0,
        )
    }

    pub(crate) fn notify_established(&mut self, id: Id) -> Response {
        self.run(id.0, 15, &[&words(&[id.1, 4])], 0)
    }

    pub(crate) fn join(&mut self, id: Id, group: &str) -> Result<u32, Errno> {
        let body = [&[0; 8][..], &[9; 8], &sockaddr(group), &words(&[id.1])];
        Ok(word(&self.run(id.0, 16, &body, 4)?, 0))
    }

    pub(crate) fn leave(&mut self, file: FileId, membership: u32) -> Result<u32, Errno> {
        Ok(word(
            &self.run(file, 17, &[&words(&[0, 0, membership, 0])], 4)?,
            0,
        ))
    }

    pub(crate) fn migrate(&mut self, id: Id, to: FileId) -> Result<u32, Errno> {
        let fd = id.0.0.try_into().unwrap();
        Ok(word(&self.run(to, 18, &[&words(&[0, 0, id.1, fd])], 4)?, 0))
    }

    /// Reads an event without delivering any MAD, and checks that `poll` agrees.
    pub(crate) fn event(&mut self, file: FileId) -> Option<Event> {
        let readable = self.is_readable(file);
        let result = self.run(file, 12, &[&[0; 8]], 336);
        assert_eq!(result.as_ref().err(), (!readable).then_some(&Errno::AGAIN));
        result.ok().map(Event)
    }

    /// Delivers the MADs in flight, and reads the event that must follow.
    #[track_caller]
    pub(crate) fn expect(&mut self, file: FileId, kind: u32, status: i32) -> Event {
        self.deliver();
        let event = self.event(file).expect("no event");
        assert_eq!(event.kind_and_status(), (kind, status));
        event
    }

    #[track_caller]
    pub(crate) fn expect_silence(&mut self) {
        self.deliver();
        for file in [CLIENT, SERVER] {
            assert_eq!(self.event(file).map(|event| event.kind_and_status()), None);
        }
    }

    pub(crate) fn listener(&mut self, space: u16, address: &str) -> Id {
        let id = self.create(SERVER, space);
        self.bind(id, address).unwrap();
        self.listen(id, 0).unwrap();
        id
    }

    /// Resolves the address and the route of a client.
    pub(crate) fn route(&mut self, id: Id, address: &str) {
        self.resolve(id, address).unwrap();
        self.expect(id.0, ADDR_RESOLVED, 0);
        self.run(id.0, 4, &[&words(&[id.1, 2000])], 0).unwrap();
        self.expect(id.0, ROUTE_RESOLVED, 0);
    }

    /// Returns a client that has sent its request, and whose QPN is `qpn`.
    pub(crate) fn client(&mut self, space: u16, address: &str, qpn: u32) -> Id {
        let id = self.create(CLIENT, space);
        self.route(id, address);
        self.connect(id, qpn, b"request").unwrap();
        id
    }

    #[track_caller]
    pub(crate) fn request(&mut self) -> Id {
        Id(SERVER, self.expect(SERVER, CONNECT_REQUEST, 0).id())
    }

    /// Takes a client that has sent its request to the established state. Returns the other end.
    pub(crate) fn complete(&mut self, client: Id, server_qpn: u32) -> Id {
        let server = self.request();
        self.accept(server, server_qpn, b"reply").unwrap();
        self.expect(CLIENT, CONNECT_RESPONSE, 0);
        self.establish(client).unwrap();
        self.expect(SERVER, ESTABLISHED, 0);
        server
    }

    /// Returns a network with a listener, and a client whose REQ is in flight.
    pub(crate) fn connecting() -> (Self, Id) {
        let mut net = Self::new();
        net.listener(TCP, SERVICE);
        let client = net.client(TCP, SERVICE, 0x11);
        (net, client)
    }

    /// Returns a network with a connection, its active end and its passive end.
    pub(crate) fn connected() -> (Self, Id, Id) {
        let (mut net, client) = Self::connecting();
        let server = net.complete(client, 0x22);
        (net, client, server)
    }
}
