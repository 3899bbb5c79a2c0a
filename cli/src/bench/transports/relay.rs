//! Runs a second job in the places of this one's ranks. A launcher lets each rank join only once,
//! so each rank serves PMI-1 to its own child, and a fence becomes a collective of this job.
//! In between, it sleeps on the child's socket.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use rustix::process::getppid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use swath::{Communicator, Reduction};
use swath_launch::pmi::{Message, Parser};

use crate::bench::Failure;
use crate::bench::measure::Layout;

/// Collective. Gives what this rank's child printed, unless any rank's child failed.
pub(super) fn run(
    world: &Communicator,
    layout: &Layout,
    mut command: Command,
) -> Result<Option<String>, Failure> {
    let (socket, childs_end) = UnixStream::pair()?;
    command.env("PMI_FD", "0").stdin(OwnedFd::from(childs_end)).stdout(Stdio::piped());
    command.env("PMI_RANK", world.rank().to_string()).env("PMI_SIZE", world.size().to_string());
    let mut child = command.spawn()?;
    // It holds the child's end open, which would hide the child's death.
    drop(command);

    // The child has inherited this rank's binding. It takes its launcher's CPUs for those of the
    // whole host, and would wait as on a crowded one if they were just its own.
    let binding = sched_getaffinity(None)?;
    let _ = sched_getaffinity(getppid()).and_then(|cpus| sched_setaffinity(None, &cpus));
    let store = [("PMI_process_mapping".into(), mapping(layout))].into();
    let mut server = Server { socket, parser: Parser::default(), store, unshared: String::new() };
    if server.serve(world)? == Stop::Fence {
        child.kill()?;
    }
    drop(server);
    let output = child.wait_with_output()?;
    sched_setaffinity(None, &binding)?;

    let failures = world.all_reduce_one(u32::from(!output.status.success()), &Reduction::sum())?;
    Ok((failures == 0).then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}

/// Collective. Every rank's text, in the order of the ranks.
pub(super) fn concatenate(world: &Communicator, own: &str) -> Result<String, Failure> {
    Ok(String::from_utf8(world.all_gather_vec(own.as_bytes())?)?)
}

/// Which host each rank is on, as PMI writes it: blocks of a first host, a number of hosts, and
/// the ranks on each.
fn mapping(layout: &Layout) -> String {
    let mut blocks: Vec<[usize; 3]> = Vec::new();
    for run in layout.host_of.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some([first, hosts, each]) if *first + *hosts == run[0] && *each == run.len() => {
                *hosts += 1
            }
            _ => blocks.push([run[0], 1, run.len()]),
        }
    }
    let blocks = blocks.iter().map(|[first, hosts, each]| format!(",({first},{hosts},{each})"));
    format!("(vector{})", blocks.collect::<String>())
}

#[derive(PartialEq)]
enum Stop {
    /// The child waits for all the others.
    Fence,
    /// It has finalized, aborted or died.
    End,
}

struct Server {
    socket: UnixStream,
    parser: Parser,
    store: HashMap<String, String>,
    /// What the child has put since the last fence, as lines of a key and a value.
    unshared: String,
}

impl Server {
    /// Returns once any child has ended, with what this rank's child is doing then.
    fn serve(&mut self, world: &Communicator) -> Result<Stop, Failure> {
        loop {
            let stop = self.answer_requests();
            if world.all_reduce_one(u32::from(stop == Stop::End), &Reduction::sum())? > 0 {
                return Ok(stop);
            }
            let all = concatenate(world, &std::mem::take(&mut self.unshared))?;
            let pairs = all.lines().filter_map(|line| line.split_once(' '));
            self.store.extend(pairs.map(|(key, value)| (key.into(), value.into())));
            self.reply("barrier_out");
        }
    }

    fn answer_requests(&mut self) -> Stop {
        while let Some(request) = self.next_request() {
            let [key, value] = ["key", "value"].map(|name| request.field(name).unwrap_or_default());
            let reply = match request.command() {
                "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
                "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
                "get_my_kvsname" => "my_kvsname kvsname=swath_bench".into(),
                "get_appnum" => "appnum appnum=0".into(),
                "get_universe_size" => "universe_size size=-1".into(),
                "put" => {
                    self.unshared += &format!("{key} {value}\n");
                    self.store.insert(key.into(), value.into());
                    "put_result rc=0".into()
                }
                "get" => match self.store.get(key) {
                    Some(value) => format!("get_result rc=0 value={value}"),
                    None => "get_result rc=-1".into(),
                },
                "barrier_in" => return Stop::Fence,
                "finalize" => {
                    self.reply("finalize_ack");
                    break;
                }
                "abort" => break,
                other => format!("{other} rc=-1"),
            };
            self.reply(&reply);
        }
        Stop::End
    }

    fn next_request(&mut self) -> Option<Message> {
        loop {
            if let Some(request) = self.parser.next_message().ok()? {
                return Some(request);
            }
            let mut bytes = [0; 2048];
            let length = self.socket.read(&mut bytes).ok().filter(|&length| length > 0)?;
            self.parser.feed(&bytes[..length]);
        }
    }

    /// If the child has died, the next read shows it.
    fn reply(&mut self, reply: &str) {
        let _ = self.socket.write_all(format!("cmd={reply}\n").as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_finds_every_rank_on_its_host() {
        for hosts in [vec![0, 0], vec![0, 0, 1, 1, 2], vec![0, 1, 2, 0, 1, 2, 1, 1]] {
            let written = mapping(&Layout::new(hosts.clone()));
            assert_eq!(swath_launch::pmi::parse_mapping(&written, hosts.len() as u32), Some(hosts));
        }
        assert_eq!(
            mapping(&Layout::new((0..64_000).map(|rank| rank / 128))),
            "(vector,(0,500,128))"
        );
    }
}
