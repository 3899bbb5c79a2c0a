//! Compares transports. A process has one transport for its life, so for each of them every rank
//! starts a child, and the children form a job of their own.

mod relay;

use std::fmt;
use std::process::Command;
use std::str::FromStr;

use swath::Communicator;
use swath_transport::net::select::{self, Wanted};

use super::Failure;
use super::measure::Layout;
use super::report::{self, Report};

/// Providers of libfabric that are meant for testing. They are measured only when named.
const TEST_PROVIDERS: [&str; 2] = ["sockets", "udp"];

/// One word of `--transports`.
#[derive(Clone, PartialEq)]
pub(super) enum Transport {
    All,
    /// With a provider of libfabric.
    One(Wanted, Option<String>),
}

impl FromStr for Transport {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        match (text.split_once('/'), text.parse()) {
            _ if text == "all" => Ok(Self::All),
            (Some(("ofi", name)), _) if !name.is_empty() => {
                Ok(Self::One(Wanted::Ofi, Some(name.into())))
            }
            (None, Ok(wanted)) if !text.is_empty() => Ok(Self::One(wanted, None)),
            _ => Err("the names are all, auto, shm, verbs, ofi and ofi/PROVIDER"),
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => write!(out, "all"),
            Self::One(wanted, None) => write!(out, "{wanted}"),
            Self::One(wanted, Some(provider)) => write!(out, "{wanted}/{provider}"),
        }
    }
}

/// Collective. Only rank 0 gets the report, which is that of the first transport and holds the others'.
pub(super) fn compare(
    world: &Communicator,
    layout: &Layout,
    named: &[Transport],
) -> Result<Option<Report>, Failure> {
    let (mut runs, mut broken) = (Vec::new(), Vec::new());
    for transport in share(world, || candidates(named, layout.hosts.len() == 1))? {
        match relay::run(world, layout, command(&transport)?)? {
            Some(printed) if world.rank() == 0 => runs.push(report::parse(&printed)?),
            Some(_) => {}
            None => broken.push(transport),
        }
    }
    if world.rank() != 0 {
        return Ok(None);
    }
    let mut runs = runs.into_iter();
    let first = runs.next().ok_or("none of the transports could be measured")?;
    let mut report = Report { other_transports: runs.collect(), ..first };
    for transport in broken {
        let list =
            if named.contains(&transport) { &mut report.failures } else { &mut report.warnings };
        list.push(format!("{transport} could not be measured; its ranks have printed why"));
    }
    Ok(Some(report))
}

/// Each once, with `all` replaced by what this host has.
fn candidates(named: &[Transport], is_one_host: bool) -> Vec<Transport> {
    let mut found = Vec::new();
    let expand =
        |it: &Transport| if *it == Transport::All { usable(is_one_host) } else { vec![it.clone()] };
    for transport in named.iter().flat_map(expand) {
        if !found.contains(&transport) {
            found.push(transport);
        }
    }
    found
}

fn usable(is_one_host: bool) -> Vec<Transport> {
    let mut found = Vec::new();
    for (wanted, inventory) in select::inventory() {
        match (wanted, inventory) {
            (Wanted::Ofi, Ok(inventory)) => {
                let layers = inventory.devices.iter().filter_map(|it| it.provider.as_deref());
                let providers = layers.filter_map(|layers| layers.split(';').next());
                let suits =
                    |name: &&str| !TEST_PROVIDERS.contains(name) && (is_one_host || *name != "shm");
                found.extend(
                    providers.filter(suits).map(|it| Transport::One(wanted, Some(it.into()))),
                );
            }
            (_, Ok(_)) if is_one_host || wanted != Wanted::Shm => {
                found.push(Transport::One(wanted, None))
            }
            _ => {}
        }
    }
    found
}

/// Gives every rank the list that rank 0 makes.
fn share(
    world: &Communicator,
    make: impl FnOnce() -> Vec<Transport>,
) -> Result<Vec<Transport>, Failure> {
    let own = if world.rank() == 0 { make() } else { Vec::new() };
    let text: String = own.iter().map(|transport| format!("{transport}\n")).collect();
    Ok(relay::concatenate(world, &text)?.lines().map(str::parse).collect::<Result<_, _>>()?)
}

/// This same command, over one transport.
fn command(transport: &Transport) -> Result<Command, Failure> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["bench", "--relayed"]).args(std::env::args_os().skip(2));
    if let Transport::One(wanted, provider) = transport {
        command.env("SWATH_TRANSPORT", wanted.to_string());
        command.envs(provider.iter().map(|provider| ("FI_PROVIDER", provider)));
    }
    Ok(command)
}
