//! Host lists and host files. They may name only this host, and give it a number of slots.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::{env, fs};

use swath_launch::host_name;
use swath_launch::topology::ThisHost;

use super::placement::Placement;
use super::values::{Result, count, items, keyword, lines_of};

/// A list overrules a file, from which Open MPI lets it choose.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    List,
    File,
}

#[derive(Default)]
pub(super) struct Hosts {
    /// By the program whose flags gave them.
    slots: BTreeMap<(usize, Source), u32>,
    /// The sum of Open MPI's `max_slots`.
    most_slots: Option<u32>,
    this_host: Option<ThisHost>,
}

impl Hosts {
    /// Takes a list such as `a:4,b`.
    pub(super) fn add_list(&mut self, appnum: usize, list: &OsStr) -> Result<()> {
        let slots = self.slots_in(&keyword(list))?;
        self.add((appnum, Source::List), slots)
    }

    pub(super) fn add_file(&mut self, appnum: usize, path: &OsStr) -> Result<()> {
        let mut slots = 0u32;
        for (number, line) in lines_of(path)? {
            let entries = keyword(line.split('#').next().unwrap_or_default());
            let more =
                self.slots_in(&entries).map_err(|cause| format!("line {number}: {cause}"))?;
            slots = slots.saturating_add(more);
        }
        self.add((appnum, Source::File), slots)
    }

    /// The slots that a program's own flags give, or else those of the first program that has any.
    pub(super) fn slots(&self, appnum: usize) -> Option<u32> {
        let own = self.slots.iter().find(|((other, _), _)| *other == appnum);
        own.or(self.slots.first_key_value()).map(|(_, &slots)| slots)
    }

    /// Ranks may outnumber the slots, unless the user has forbidden it.
    pub(super) fn check_room(&self, ranks: u32, placement: &Placement) -> Result<()> {
        if let Some(most) = self.most_slots.filter(|&most| ranks > most) {
            return Err(format!("{ranks} ranks exceed the host file's max_slots of {most}").into());
        }
        if placement.forbids_oversubscription {
            let slots = self.slots(0).map_or_else(|| placement.cpus(), Ok)?;
            if ranks > slots {
                let cause = "and oversubscription is forbidden";
                return Err(
                    format!("{ranks} ranks exceed this host's {slots} slots, {cause}").into()
                );
            }
        }
        Ok(())
    }

    fn add(&mut self, key: (usize, Source), slots: u32) -> Result<()> {
        if slots == 0 {
            return Err("it names no host".into());
        }
        let sum = self.slots.entry(key).or_default();
        *sum = sum.saturating_add(slots);
        Ok(())
    }

    fn slots_in(&mut self, list: &str) -> Result<u32> {
        items(list).try_fold(0u32, |sum, entry| Ok(sum.saturating_add(self.slots_of(entry)?)))
    }

    /// Takes `host`, `host:4`, `host 4` or `host slots=4 max_slots=8`.
    fn slots_of(&mut self, entry: &str) -> Result<u32> {
        let close_up =
            |text: &str, mark| text.split(mark).map(str::trim).collect::<Vec<_>>().join(mark);
        let entry = close_up(&close_up(entry, "="), ":");
        let mut words = entry.split_whitespace();
        let (name, slots) = ThisHost::split_slots(words.next().unwrap_or_default());
        if !self.this_host.get_or_insert_with(ThisHost::describe).is_named(name) {
            return Err(format!(
                "{name:?} is not this host, {}, and this mpiexec starts ranks on no other. \
                 Start the job with srun --mpi=pmix, Hydra or Open MPI's mpiexec",
                host_name()
            )
            .into());
        }
        let (mut slots, mut most) = (slots.map(count).transpose()?, None);
        for word in words {
            match word.split_once('=') {
                Some(("slots" | "cpu" | "count", value)) => slots = Some(count(value)?),
                Some(("max_slots" | "max-slots", value)) => most = Some(count(value)?),
                // Hydra's name for the interface by which other hosts reach this one.
                Some(("ifhn", _)) => {}
                None if word.parse::<u32>().is_ok() => slots = Some(count(word)?),
                _ => return Err(format!("{word:?} is not supported after a host's name").into()),
            }
        }
        if let Some(most) = most {
            self.most_slots = Some(self.most_slots.unwrap_or(0).saturating_add(most.get()));
        }
        Ok(slots.or(most).map_or(1, Into::into))
    }
}

/// How many nodes Slurm, Grid Engine, PBS or LSF has allocated to the job that runs this command.
pub(super) fn allocated_nodes() -> Option<usize> {
    let count = |name| env::var(name).ok()?.trim().parse().ok();
    let listed = |name| {
        let list = fs::read_to_string(env::var_os(name)?).ok()?;
        Some(list.split_whitespace().collect::<HashSet<_>>().len())
    };
    let counted = ["SLURM_JOB_NUM_NODES", "NHOSTS"].into_iter().find_map(count);
    counted.or_else(|| ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"].into_iter().find_map(listed))
}
