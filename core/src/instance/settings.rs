//! The `SWATH_*` variables. Letter case and surrounding spaces do not matter, and an empty value
//! is no value.

use std::collections::BTreeMap;
use std::env;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::Duration;

use swath_transport::memory::registration::Policy;
use swath_transport::net::select::Wanted;
use swath_transport::net::{Options, PathSettings};

use crate::{Error, ErrorClass, Result};

/// Every variable that a rank reads, but for those of [`PathSettings::NAMES`].
const NAMES: &[&str] = &[
    "SWATH_CROSS_MEMORY",
    "SWATH_DEVICE",
    "SWATH_EAGER_BUDGET",
    "SWATH_LIBFABRIC",
    "SWATH_LINK_TIMEOUT",
    "SWATH_PROGRESS",
    "SWATH_REGISTRATION_CACHE",
    "SWATH_REGISTRATION_THRESHOLD",
    "SWATH_STATS",
    "SWATH_TRANSPORT",
    "SWATH_WATCHDOG",
];

/// What the compiler wrappers and the tests read. A rank may inherit these, and ignores them.
const NAMES_OF_TOOLS: &[&str] = &[
    "SWATH_ABI",
    "SWATH_CC",
    "SWATH_CXX",
    "SWATH_FC",
    "SWATH_PEERS",
    "SWATH_TEST_HISTORY",
    "SWATH_TEST_LAUNCHER",
];

pub(super) const DEFAULT_LINK_TIMEOUT: Duration = Duration::from_secs(30);
/// With less, a link that is down for two seconds could be taken for cut.
const LEAST_LINK_TIMEOUT: Duration = Duration::from_secs(10);
/// The least holds a few eager messages of full size.
const EAGER_BUDGETS: RangeInclusive<usize> = 64 << 10..=1 << 40;

#[derive(Debug, Clone)]
pub struct Settings {
    pub transport: Wanted,
    pub device: Option<String>,
    pub(crate) path: PathSettings,
    /// `None` turns keepalive connections off.
    pub(crate) link_timeout: Option<Duration>,
    pub(crate) eager_budget: usize,
    pub(crate) has_cross_memory: bool,
    pub(crate) has_progress_thread: bool,
    pub(crate) prints_counters: bool,
    pub(crate) watchdog: Option<Duration>,
    pub(crate) registration: Policy,
}

/// Values that a tool has put in place of the environment's.
static REPLACED: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

pub(crate) fn text_of(name: &str) -> String {
    let replaced = REPLACED.lock().expect("not poisoned").get(name).cloned();
    replaced.unwrap_or_else(|| env::var_os(name).unwrap_or_default().to_string_lossy().into())
}

/// Refuses a value that start-up would refuse.
pub(crate) fn replace(name: &'static str, text: &str) -> Result<()> {
    Settings::with_only(name, text)?;
    REPLACED.lock().expect("not poisoned").insert(name, text.into());
    Ok(())
}

/// Gives the text of a variable by its name.
struct Source<'a>(&'a dyn Fn(&str) -> String);

impl Source<'_> {
    fn read<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        debug_assert!(NAMES.contains(&name), "{name} is missing from NAMES");
        let value = self.0(name);
        let wrong = || {
            Error::new(ErrorClass::Argument, format!("{name} is {value:?}, but must be {expected}"))
        };
        Some(value.trim())
            .filter(|it| !it.is_empty())
            .map(|it| parse(it).ok_or_else(wrong))
            .transpose()
    }
}

fn choice(value: &str, yes: &[&str], no: &[&str]) -> Option<bool> {
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    (is_among(yes) || is_among(no)).then(|| is_among(yes))
}

/// A number, and the unit after it in lower case.
fn quantity(value: &str) -> Option<(f64, String)> {
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    Some((number.trim().parse().ok()?, unit.to_ascii_lowercase()))
}

/// Every prefix is a power of 1,024, however it is spelt.
pub fn bytes(value: &str) -> Option<usize> {
    let (number, unit) = quantity(value)?;
    let power = match &*unit {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        _ => return None,
    };
    (number >= 0.0).then(|| (number * 1024f64.powi(power)) as usize)
}

/// A number without a unit is of seconds.
pub fn seconds(value: &str) -> Option<Duration> {
    let (number, unit) = quantity(value)?;
    let scale = match &*unit {
        "ms" => 0.001,
        "" | "s" | "sec" | "second" | "seconds" => 1.0,
        "m" | "min" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number * scale).ok()
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        Self::parse(Source(&text_of))
    }

    /// The defaults, but for one variable.
    pub(crate) fn with_only(name: &str, text: &str) -> Result<Self> {
        Self::parse(Source(&|asked| if asked == name { text.into() } else { String::new() }))
    }

    fn parse(source: Source) -> Result<Self> {
        let is_on =
            |it: &str| choice(it, &["1", "true", "yes", "on"], &["0", "false", "no", "off"]);
        let is_thread = |it: &str| choice(it, &["thread"], &["manual"]);
        let link_timeout = |it: &str| match choice(it, &[], &["0", "off", "none"]) {
            Some(_) => Some(None),
            None => seconds(it).filter(|&it| it >= LEAST_LINK_TIMEOUT).map(Some),
        };
        let budget = |it: &str| bytes(it).filter(|it| EAGER_BUDGETS.contains(it));
        let threshold =
            |it: &str| choice(it, &[], &["off", "none"]).map_or(bytes(it), |_| Some(usize::MAX));
        let usual = Policy::default();
        Ok(Self {
            eager_budget: source
                .read("SWATH_EAGER_BUDGET", "a size from 64 KiB to 1 TiB", budget)?
                .unwrap_or(swath_progress::EAGER_BUDGET),
            link_timeout: source
                .read("SWATH_LINK_TIMEOUT", "10 seconds or more, or off", link_timeout)?
                .unwrap_or(Some(DEFAULT_LINK_TIMEOUT)),
            transport: source
                .read("SWATH_TRANSPORT", "auto, shm, ofi or verbs", |it| it.parse().ok())?
                .unwrap_or_default(),
            device: source.read("SWATH_DEVICE", "a name", |it| Some(it.to_owned()))?,
            path: PathSettings::parse(source.0)
                .map_err(|cause| Error::new(ErrorClass::Argument, cause.to_string()))?,
            has_progress_thread: source
                .read("SWATH_PROGRESS", "manual or thread", is_thread)?
                .unwrap_or(false),
            has_cross_memory: source
                .read("SWATH_CROSS_MEMORY", "on or off", is_on)?
                .unwrap_or(true),
            prints_counters: source.read("SWATH_STATS", "1 or 0", is_on)?.unwrap_or(false),
            watchdog: source
                .read("SWATH_WATCHDOG", "a number of seconds", seconds)?
                .filter(|it| !it.is_zero()),
            registration: Policy {
                watches: source
                    .read("SWATH_REGISTRATION_CACHE", "on or off", is_on)?
                    .unwrap_or(usual.watches),
                threshold: source
                    .read("SWATH_REGISTRATION_THRESHOLD", "a size, or off", threshold)?
                    .unwrap_or(usual.threshold),
            },
        })
    }

    /// The variables that a rank reads.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().copied().chain(PathSettings::NAMES)
    }

    /// A warning for each variable that looks like a setting and is none.
    pub fn unknown_variables() -> impl Iterator<Item = String> {
        env::vars_os().filter_map(|(name, _)| warning_for(&name.to_string_lossy()))
    }

    /// What the settings ask of a network. The caller adds the facts of its job.
    pub fn network_options(&self) -> Options {
        Options {
            device: self.device.clone(),
            nearest: swath_launch::topology::nearest_devices(),
            path: self.path,
            registration: self.registration,
            link_timeout: self.link_timeout,
            ..Options::default()
        }
    }
}

fn warning_for(name: &str) -> Option<String> {
    let known = || Settings::names().chain(NAMES_OF_TOOLS.iter().copied());
    let upper = name.to_ascii_uppercase();
    if !upper.starts_with("SW") || known().any(|it| it == name) {
        return None;
    }
    // Short names are all near each other, so they are allowed one slip only.
    let distances = known().map(|it| (strsim::damerau_levenshtein(it, &upper), it));
    let near = distances.filter(|(distance, it)| *distance <= if it.len() > 10 { 2 } else { 1 });
    let advice = match near.min() {
        Some((_, meant)) => format!("{meant} is one"),
        None if upper.starts_with("SWATH_") => "`swath info` lists the settings".into(),
        None => return None,
    };
    Some(format!("{} is not a setting and has no effect; {advice}", name.escape_debug()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unknown_name_is_warned_of_and_no_other() {
        for known in Settings::names().chain(["SWATH_CC", "SWAP_SIZE", "SWATH", "PATH"]) {
            assert_eq!(warning_for(known), None);
        }
        for (name, advice) in [
            ("swath_stats", "SWATH_STATS is one"),
            ("SWTAH_DEVICE", "SWATH_DEVICE is one"),
            ("SWATH_CCX", "SWATH_CC is one"),
            ("SWATH_NP", "`swath info`"),
            ("Swath_Eager_Limit", "`swath info`"),
        ] {
            let warning = warning_for(name).unwrap();
            assert!(warning.starts_with(name) && warning.contains(advice), "{warning}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for typed in ["16777216", "16384k", "16 MiB", "16M", "16mb", "16Mi", "0.015625 GB"] {
            assert_eq!(bytes(typed), Some(16 << 20), "{typed}");
        }
        for typed in ["M", "-1k", "16 megs", "16 M B", "1,5M", "0x100", "inf", "nan"] {
            assert_eq!(bytes(typed), None, "{typed}");
        }
    }
}
