//! This host: its name, its CPUs and how ranks are bound to them, and the devices near those.
//!
//! Loading hwloc takes longer than the rest of start-up, so it is asked only when there is a choice.

mod binding;
mod cpus;
mod devices;
#[cfg(feature = "hwloc")]
mod hwloc;
mod levels;
mod this_host;

pub use binding::{Binding, Mapping, Objects, count_objects, restrict_to};
pub use cpus::progress_cpu;
pub(crate) use cpus::{cpu_set, cpus_shared_with};
pub use devices::nearest_devices;
pub use levels::Level;
pub use this_host::ThisHost;

/// This host's name, as the kernel has it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
