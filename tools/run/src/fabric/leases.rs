// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The runs that use the fabric. See [`crate::launcher`] for the protocol.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use ferrule_preload_abi::Peer;

use super::Waker;
use super::inherited::Inherited;
use crate::cli::Options;
use crate::device::Device;
use crate::directory::Directory;

/// The answer to the end of a lease that is not the last.
pub(crate) const CONTINUES: u8 = 1;

/// Returns what a new lease is sent.
pub(super) fn greeting<'a>(
    directory: &Directory,
    options: &Options,
    devices: impl Iterator<Item = &'a Rc<Device>>,
) -> Vec<u8> {
    let names = Vec::from_iter(devices.map(|device| device.name()));
    let (settings, all) = (&options.settings, names.join(" "));
    let first = names.first().map_or("", String::as_str);
    let rest = format!(
        "\0#{settings}\0FERRULE_DEV={first}\0FERRULE_DEVS={all}\0FERRULE_GID=1\0FERRULE_GID6=2\0\0"
    );
    [directory.0.as_os_str().as_bytes(), rest.as_bytes()].concat()
}

/// Returns the connections to `listener`. It pauses after an error, which may well persist.
pub(super) fn connections(listener: &UnixListener) -> impl Iterator<Item = UnixStream> {
    let pause = |_: &io::Error| thread::sleep(Duration::from_millis(100));
    listener
        .incoming()
        .filter_map(move |stream| stream.inspect_err(pause).ok())
}

#[derive(Default)]
struct State {
    count: usize,
    /// Whether the count has fallen to zero. No lease is granted after that.
    is_over: bool,
    /// The lease that ended last, which is still owed its answer.
    last: Option<UnixStream>,
}

#[derive(Clone)]
pub(super) struct Leases {
    state: Arc<Mutex<State>>,
    greeting: Arc<[u8]>,
    waker: Waker,
}

impl Leases {
    /// Grants the `first` lease, and then one to each of this user's connections to `name`.
    pub(super) fn start(
        (first, inherited): (UnixStream, Inherited),
        name: Option<&UnixListener>,
        greeting: Vec<u8>,
        waker: &Waker,
    ) -> io::Result<Self> {
        let leases = Self {
            state: Arc::default(),
            greeting: greeting.into(),
            waker: waker.clone(),
        };
        leases.grant(first, Some(inherited))?;
        if let Some(listener) = name.map(UnixListener::try_clone).transpose()? {
            let (leases, user) = (leases.clone(), rustix::process::geteuid());
            let is_own =
                move |stream: &UnixStream| Peer::of(stream).is_ok_and(|peer| peer.uid == user);
            let grant = move |stream| drop(leases.grant(stream, None));
            thread::Builder::new()
                .spawn(move || connections(&listener).filter(is_own).for_each(grant))?;
        }
        Ok(leases)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Grants a lease to a run, of whose files the fabric may have `inherited` some.
    fn grant(&self, mut stream: UnixStream, inherited: Option<Inherited>) -> io::Result<()> {
        let (mut state, leases) = (self.state(), self.clone());
        if state.is_over {
            // The run tries again when this process has exited, which closes the connection.
            std::mem::forget(stream);
            return Ok(());
        }
        thread::Builder::new().spawn(move || {
            let _ = (stream.write_all(&leases.greeting)).and_then(|()| stream.read(&mut [0]));
            let mut state = leases.state();
            state.count -= 1;
            if state.count == 0 {
                (state.is_over, state.last) = (true, Some(stream));
                leases.waker.wake();
            } else {
                inherited.iter().for_each(Inherited::release);
                let _ = stream.write_all(&[CONTINUES]);
            }
        })?;
        state.count += 1;
        Ok(())
    }

    /// Returns the last lease, once it has ended.
    pub(super) fn take_last(&self) -> Option<UnixStream> {
        self.state().last.take()
    }
}
