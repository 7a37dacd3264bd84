// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The agent, which brings a guest up and then serves the supervisor and the guest's tools.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufReader},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Result;
use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use super::{
    RUNTIME_DIR, attribute,
    environment::{self, PROVIDER},
    log, log_error, own_root, rdma,
    session::Launcher,
    tools::SOCKETS,
    wait_for, write,
};
use crate::{
    options::KernelKind,
    protocol::{
        self, CONTROL_PORT, END_OF_LOG, GuestConfig,
        mux::{End, Incoming, Mux, Notice},
    },
};

/// kmemleak ignores objects that are younger than 5 s.
const LEAK_AGE: Duration = Duration::from_millis(5100);

/// Opens the virtio-serial port that leads to the supervisor.
fn open_port() -> Result<File> {
    wait_for("the control port", || {
        let mut ports = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten();
        let port = ports
            .find(|port| attribute(port.path().join("name")).as_deref() == Some(CONTROL_PORT))?;
        let node = Path::new("/dev").join(port.file_name());
        File::options().read(true).write(true).open(node).ok()
    })
}

pub(super) fn run() -> Result<u8> {
    let config: GuestConfig = protocol::receive(io::stdin())?;
    let (options, port) = (&config.plan.options, open_port()?);
    let ports = rdma::bring_up(options, config.guest)?;
    match (environment::has_provider(&config), options.system.is_own()) {
        (true, true) => own_root::install_provider()?,
        // With its entry replaced, the stock provider is loaded only if `RDMAV_DRIVERS` names it.
        (true, false) => write(
            "/etc/libibverbs.d/erdma.driver",
            &format!("driver {PROVIDER}\n"),
        )?,
        (false, _) => {}
    }
    // Root ignores this limit, and a host that is set up for RDMA lifts it for its users.
    let (current, maximum) = (None, None);
    process::setrlimit(Resource::Memlock, Rlimit { current, maximum })?;
    let scans_for_leaks = options.kernel == KernelKind::Debug;
    let launcher = Arc::new(Launcher::new(
        environment::variables(&config, &ports),
        config.plan,
    ));
    let mux = Mux::new(port.try_clone()?, End::Agent);
    listen_for_tools(&mux)?;
    mux.notify(Notice::Ready);

    let (mut port, mut is_welcome) = (BufReader::new(port), false);
    loop {
        match mux.receive(&mut port)? {
            Incoming::Notice(Notice::Welcome) => is_welcome = true,
            // The client of this connection is told that the guest has rebooted.
            Incoming::Connection(..) if !is_welcome => {}
            Incoming::Connection(_, stream) => {
                let launcher = Arc::clone(&launcher);
                // Without a thread the connection closes, which its client reports.
                let _ = thread::Builder::new().spawn(move || launcher.serve(stream));
            }
            Incoming::Notice(Notice::Finish) => {
                let (launcher, mux) = (Arc::clone(&launcher), mux.clone());
                // The last output of the sessions needs this thread for its acknowledgements.
                thread::spawn(move || match finish(&launcher, scans_for_leaks) {
                    Ok(()) => mux.notify(Notice::Finished),
                    Err(error) => {
                        log_error(&error);
                        std::process::exit(1);
                    }
                });
            }
            Incoming::Notice(Notice::Ready | Notice::Finished) => {}
        }
    }
}

/// Kills every process, and makes the final checks once they have closed their output.
fn finish(launcher: &Launcher, scans_for_leaks: bool) -> Result<()> {
    // This is kill(-1), which signals every process but init and the caller. It fails if there is
    // none.
    let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
    launcher.wait_until_idle();
    if scans_for_leaks {
        scan_for_leaks()?;
    }
    log(END_OF_LOG)
}

/// Creates the sockets through which any user's process reaches the supervisor's services.
fn listen_for_tools(mux: &Mux) -> io::Result<()> {
    for (name, service) in SOCKETS {
        let (path, mux) = (Path::new(RUNTIME_DIR).join(name), mux.clone());
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        thread::spawn(move || {
            (listener.incoming().flatten()).for_each(|it| _ = mux.open(service, it))
        });
    }
    Ok(())
}

/// Makes kmemleak log every leak. kmemleak reports an object once two scans have found it
/// unchanged.
fn scan_for_leaks() -> Result<()> {
    let scan = || write("/sys/kernel/debug/kmemleak", "scan");
    let start = std::time::Instant::now();
    scan()?;
    thread::sleep(LEAK_AGE.saturating_sub(start.elapsed()));
    scan()
}
