//! What a long wait costs, and how soon it ends.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use swath::Communicator;

use crate::meters::{cpu_time, host_time, median};
use crate::{Figure, Result};

const WAIT: Duration = Duration::from_secs(2);
/// A sleeping rank wakes now and then by itself, and is quicker just afterwards. So the waits are
/// longer by even steps up to this, which covers its longest sleep.
const SPREAD: Duration = Duration::from_millis(100);
/// With fewer, runs of one build differ by too much to decide the target.
const WAITS: u32 = 41;

/// A loopback connection between the two ranks.
fn bare_socket(world: &Communicator) -> Result<TcpStream> {
    if world.rank() == 1 {
        let mut port = [0];
        world.receive(&mut port, 0, 0)?;
        return Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port[0]))?);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    world.send(&[listener.local_addr()?.port()], 1, 0)?;
    Ok(listener.accept()?.0)
}

/// Waking may take half as long again as on a bare socket.
pub(crate) fn against_socket(world: &Communicator) -> Result<Vec<Figure>> {
    measure(world, |delay, bare| {
        let name = format!("waking, {delay:.0} µs, over a bare socket's {bare:.0} µs");
        Figure::at_most(name, delay / bare, 1.5, "times")
    })
}

/// With no descriptor to sleep on, a rank sleeps for a fixed time, and that time is its delay.
pub(crate) fn without_wait_object(world: &Communicator) -> Result<Vec<Figure>> {
    measure(world, |delay, bare| {
        Figure::at_most(format!("waking; a bare socket takes {bare:.0} µs"), delay, 2000.0, "µs")
    })
}

/// Rank 1 waits for the time of a send, in turns through Swath and on a bare socket, which shows
/// how long the machine takes to wake a core. Both use the same processes on the same cores, and
/// the sender sleeps before and after either send. `judge` gets both delays, in microseconds.
fn measure(world: &Communicator, judge: fn(f64, f64) -> Figure) -> Result<Vec<Figure>> {
    let mut socket = bare_socket(world)?;
    let (mut shares, mut delays, mut bare_delays) = (Vec::new(), Vec::new(), Vec::new());
    for wait in (0..WAITS).map(|step| WAIT + SPREAD * step / WAITS) {
        world.barrier()?;
        if world.rank() == 0 {
            thread::sleep(wait);
            world.send(&[host_time()], 1, 0)?;
            thread::sleep(wait);
            socket.write_all(&host_time().to_ne_bytes())?;
            thread::sleep(WAIT / 100); // as after the other send
            continue;
        }
        let (began, used, mut sent) = (host_time(), cpu_time(), [0.0_f64]);
        world.receive(&mut sent, 0, 0)?;
        let woke = host_time();
        shares.push(100.0 * (cpu_time() - used) / (woke - began));
        delays.push((woke - sent[0]) / 1000.0);

        let mut sent = [0; 8];
        socket.read_exact(&mut sent)?;
        bare_delays.push((host_time() - f64::from_ne_bytes(sent)) / 1000.0);
    }
    if world.rank() == 0 {
        return Ok(Vec::new());
    }
    Ok(vec![
        Figure::at_most("share of a core that a 2 s wait uses", median(shares), 2.0, "%"),
        judge(median(delays), median(bare_delays)),
    ])
}
