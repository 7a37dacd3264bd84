// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measurements on the host. Each returns `NAME VALUE` lines, like the benchmarks in guests.

use std::fs;
use std::hint::black_box;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{self, Child};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::checkout::Checkout;

const PAGE: usize = 4096;
const MESSAGE: usize = 1 << 20;
/// The size of a RoCEv2 frame over IPv4 with one page of payload, including its length prefix.
const FRAME: usize = 4 + 14 + 20 + 8 + 12 + PAGE + 4;
const MEASUREMENT_TIME: Duration = Duration::from_secs(1);
/// The number of QPs that workloads/bench/idle creates.
const QUEUE_PAIRS: f64 = 1000.0;

/// Returns how many times a second `work` runs.
fn rate(mut work: impl FnMut() -> io::Result<()>) -> Result<f64> {
    let (start, mut count) = (Instant::now(), 0_u32);
    while start.elapsed() < MEASUREMENT_TIME {
        work()?;
        count += 1;
    }
    Ok(f64::from(count) / start.elapsed().as_secs_f64())
}

/// Measures the bandwidth of memcpy by repeatedly copying one message, a page at a time.
pub(super) fn memcpy() -> Result<String> {
    let (from, mut to) = (vec![1_u8; MESSAGE], vec![2_u8; MESSAGE]);
    let mebibytes = rate(|| {
        for (to, from) in to.chunks_mut(PAGE).zip(from.chunks(PAGE)) {
            black_box(to).copy_from_slice(black_box(from));
        }
        Ok(())
    })?;
    Ok(format!("memcpy {mebibytes}\n"))
}

/// Measures the bandwidth of a unix socket between two threads, with frames in batches of the size
/// that the adapter uses.
pub(super) fn socket() -> Result<String> {
    const BATCH: usize = 16;
    let (mut sender, receiver) = UnixStream::pair()?;
    let reader = thread::spawn(move || {
        let (mut receiver, mut frame) = (BufReader::with_capacity(64 << 10, receiver), [0; FRAME]);
        while receiver.read_exact(&mut frame).is_ok() {}
    });
    let batch = vec![1; BATCH * FRAME];
    let mebibytes =
        rate(|| (0..MESSAGE / PAGE / BATCH).try_for_each(|_| sender.write_all(&batch)))?;
    drop(sender);
    ensure!(reader.join().is_ok(), "the reader has failed");
    Ok(format!("socket {mebibytes}\n"))
}

/// Returns how many times a second `client` runs on a TCP connection over loopback, while another
/// thread repeats `server` on the other end. Each has a buffer of one message.
fn over_tcp(
    client: fn(&mut TcpStream, &mut [u8]) -> io::Result<()>,
    server: fn(&mut TcpStream, &mut [u8]) -> io::Result<()>,
) -> Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (mut near, (mut far, _)) = (
        TcpStream::connect(listener.local_addr()?)?,
        listener.accept()?,
    );
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let (mut own, mut other) = (vec![1; MESSAGE], vec![2; MESSAGE]);
    let server = thread::spawn(move || while server(&mut far, &mut other).is_ok() {});
    let result = rate(|| client(&mut near, &mut own));
    drop(near);
    ensure!(server.join().is_ok(), "the server has failed");
    result
}

/// Measures the bandwidth of TCP over loopback, and the mean time in µs for 8 bytes and their reply.
pub(super) fn tcp() -> Result<String> {
    let bandwidth = over_tcp(
        |to, bytes| to.write_all(bytes),
        |from, bytes| from.read_exact(bytes),
    )?;
    let round_trips = over_tcp(
        |peer, bytes| (peer.write_all(&bytes[..8])).and_then(|()| peer.read_exact(&mut bytes[..8])),
        |peer, bytes| (peer.read_exact(&mut bytes[..8])).and_then(|()| peer.write_all(&bytes[..8])),
    )?;
    Ok(format!(
        "bandwidth {bandwidth}\nround-trip {}\n",
        1e6 / round_trips
    ))
}

/// Measures how many seconds `on` and `run` take, from the script that a user calls.
pub(super) fn commands(checkout: &Checkout) -> Result<String> {
    let time = |line: &str| -> Result<f64> {
        let (mut lab, start) = (checkout.lab(line), Instant::now());
        lab.env("FERRULE_LAB", format!("bench-{}", process::id()));
        let status = lab.status()?;
        ensure!(status.success(), "`ferrule-lab {line}` has failed");
        Ok(start.elapsed().as_secs_f64())
    };
    time("up --guests 2 --timeout 300")?;
    let on = time("on guest2 -- true");
    time("down")?;
    Ok(format!(
        "on {}\nrun {}\n",
        on?,
        time("run --guests 2 -- true")?
    ))
}

/// Returns the /proc directory of the adapter that is a descendant of the process `id`.
fn find_adapter(id: &str) -> Option<PathBuf> {
    let dir = Path::new("/proc").join(id);
    if fs::read_to_string(dir.join("comm")).ok()? == "ferrule-adapter\n" {
        return Some(dir);
    }
    let mut threads = fs::read_dir(dir.join("task")).ok()?.flatten();
    threads.find_map(|thread| {
        let children = fs::read_to_string(thread.path().join("children")).ok()?;
        children.split_whitespace().find_map(find_adapter)
    })
}

/// Returns the CPU time of a process, in seconds.
fn cpu_time(process: &Path) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(process.join("task"))? {
        let text = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += text.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(nanoseconds / 1e9)
}

/// Returns the resident anonymous memory of a process, in KiB.
fn memory(process: &Path) -> Result<f64> {
    let status = fs::read_to_string(process.join("status"))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line
        .context("no RssAnon")?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}

/// Measures the idle CPU load of the adapter of `lab`, and its memory for each QP.
///
/// workloads/bench/idle creates the file `empty` before it creates its QPs and `full` afterwards,
/// and waits each time for the matching `.seen` file.
pub(super) fn adapter(lab: &mut Child, shared_dir: &Path) -> Result<String> {
    let mut sample = |state: &str| -> Result<[f64; 2]> {
        while !shared_dir.join(state).exists() {
            ensure!(lab.try_wait()?.is_none(), "the guests have ended");
            thread::sleep(Duration::from_millis(100));
        }
        let adapter = find_adapter(&lab.id().to_string()).context("cannot find the adapter")?;
        let before = cpu_time(&adapter)?;
        thread::sleep(MEASUREMENT_TIME);
        let percent = 100.0 * (cpu_time(&adapter)? - before) / MEASUREMENT_TIME.as_secs_f64();
        let metrics = [percent, memory(&adapter)?];
        fs::write(shared_dir.join(format!("{state}.seen")), "")?;
        Ok(metrics)
    };
    let ([_, empty], [percent, full]) = (sample("empty")?, sample("full")?);
    let each = (full - empty) / QUEUE_PAIRS;
    Ok(format!("idle-cpu {percent}\nqp-memory {each}\n"))
}

/// Describes the host's CPU, such as "2 cores of AMD EPYC".
pub(super) fn description() -> Result<String> {
    let text = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        let line = text.lines().find(|line| line.starts_with(name));
        (line.and_then(|line| line.split_once(':'))).map_or("", |(_, value)| value.trim())
    };
    let can_virtualize = (field("flags").split(' ')).any(|flag| ["vmx", "svm"].contains(&flag));
    Ok(format!(
        "{} cores of {}{}",
        thread::available_parallelism()?,
        field("model name"),
        if can_virtualize { "" } else { ", without KVM" }
    ))
}
