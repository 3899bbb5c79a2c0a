//! The network over libfabric: reliable-datagram endpoints, with RMA reads for large messages.
//!
//! `library` loads libfabric with the settings of `tuning`, `provider_info` lists what it has here and
//! `preference` picks one. `endpoint` then moves the data, through the calls in `objects`.

mod bindings;
mod cleanup;
mod endpoint;
#[cfg(test)]
mod layout_test;
mod library;
mod objects;
mod preference;
mod process;
mod provider_info;
mod regions;
mod slots;
mod sockets;
mod tuning;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::endpoint::Endpoint;
use self::library::Library;
#[cfg(feature = "verbs")]
pub(crate) use self::library::load_matching_verbs;
pub(crate) use self::preference::Class;
use self::provider_info::ProviderInfo;
pub(crate) use self::provider_info::Reach;
use crate::Error;
use crate::memory::registration::raise_locked_limit;
use crate::net::ranking::Sysfs;
use crate::net::{Device, Fabric, Inventory, Network, Options};

pub(crate) struct Ofi {
    library: &'static Library,
    info: ProviderInfo,
    options: Options,
    /// How many endpoints have been opened.
    opened: AtomicU64,
}

impl Ofi {
    /// The best provider and device that `FI_PROVIDER` and `options` allow.
    pub(crate) fn find(options: &Options, reach: Reach) -> Result<Self, Error> {
        let library = library::load(options.ranks)?;
        let best = |reach| {
            let (suitable, others): (Vec<_>, Vec<_>) =
                infos(library, reach)?.into_iter().partition(|info| info.place.suits(options));
            preference::choose(suitable, |info| &info.place, options, Sysfs::host())
                .ok_or_else(|| unsuitable(options, &others))
        };
        // Only efa gains by a narrower reach. For it, tcp would hide the loopback interface.
        let mut info = best(Reach::Anywhere)?;
        if info.place.provider == "efa" && reach == Reach::OtherHosts {
            info = best(reach).ok().filter(|it| it.place.provider == "efa").unwrap_or(info);
        }
        let found = Self { library, info, options: options.clone(), opened: 0.into() };
        found.check_room().map(|()| found)
    }

    pub(crate) fn class(&self) -> Class {
        self.info.place.class
    }

    /// psm3 runs a protocol in software over verbs or sockets, so it does only when asked for.
    pub(crate) fn comes_before_native_verbs(&self) -> bool {
        let filter = std::env::var("FI_PROVIDER").unwrap_or_default().to_ascii_lowercase();
        let is_asked_for = filter.contains("psm3") && !filter.starts_with('^');
        self.class() == Class::Hardware && (self.info.place.provider != "psm3" || is_asked_for)
    }

    /// Whether the locked-memory limit allows one more endpoint.
    fn check_room(&self) -> Result<(), Error> {
        if self.info.place.provider != "verbs;ofi_rxm" {
            return Ok(());
        }
        let count = self.opened.load(Relaxed) + 1;
        tuning::check_rxm_fits(count, self.options.ranks, raise_locked_limit())
    }
}

impl Fabric for Ofi {
    fn name(&self) -> String {
        format!("ofi/{}", self.info.place.provider)
    }

    fn device(&self) -> String {
        self.info.place.device.clone()
    }

    fn detail(&self) -> String {
        self.info.place.detail()
    }

    fn open(&self) -> Result<Box<dyn Network>, Error> {
        let action = format!("cannot open {} on {}", self.name(), self.device());
        let open = || Endpoint::open(self.library, &self.info, &self.options);
        let endpoint = self.check_room().and_then(|()| self.library.set_up(open));
        let endpoint = endpoint.map_err(Error::during(&action))?;
        self.opened.fetch_add(1, Relaxed);
        Ok(Box::new(endpoint))
    }
}

pub(crate) fn inventory() -> Result<Inventory, Error> {
    let library = library::load(1)?;
    Ok(Inventory {
        version: Some(library.version()),
        devices: devices(&infos(library, Reach::Anywhere)?),
    })
}

/// Never empty.
fn infos(library: &Library, reach: Reach) -> Result<Vec<ProviderInfo>, Error> {
    let infos = ProviderInfo::all(library, reach)?;
    if !infos.is_empty() {
        return Ok(infos);
    }
    let filter = std::env::var("FI_PROVIDER").map(|filter| format!(" with FI_PROVIDER={filter}"));
    Err(Error::new(format!(
        "libfabric {} finds no usable device{}; its providers are {}",
        library.version(),
        filter.unwrap_or_default(),
        library.provider_names().join(", "),
    )))
}

/// Each provider and device once, the better kinds first.
fn devices(infos: &[ProviderInfo]) -> Vec<Device> {
    let mut places: Vec<_> = infos.iter().map(|info| &info.place).collect();
    places.sort_by_key(|place| (place.kind(), &place.provider, &place.device));
    places.dedup_by_key(|place| (&place.provider, &place.device));
    let device = |place: &preference::Place| Device {
        provider: Some(place.provider.clone()),
        name: place.device.clone(),
        detail: place.detail(),
    };
    places.into_iter().map(device).collect()
}

fn unsuitable(options: &Options, others: &[ProviderInfo]) -> Error {
    let mut names: Vec<_> = others.iter().map(|info| info.place.device.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let lack = match &options.device {
        Some(device) => format!("no device {device:?} (SWATH_DEVICE) for this job"),
        None => "no device that reaches other hosts (SWATH_DEVICE names one)".into(),
    };
    Error::new(format!("libfabric has {lack}; it has {}", names.join(", ")))
}
