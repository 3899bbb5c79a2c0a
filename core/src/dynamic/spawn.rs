//! Spawning a job. The root opens a port and gives its name to the launcher. The new job connects
//! to it as it starts.

use std::env::split_paths;
use std::ffi::{OsStr, OsString};
use std::mem::replace;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use swath_launch::{Command, Spawn};
use swath_transport::Error as TransportError;
use swath_transport::net::jobs::{StartWatch, Stream};

use super::meeting::{checked, meet, progress};
use super::ports::{call, parse_name, timeout};
use super::soft::greatest_allowed;
use crate::communicator::agreement::lead;
use crate::info::Info;
use crate::instance::runtime::Runtime;
use crate::{Communicator, Error, ErrorClass, Result};

/// How long Swath's launcher gets to end a job that has hung up, and to say why.
const CAUSE_LIMIT: Duration = Duration::from_secs(2);

const BASH: &str = "/bin/bash";

/// One program of a spawn, as the caller gives it.
pub struct Program<'a> {
    /// A path, or a name to search for.
    pub command: &'a [u8],
    /// Without the program's name.
    pub arguments: Vec<&'a [u8]>,
    /// The hint `soft` may allow fewer.
    pub ranks: u32,
    /// Unknown ones are ignored.
    pub hints: Option<&'a Info>,
}

/// The outcome of a spawn whose arguments were good.
pub struct Spawned {
    /// For each program, how many processes were asked for and how many of those have started.
    pub counts: Vec<[u32; 2]>,
    /// The intercommunicator to the new job.
    pub children: Result<Communicator>,
}

/// A program whose hints have been read.
struct Planned {
    command: Command,
    folders: Vec<PathBuf>,
    appnum: u32,
}

/// Collective over `local`. Only the root asks for `programs`. An error means a bad argument.
pub fn spawn<'a>(
    local: &Communicator,
    root: usize,
    programs: impl FnOnce() -> Result<Vec<Program<'a>>>,
) -> Result<Spawned> {
    let local = &checked(local, root)?;
    let mut planned = Vec::new();
    let counts = lead(&local.enter_collective()?, root, || {
        let programs = programs()?;
        planned = programs.iter().zip(0..).map(plan).collect::<Result<_>>()?;
        let counts = programs.iter().zip(&planned).flat_map(|it| [it.0.ranks, it.1.command.ranks]);
        Ok(counts.flat_map(u32::to_ne_bytes).collect())
    })?;
    planned.retain(|it| it.command.ranks > 0);
    let parent = OnceLock::new();
    let children =
        meet(local, root, || start(&planned, &parent), |cause| explain(cause, parent.get()));
    let count = |bytes| {
        let [asked, planned]: [u32; 2] = bytemuck::pod_read_unaligned(bytes);
        [asked, if children.is_ok() { planned } else { 0 }]
    };
    Ok(Spawned {
        counts: counts.chunks_exact(size_of::<[u32; 2]>()).map(count).collect(),
        children,
    })
}

fn spawn_error(cause: impl ToString) -> Error {
    Error::new(ErrorClass::Spawn, cause.to_string())
}

fn plan((program, position): (&Program, u32)) -> Result<Planned> {
    let hint = |key: &str| program.hints?.get(key.as_bytes()).map(OsString::from_vec);
    let text = |key| hint(key).map(|value| value.to_string_lossy().trim().to_owned());
    let wrong = |key, expected| {
        let cause = format!(
            "the hint `{key}` is {:?}, but must be {expected}",
            text(key).unwrap_or_default()
        );
        Error::new(ErrorClass::Argument, cause)
    };
    let ranks = match text("soft").map(|list| greatest_allowed(&list, program.ranks)) {
        None => program.ranks,
        Some(Some(Some(allowed))) => allowed,
        Some(_) => {
            return Err(wrong("soft", "a list such as 1,2:8:2 with a number up to maxprocs"));
        }
    };
    let appnum = text("appnum").map_or(Ok(position), |number| number.parse());
    let variables = hint("env").unwrap_or_default().into_vec();
    let lines =
        variables.split(|&byte| byte == b'\n').map(|it| it.strip_suffix(b"\r").unwrap_or(it));
    let variable = |line: &[u8]| {
        let equals = line.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
        Some((
            OsStr::from_bytes(&line[..equals]).into(),
            OsStr::from_bytes(&line[equals + 1..]).into(),
        ))
    };
    let environment = lines.filter(|line| !line.is_empty()).map(variable).collect::<Option<_>>();
    let command = Command {
        name: OsStr::from_bytes(program.command).into(),
        path: PathBuf::new(),
        arguments: program.arguments.iter().map(|it| OsStr::from_bytes(it).into()).collect(),
        ranks,
        directory: hint("wdir").unwrap_or_default().into(),
        hosts: text("host").or(text("hosts")).filter(|hosts| !hosts.is_empty()),
        environment: environment.ok_or_else(|| wrong("env", "lines of NAME=VALUE"))?,
    };
    let folders = hint("path").iter().flat_map(split_paths).collect();
    Ok(Planned { command, folders, appnum: appnum.map_err(|_| wrong("appnum", "a number"))? })
}

/// Has the launcher start the job, and waits for its root to call. Sets `parent` to what the
/// launcher was given, if that one reports failures.
fn start(planned: &[Planned], parent: &OnceLock<String>) -> Result<Stream> {
    if planned.is_empty() {
        return Err(spawn_error("there is no process to start"));
    }
    let cluster = Runtime::get().cluster;
    let is_swath = cluster.job().launcher().is_swath();
    let port = cluster.others.open_port(!is_swath).map_err(spawn_error)?;
    let resolve = |it: &Planned| cluster.job().resolve(it.command.clone(), &it.folders);
    let mut commands =
        planned.iter().map(resolve).collect::<Result<Vec<_>, _>>().map_err(spawn_error)?;
    let needs_watch = !is_swath && Path::new(BASH).exists();
    let mut watch =
        needs_watch.then(|| watch_starts(&mut commands)).transpose().map_err(spawn_error)?;
    // After the port come the values of `MPI_APPNUM` that differ from the launcher's.
    let changed = planned.iter().zip(0..).filter(|(it, position)| it.appnum != *position);
    let appnums: String =
        changed.map(|(it, position)| format!(",{position}:{}", it.appnum)).collect();
    let spawn = Spawn { parent: format!("{}{appnums}", port.address()), commands };
    let (limit, began) = (if is_swath { Duration::MAX } else { timeout(None)? }, Instant::now());
    cluster.job().launcher().spawn(&spawn).map_err(spawn_error)?;
    let check = || match cluster.job().launcher().spawn_failure(&spawn.parent) {
        Some(cause) => Err(TransportError::new(format!("the new job has failed: {cause}"))),
        None if watch.as_mut().is_some_and(StartWatch::has_lost_one) => {
            Err(TransportError::new("a process of the new job ended before it had started MPI"))
        }
        None if began.elapsed() < limit => Ok(()),
        None => Err(TransportError::new(format!("the new job has not started MPI in {limit:?}"))),
    };
    let stream = port.accept(&mut progress(check)).map_err(spawn_error)?;
    if is_swath {
        parent.get_or_init(|| spawn.parent);
    }
    Ok(stream)
}

/// Makes each command start by way of a shell that calls the result.
fn watch_starts(commands: &mut [Command]) -> Result<StartWatch> {
    let watch = StartWatch::new(Runtime::get().cluster.others.open_port(true)?);
    let call = watch.bash_command().expect("the port is for other machines");
    for Command { name, path, arguments, .. } in commands {
        let script = format!(r#"{call}; exec -a "$0" "$@""#);
        let program = [replace(name, BASH.into()), replace(path, BASH.into()).into()];
        arguments.splice(..0, ["-c".into(), script.into()].into_iter().chain(program));
    }
    Ok(watch)
}

/// The error for a new job that has hung up. Its launcher knows why, once no process is left.
fn explain(cause: TransportError, parent: Option<&String>) -> Error {
    let began = Instant::now();
    while let Some(parent) = parent.filter(|_| began.elapsed() < CAUSE_LIMIT) {
        if let Some(cause) = Runtime::get().cluster.job().launcher().spawn_failure(parent) {
            return spawn_error(format!("the new job has failed: {cause}"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    spawn_error(format!("the new job has failed: {cause}"))
}

/// Collective over `world`, at start-up. If this job was spawned, this returns the
/// intercommunicator to its parents.
pub(crate) fn meet_parent(world: &Communicator) -> Result<Option<Communicator>> {
    static HAS_MET: AtomicBool = AtomicBool::new(false);
    let mut job = Runtime::get().cluster.job();
    let Some(parent) = job.launcher().parent()?.filter(|_| !HAS_MET.swap(true, Relaxed)) else {
        return Ok(None);
    };
    let mut words = parent.split(',');
    let address = parse_name(words.next().unwrap_or_default().as_bytes())?;
    let own = format!("{}:", job.appnum());
    words.find_map(|word| word.strip_prefix(&own)?.parse().ok()).inspect(|&it| job.set_appnum(it));
    drop(job);
    let met = meet(world, 0, || call(&address, Duration::MAX), Error::from);
    met.map(Some).map_err(|cause| spawn_error(format!("cannot reach the parent job: {cause}")))
}
