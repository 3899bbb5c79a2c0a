//! The settings as control variables. Each value is text, as in the environment.

use std::time::Duration;

use crate::Result;
use crate::instance::runtime::Runtime;
use crate::instance::settings::{self, Settings};

/// Which ranks may change a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    ReadOnly,
    /// Any rank, by itself.
    Local,
    /// All of them, to one value.
    AllEqual,
}

pub struct Control {
    pub name: &'static str,
    pub description: &'static str,
    pub scope: Scope,
    show: fn(&Settings) -> String,
}

const fn control(
    name: &'static str,
    scope: Scope,
    description: &'static str,
    show: fn(&Settings) -> String,
) -> Control {
    Control { name, description, scope, show }
}

fn either(is_first: bool, first: &str, second: &str) -> String {
    if is_first { first } else { second }.into()
}

fn or_auto(value: Option<impl ToString>) -> String {
    value.map_or("auto".into(), |it| it.to_string())
}

fn seconds(time: Option<Duration>) -> String {
    time.unwrap_or_default().as_secs_f64().to_string()
}

#[rustfmt::skip]
pub static CONTROLS: &[Control] = &[
    control("SWATH_TRANSPORT", Scope::AllEqual, "auto, shm, ofi or verbs",
        |it| it.transport.to_string()),
    control("SWATH_DEVICE", Scope::Local, "The network device, or nothing for the nearest",
        |it| it.device.clone().unwrap_or_default()),
    control("SWATH_LIBFABRIC", Scope::ReadOnly, "The path of libfabric, or nothing for the system's",
        |_| settings::text_of("SWATH_LIBFABRIC")),
    control("SWATH_CROSS_MEMORY", Scope::Local, "Whether large messages use cross-memory attach",
        |it| either(it.has_cross_memory, "on", "off")),
    control("SWATH_EAGER_BUDGET", Scope::AllEqual, "Bytes of unreceived eager messages in a lane",
        |it| it.eager_budget.to_string()),
    control("SWATH_PROGRESS", Scope::Local, "thread for a progress thread, or manual",
        |it| either(it.has_progress_thread, "thread", "manual")),
    control("SWATH_LINK_TIMEOUT", Scope::AllEqual, "Seconds until a silent link is cut, or 0 for never",
        |it| seconds(it.link_timeout)),
    control("SWATH_REGISTRATION_CACHE", Scope::Local, "Whether registrations of memory are kept",
        |it| either(it.registration.watches, "on", "off")),
    control("SWATH_REGISTRATION_THRESHOLD", Scope::Local, "The fewest bytes that are registered, or off",
        |it| either(it.registration.threshold == usize::MAX, "off", &it.registration.threshold.to_string())),
    control("SWATH_PARTITION_KEY", Scope::AllEqual, "The InfiniBand partition, or auto",
        |it| or_auto(it.path.partition_key.map(|key| format!("{key:#x}")))),
    control("SWATH_SERVICE_LEVEL", Scope::Local, "The service level, or auto",
        |it| or_auto(it.path.service_level)),
    control("SWATH_TRAFFIC_CLASS", Scope::Local, "The traffic class, or auto",
        |it| or_auto(it.path.traffic_class)),
    control("SWATH_GID_INDEX", Scope::Local, "The entry of the port's GID table, or auto",
        |it| or_auto(it.path.gid_index)),
    control("SWATH_WATCHDOG", Scope::Local, "Seconds until a wait says what it waits for, or 0 for never",
        |it| seconds(it.watchdog)),
    control("SWATH_STATS", Scope::Local, "1 prints the counters at the end",
        |it| either(it.prints_counters, "1", "0")),
];

impl Control {
    /// The value in effect, or the one that start-up would take. A wrong one is given as typed.
    pub fn read(&self) -> String {
        if let Some(runtime) = Runtime::running() {
            return (self.show)(&runtime.settings);
        }
        let text = settings::text_of(self.name);
        Settings::with_only(self.name, &text).map_or(text, |it| (self.show)(&it))
    }

    /// Takes the place of the environment's value. False while Swath runs, since it is too late.
    pub fn write(&self, text: &str) -> Result<bool> {
        if Runtime::running().is_some() {
            return Ok(false);
        }
        settings::replace(self.name, text).map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_is_a_variable_whose_value_can_be_written_back() {
        for name in Settings::names() {
            let control = CONTROLS.iter().find(|it| it.name == name).expect(name);
            let shown = (control.show)(&Settings::with_only(name, "").unwrap());
            assert_eq!((control.show)(&Settings::with_only(name, &shown).unwrap()), shown);
        }
    }
}
