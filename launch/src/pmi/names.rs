//! The names that ranks have published with Swath's launcher.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Mutex, MutexGuard};

/// Shared by a job and all that it spawns.
#[derive(Default)]
pub(crate) struct Names(Mutex<HashMap<String, String>>);

impl Names {
    fn all(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.0.lock().expect("not poisoned")
    }

    /// False if the name is taken.
    pub(crate) fn publish(&self, name: &str, value: &str) -> bool {
        match self.all().entry(name.into()) {
            Entry::Occupied(_) => return false,
            Entry::Vacant(place) => _ = place.insert(value.into()),
        }
        true
    }

    pub(crate) fn look_up(&self, name: &str) -> Option<String> {
        self.all().get(name).cloned()
    }

    /// False if the name is not published.
    pub(crate) fn unpublish(&self, name: &str) -> bool {
        self.all().remove(name).is_some()
    }
}
