//! InfiniBand and RoCE through libibverbs, which is loaded at run time.
//!
//! An endpoint has one completion queue, one shared receive queue, and a reliable connection to
//! each peer that it has talked to. Packets are sends; bulk data is read by RDMA.

mod buffers;
mod completions;
mod connection;
mod credits;
mod datagrams;
mod endpoint;
mod failures;
mod handshake;
mod library;
mod objects;
mod path;
mod port;
mod queue_pair;
mod remote_memory;
mod retries;
mod sending;
mod state;
mod work_id;

use crate::Error;
use crate::memory::registration::raise_locked_limit;
use crate::net::ranking::{Link, Sysfs};
use crate::net::{Fabric, Network, Options};
use endpoint::Endpoint;
use port::Port;

struct Verbs {
    port: Port,
    options: Options,
    locked_limit: Option<u64>,
}

/// Chooses a port: the one that `options` names, else the best active one.
pub(crate) fn open(options: &Options) -> Result<Box<dyn Fabric>, Error> {
    let port = port::choose(&port::discover()?, options, Sysfs::host())?;
    Ok(Box::new(Verbs { port, options: options.clone(), locked_limit: raise_locked_limit() }))
}

/// The name of each port, and its address or why it is unusable. An error if none is usable.
pub(crate) fn inventory() -> Result<Vec<(String, String)>, Error> {
    let findings = port::discover()?;
    port::choose(&findings, &Options::default(), Sysfs::host())?;
    Ok(findings.iter().map(port::describe).collect())
}

impl Fabric for Verbs {
    fn name(&self) -> String {
        if self.port.link == Link::Roce { "verbs/roce" } else { "verbs/infiniband" }.into()
    }

    fn device(&self) -> String {
        self.port.name()
    }

    fn detail(&self) -> String {
        format!("{}, {}", self.port.detail(), self.port.path)
    }

    fn open(&self) -> Result<Box<dyn Network>, Error> {
        Endpoint::open(&self.port, &self.options, self.locked_limit)
            .map(|endpoint| Box::new(endpoint) as _)
            .map_err(Error::during(&format!("opening {}", self.port.name())))
    }
}
