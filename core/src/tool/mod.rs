//! What the tool interface of C shows: settings as control variables, and counters as performance
//! variables. All of it works before start-up and after the end.

pub(crate) mod control;
pub(crate) mod performance;

/// A group of variables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Category {
    pub name: &'static str,
    pub description: &'static str,
}

impl Category {
    /// It holds every control variable, and nothing else.
    pub const SETTINGS: Self = Self::new("settings", "The SWATH_ variables of the environment");
    const MESSAGES: Self = Self::new("messages", "Messages by protocol, counted by their sender");
    const WINDOWS: Self =
        Self::new("windows", "One-sided accesses in which the target takes no part");
    const REGISTRATION: Self = Self::new("registration", "Memory that is registered with a NIC");
    const NETWORK: Self = Self::new("network", "The work of the network transport");

    pub const ALL: [Self; 5] =
        [Self::SETTINGS, Self::MESSAGES, Self::WINDOWS, Self::REGISTRATION, Self::NETWORK];

    const fn new(name: &'static str, description: &'static str) -> Self {
        Self { name, description }
    }
}
