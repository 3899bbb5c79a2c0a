//! The latency of 8 bytes, against what the machine and libfabric allow with no library on top.

use std::process::{Command, Stdio};
use std::time::Duration;

use swath::Communicator;

use crate::meters::{cost, median};
use crate::{Figure, Result};

/// Each baseline is the median of this many runs.
const RUNS: usize = 3;

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => {
            Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr).trim()).into())
        }
    }
}

/// Nanoseconds one way through a bare ring of cache lines.
pub(crate) fn floor() -> Result<f64> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/compare/floor.c");
    let program = std::env::current_exe()?.with_file_name("floor");
    output_of(Command::new("cc").args(["-O2", source, "-o"]).arg(&program))?;
    let run = |_| Ok(output_of(Command::new(&program).arg("ring"))?.trim().parse()?);
    (0..RUNS).map(run).collect::<Result<_>>().map(median)
}

/// Nanoseconds one way by libfabric's own `fi_pingpong`, on loopback.
pub(crate) fn pingpong() -> Result<f64> {
    let side = |cpu: &str| {
        let mut command = Command::new("taskset");
        command.args(["-c", cpu, "timeout", "60", "fi_pingpong"]);
        command.args(["-p", "tcp", "-e", "rdm", "-d", "lo", "-S", "8", "-I", "50000"]);
        command
    };
    let run = |_| {
        let mut server = side("0").stdout(Stdio::null()).spawn()?;
        std::thread::sleep(Duration::from_secs(1));
        let table = output_of(side("1").arg("127.0.0.1"));
        server.wait()?;
        // The last row ends with microseconds a transfer, and then their rate.
        let table = table?;
        Ok(1000.0
            * table
                .split_whitespace()
                .nth_back(1)
                .ok_or("fi_pingpong printed no table")?
                .parse::<f64>()?)
    };
    (0..RUNS).map(run).collect::<Result<_>>().map(median)
}

pub(crate) fn against_floor(world: &Communicator, floor: f64) -> Result<Vec<Figure>> {
    compare(world, 100_000, ("floor ring", floor), 1.5)
}

pub(crate) fn against_pingpong(world: &Communicator, pingpong: f64) -> Result<Vec<Figure>> {
    compare(world, 5000, ("fi_pingpong", pingpong), 1.05)
}

fn compare(
    world: &Communicator,
    trips: usize,
    (name, baseline): (&str, f64),
    target: f64,
) -> Result<Vec<Figure>> {
    let (mut ball, peer) = ([0_u64], 1 - world.rank());
    if peer == 0 {
        world.send(&ball, peer, 0)?;
    }
    let round_trip = cost(trips, || {
        world.receive(&mut ball, peer, 0)?;
        ball[0] += 1;
        world.send(&ball, peer, 0)
    })?;
    if peer == 1 {
        return Ok(Vec::new());
    }
    let latency = round_trip / 2.0;
    let name = format!("8-byte latency, {latency:.0} ns, over {name}'s {baseline:.0} ns");
    Ok(vec![Figure::at_most(name, latency / baseline, target, "times")])
}
