//! `swath info`: what this host has, and what a job would take. The JSON is a public format: see
//! `docs/settings.md`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::io::{self, Write};

use serde::Serialize;
use swath::raw::settings::Settings;
use swath_transport::net::select::{self, Wanted};
use swath_transport::net::{self, Fabric, Inventory};

/// Raised when a field changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    swath: &'static str,
    host: String,
    transports: [Transport; 3],
    within_a_host: Option<Choice>,
    between_hosts: Option<Choice>,
    settings: BTreeMap<&'static str, Option<String>>,
    warnings: Vec<String>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Transport {
    name: String,
    usable: bool,
    cause: Option<String>,
    libfabric: Option<String>,
    devices: Vec<Device>,
}

#[derive(Serialize)]
struct Device {
    provider: Option<String>,
    name: String,
    detail: String,
}

/// What a job would take, and why; or why there is nothing to take.
#[derive(Default, Serialize)]
struct Choice {
    transport: Option<String>,
    provider: Option<String>,
    device: Option<String>,
    reason: String,
    #[serde(skip)]
    warning: Option<String>,
}

pub(crate) fn run(options: &Options) -> Result<u8, Box<dyn Error>> {
    let report = Report::of_this_host();
    let text =
        if options.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}")?;
    report.warnings.iter().chain(&report.errors).for_each(crate::run::say);
    Ok(u8::from(!report.errors.is_empty()))
}

/// A fabric's transport, and its provider if it has one.
pub(crate) fn names_of(fabric: &dyn Fabric) -> (String, Option<String>) {
    match fabric.name().split_once('/') {
        Some((transport, provider)) => (transport.into(), Some(provider.into())),
        None => (fabric.name(), None),
    }
}

impl Report {
    fn of_this_host() -> Self {
        let value = |name| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let mut report = Self {
            version: FORMAT_VERSION,
            swath: env!("CARGO_PKG_VERSION"),
            host: swath_launch::host_name(),
            transports: select::inventory().map(|(name, found)| Transport::new(name, found)),
            within_a_host: None,
            between_hosts: None,
            settings: Settings::names().map(|name| (name, value(name))).collect(),
            warnings: Settings::unknown_variables().collect(),
            errors: Vec::new(),
        };
        match Settings::from_environment() {
            Ok(settings) => report.choose(&settings),
            Err(error) => report.errors.push(error.to_string()),
        }
        report
    }

    fn choose(&mut self, settings: &Settings) {
        let [within, mut between] = [true, false].map(|one_host| Choice::new(settings, one_host));
        // A named transport may serve one host only, as shared memory does. A device that is named
        // without a transport is for the traffic between hosts.
        let names_a_device = settings.transport == Wanted::Auto && settings.device.is_some();
        let needed = if names_a_device { &between } else { &within };
        self.errors.extend(needed.transport.is_none().then(|| needed.reason.clone()));
        self.warnings.extend(between.warning.take());
        (self.within_a_host, self.between_hosts) = (Some(within), Some(between));
    }
}

impl Transport {
    fn new(name: Wanted, found: Result<Inventory, swath_transport::Error>) -> Self {
        let cause = found.as_ref().err().map(ToString::to_string);
        let Inventory { version, devices } = found.unwrap_or_default();
        let device = |net::Device { provider, name, detail }| Device { provider, name, detail };
        let devices = devices.into_iter().map(device).collect();
        Self { name: name.to_string(), usable: cause.is_none(), cause, libfabric: version, devices }
    }
}

impl Choice {
    fn new(settings: &Settings, one_host: bool) -> Self {
        if one_host && matches!(settings.transport, Wanted::Auto | Wanted::Shm) {
            let reason = format!("SWATH_TRANSPORT is {}", settings.transport);
            return Self { transport: Some("shm".into()), reason, ..Self::default() };
        }
        let options = net::Options { ranks: 2, one_host, ..settings.network_options() };
        let mut chosen = select::choose(settings.transport, &options);
        if one_host {
            // A limit or a driver may refuse an endpoint on a device that is listed.
            chosen = chosen.and_then(|choice| choice.fabric.open().map(drop).map(|()| choice));
        }
        match chosen {
            Ok(select::Choice { fabric, reason, warning }) => {
                let ((transport, provider), device) = (names_of(&*fabric), Some(fabric.device()));
                Self { transport: Some(transport), provider, device, reason, warning }
            }
            Err(cause) => Self { reason: cause.to_string(), ..Self::default() },
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "Swath {}\n", self.swath)?;
        self.transports.iter().try_for_each(|transport| write!(out, "{transport}"))?;
        if let (Some(within), Some(between)) = (&self.within_a_host, &self.between_hosts) {
            writeln!(out, "\nwithin a host: {within}\nbetween hosts: {between}")?;
        }
        for (name, value) in &self.settings {
            match value {
                Some(value) => write!(out, "\n{name:<29} {value:?}")?,
                None => write!(out, "\n{name:<29} not set")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(cause) = &self.cause {
            return writeln!(out, "{:<6} unusable: {cause}", self.name);
        }
        let library = self.libfabric.as_ref().map(|version| format!(", libfabric {version}"));
        writeln!(out, "{:<6} usable{}", self.name, library.unwrap_or_default())?;
        for Device { provider, name, detail } in &self.devices {
            let provider = provider.as_ref().map(|provider| format!("{provider:<15} "));
            let line = format!("{}{name:<11} {detail}", provider.unwrap_or_default());
            writeln!(out, "       {}", line.trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { transport, provider, device, reason, .. } = self;
        let Some(transport) = transport else { return write!(out, "nothing: {reason}") };
        write!(out, "{transport}")?;
        provider.iter().try_for_each(|provider| write!(out, "/{provider}"))?;
        device.iter().try_for_each(|device| write!(out, " on {device}, because {reason}"))
    }
}
