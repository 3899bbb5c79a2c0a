//! What the hosts are: their processors, libraries and bindings.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::time::SystemTime;

use swath::Communicator;
use swath::raw::Runtime;
use swath_transport::net::{Fabric, select};

use super::cores::{self, Binding};
use super::layout::Layout;
use crate::bench::Failure;
use crate::bench::report::{Conditions, Machine, Route};

/// Those that have no call for their version, which is then taken from the name of the file.
const LIBRARIES: [&str; 6] =
    ["libcxi", "libhwloc", "libibverbs", "libpmix", "libpsm2", "librdmacm"];

/// What rank 0 knows of the job.
pub(super) struct Cluster {
    pub(super) machines: Vec<Machine>,
    /// By rank.
    bindings: Vec<Binding>,
    began: SystemTime,
}

impl Cluster {
    /// Collective. Only rank 0 gets it.
    pub(super) fn gather(world: &Communicator, layout: &Layout) -> Result<Option<Self>, Failure> {
        let is_first = layout.hosts[layout.host_of[world.rank()]][0] == world.rank();
        let neighbour = layout.pair()[usize::from(world.rank() == 0)];
        let machine = is_first.then(|| this_machine(fabric_to(neighbour)));
        let own = serde_json::to_vec(&(Binding::own(), machine))?;
        let Some(all) = world.gather_vec(&own, 0)? else { return Ok(None) };
        let ranks = serde_json::Deserializer::from_slice(&all).into_iter();
        let (bindings, machines): (Vec<Binding>, Vec<Option<Machine>>) =
            ranks.collect::<Result<_, _>>()?;
        let with_ranks = |(machine, ranks): (Machine, &Vec<usize>)| Machine {
            binding: ranks.iter().map(|&rank| bindings[rank].cpu_list()).collect(),
            ranks: ranks.clone(),
            ..machine
        };
        let machines = machines.into_iter().flatten().zip(&layout.hosts).map(with_ranks).collect();
        Ok(Some(Self { machines, bindings, began: SystemTime::now() }))
    }

    /// A different name for each host, even if the launcher's hosts share one.
    pub(super) fn labels(&self) -> Vec<String> {
        let mut uses = HashMap::<_, usize>::new();
        self.machines.iter().for_each(|machine| *uses.entry(&machine.name).or_default() += 1);
        let label = |Machine { name, ranks, .. }: &Machine| match uses[name] {
            1 => name.clone(),
            _ => format!("{name} (rank {})", ranks[0]),
        };
        self.machines.iter().map(label).collect()
    }

    /// For each of `ranks`, whether it lacks a core of its own while they all run.
    pub(super) fn crowded(&self, ranks: &[usize]) -> Vec<bool> {
        cores::crowded(&ranks.iter().map(|&rank| &self.bindings[rank]).collect::<Vec<_>>())
    }

    pub(super) fn route(&self, layout: &Layout) -> Route {
        let ranks = layout.pair();
        let fabric = fabric_to(ranks[1]);
        let (transport, provider) = fabric.map_or(("shm".into(), None), crate::info::names_of);
        let hosts = ranks.map(|rank| self.machines[layout.host_of[rank]].name.clone());
        Route { transport, provider, device: fabric.map(Fabric::device), ranks, hosts }
    }

    pub(super) fn into_conditions(self, layout: &Layout, seconds: f64) -> Conditions {
        Conditions {
            date: Some(humantime::format_rfc3339_seconds(self.began).to_string()),
            seconds: Some(seconds),
            processor: Some(self.machines[0].processor.clone()),
            binding: layout.pair().map(|rank| self.bindings[rank].cpu_list()).into(),
            libraries: self.machines[0].libraries.clone(),
            machines: self.machines,
        }
    }
}

fn fabric_to(rank: usize) -> Option<&'static dyn Fabric> {
    Runtime::get().cluster.fabric_to(rank as u32)
}

fn this_machine(fabric: Option<&dyn Fabric>) -> Machine {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let mut libraries = loaded_libraries(&read("/proc/self/maps"));
    if fabric.is_some_and(|fabric| fabric.name().starts_with("ofi")) {
        let version = select::inventory().into_iter().find_map(|(_, found)| found.ok()?.version);
        libraries.extend(version.map(|version| ("libfabric".into(), version)));
    }
    Machine {
        name: swath_launch::host_name(),
        processor: processor(&read("/proc/cpuinfo")),
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        libraries,
        device: fabric.map(Fabric::device),
        ..Machine::default()
    }
}

fn loaded_libraries(maps: &str) -> BTreeMap<String, String> {
    let files = maps.lines().filter_map(|line| line.rsplit_once('/')?.1.split_once(".so."));
    let wanted = files.filter(|(name, _)| LIBRARIES.contains(name));
    wanted.map(|(name, version)| (name.into(), version.into())).collect()
}

/// Arm's processors have numbers in place of a name.
fn processor(cpuinfo: &str) -> String {
    let field = |wanted| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        Some(fields.find(|(name, _)| name.trim() == wanted)?.1.trim())
    };
    let architecture = std::env::consts::ARCH;
    match (field("model name"), field("CPU implementer").zip(field("CPU part"))) {
        (_, Some((maker, part))) => format!("{architecture}, implementer {maker}, part {part}"),
        (name, None) => name.unwrap_or(architecture).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_and_libraries_are_named() {
        assert_eq!(processor("model\t: 1\nmodel name\t: Fast One: 3 GHz\n"), "Fast One: 3 GHz");
        let arm = processor("CPU implementer\t: 0x41\nCPU part\t: 0xd4f\n");
        assert!(arm.ends_with("implementer 0x41, part 0xd4f"), "{arm}");
        let maps = "0-1 r-xp /lib/libibverbs.so.1.14.44.0\n1-2 r-xp /lib/libc.so.6\n2-3 rw-p\n";
        assert_eq!(loaded_libraries(maps), [("libibverbs".into(), "1.14.44.0".into())].into());
    }
}
