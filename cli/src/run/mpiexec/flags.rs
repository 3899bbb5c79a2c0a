//! Every flag of `mpiexec`, and the help that is made from them. A flag that is not here is refused.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{self, PathBuf};

use swath_launch::Pattern;
use swath_launch::topology::Level;

use super::request::Request;
use super::values::{Result, count, directory, duration, index, items, keyword};

pub(super) struct Flag {
    /// Without their dashes, and separated by spaces.
    names: &'static str,
    /// One word for each value that follows the flag.
    pub(super) values: &'static str,
    help: &'static str,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// Records the flag and its values.
    Set(Setter),
    ReadPrograms,
    Help,
    Version,
}

type Setter = fn(&mut Request, &[OsString]) -> Result<()>;

/// The values of the flags that also take `NAME=VALUE` as one word.
pub(super) const VARIABLE: &str = "NAME VALUE";

const fn flag(names: &'static str, values: &'static str, help: &'static str, set: Setter) -> Flag {
    Flag { names, values, help, action: Action::Set(set) }
}

const fn without_effect(names: &'static str, values: &'static str) -> Flag {
    flag(names, values, "", |_, _| Ok(()))
}

const SECTIONS: [(&str, &[Flag]); 7] = [
    ("For the program that follows", ONE_PROGRAM),
    ("For all programs", ALL_PROGRAMS),
    ("Hosts, which must all be this one", HOSTS),
    ("Binding and mapping", PLACEMENT),
    ("Input and output", STREAMS),
    ("The job", JOB),
    ("Accepted, and without effect here", WITHOUT_EFFECT),
];

const ONE_PROGRAM: &[Flag] = &[
    flag("n np c ranks", "N", "How many ranks to start", |job, values| {
        assign(&mut job.next.ranks, Some(count(&values[0])?.get()))
    }),
    flag("wdir wd", "DIRECTORY", "The working directory", |job, values| {
        assign(&mut job.next.options.directory, Some(directory(&values[0])?))
    }),
    flag("path", "FOLDERS", "Where to look for the program before PATH", |job, values| {
        assign(&mut job.next.options.folders, folders(&values[0])?)
    }),
    flag("env", VARIABLE, "Set a variable", |job, values| {
        job.own_environment().set(&values[0], Some(&values[1]))
    }),
    flag("envlist", "NAMES", "Pass on only these variables", |job, values| {
        job.own_environment().inherit_only(&values[0])
    }),
    flag("envexcl", "NAMES", "Pass on all variables but these", |job, values| {
        job.own_environment().inherit_all_but(&values[0])
    }),
    flag("envnone", "", "Pass on no variable", |job, _| {
        job.own_environment().inherit_only("".as_ref())
    }),
    flag("envall", "", "Pass on all variables, which is the default", |job, _| {
        job.own_environment().inherit_all_but("".as_ref())
    }),
];

const ALL_PROGRAMS: &[Flag] = &[
    flag("gwdir", "DIRECTORY", "As -wdir", |job, values| {
        assign(&mut job.global.directory, Some(directory(&values[0])?))
    }),
    flag("gpath", "FOLDERS", "As -path", |job, values| {
        assign(&mut job.global.folders, folders(&values[0])?)
    }),
    flag("genv", VARIABLE, "As -env", |job, values| {
        job.global.environment.set(&values[0], Some(&values[1]))
    }),
    flag("genvlist", "NAMES", "As -envlist", |job, values| {
        job.global.environment.inherit_only(&values[0])
    }),
    flag("genvexcl", "NAMES", "As -envexcl", |job, values| {
        job.global.environment.inherit_all_but(&values[0])
    }),
    flag("genvnone", "", "As -envnone", |job, _| job.global.environment.inherit_only("".as_ref())),
    flag("genvall", "", "As -envall", |job, _| job.global.environment.inherit_all_but("".as_ref())),
    flag(
        "x set-env",
        "NAME[=VALUE]",
        "Set or pass on a variable. After a colon, for that program alone",
        |job, values| job.open_mpi_environment().export(&values[0]),
    ),
    flag("unset-env", "NAME", "Remove a variable, from the same programs", |job, values| {
        job.open_mpi_environment().set(&values[0], None)
    }),
    Flag {
        names: "configfile app",
        values: "FILE",
        help: "Read programs and their flags, one on each line",
        action: Action::ReadPrograms,
    },
];

const HOSTS: &[Flag] = &[
    flag("host hosts H", "HOST[:SLOTS],...", "Without -n, each slot gets a rank", |job, values| {
        job.hosts.add_list(job.next.appnum, &values[0])
    }),
    flag(
        "f hostfile machinefile machine default-hostfile",
        "FILE",
        "The same, with a host on each line",
        |job, values| job.hosts.add_file(job.next.appnum, &values[0]),
    ),
    flag("ppn perhost grr N npernode", "N", "Without -n, start N ranks", |job, values| {
        job.placement.ranks_per(Level::Machine, &values[0])
    }),
    flag("pernode", "", "As -ppn 1", |job, _| {
        job.placement.ranks_per(Level::Machine, "1".as_ref())
    }),
    flag("oversubscribe", "", "Let ranks outnumber the slots, which is the default", |job, _| {
        assign(&mut job.placement.forbids_oversubscription, false)
    }),
    flag("nooversubscribe", "", "Refuse more ranks than slots, or else than cores", |job, _| {
        assign(&mut job.placement.forbids_oversubscription, true)
    }),
];

const PLACEMENT: &[Flag] = &[
    flag(
        "bind-to bind",
        "POLICY",
        "auto, none, rr, user:0+1,2+3, or LEVEL[:COUNT], where a level is one of\n\
         hwthread, core, l1cache, l2cache, l3cache, numa, package (socket) and node",
        |job, values| job.placement.bind_to(&values[0]),
    ),
    flag("map-by", "POLICY", "slot, LEVEL or ppr:N:LEVEL, and then :PE=CPUS", |job, values| {
        job.placement.map_by(&values[0])
    }),
    flag("rank-by", "POLICY", "slot, fill or span", |job, values| {
        job.placement.rank_by(&values[0])
    }),
    flag("cpus-per-proc cpus-per-rank", "CPUS", "As :PE=CPUS", |job, values| {
        job.placement.cpus_per_rank(&values[0])
    }),
    flag("cpu-set cpu-list", "LIST", "Use only these cores, such as 0-3,8", |job, values| {
        job.placement.use_only(&values[0])
    }),
    flag("use-hwthread-cpus", "", "Count hardware threads in place of cores", |job, _| {
        assign(&mut job.placement.counts_threads, true)
    }),
    flag("npersocket", "N", "As --map-by ppr:N:package", |job, values| {
        job.placement.ranks_per(Level::Package, &values[0])
    }),
    flag("bind-to-core", "", "As --bind-to core", |job, _| job.placement.bind_to("core".as_ref())),
    flag("bind-to-socket", "", "As --bind-to package", |job, _| {
        job.placement.bind_to("package".as_ref())
    }),
    flag("bind-to-none", "", "As --bind-to none", |job, _| job.placement.bind_to("none".as_ref())),
    flag("bycore", "", "As --map-by core", |job, _| job.placement.map_by("core".as_ref())),
    flag("bysocket", "", "As --map-by package", |job, _| job.placement.map_by("package".as_ref())),
    flag(
        "report-bindings display-map print-rank-map v verbose",
        "",
        "Print each rank's CPUs",
        |job, _| assign(&mut job.reports_bindings, true),
    ),
    flag("display", "bindings|map", "The same", |job, values| {
        items(&keyword(&values[0])).try_for_each(|item| match item {
            "bind" | "bindings" | "map" => assign(&mut job.reports_bindings, true),
            _ => Err(format!("{item:?} is not supported").into()),
        })
    }),
];

const STREAMS: &[Flag] = &[
    flag("l prepend-rank", "", "Start each line with [RANK]", |job, _| label(job, ["[%r] "; 2])),
    flag("tag-output", "", "Start each line with [1,RANK]<stdout>:", |job, _| label(job, TAGS)),
    flag(
        "prepend-pattern",
        "PATTERN",
        "The same, with %r as rank and %h as host",
        |job, values| label(job, [&values[0]; 2]),
    ),
    flag("outfile-pattern outfile", "PATTERN", "Write the output to files", |job, values| {
        assign(&mut job.routes.stdout.file, Some(Pattern::parse(&values[0])?))
    }),
    flag("errfile-pattern errfile", "PATTERN", "Write the errors to files", |job, values| {
        assign(&mut job.routes.stderr.file, Some(Pattern::parse(&values[0])?))
    }),
    flag("merge-stderr-to-stdout", "", "Write the errors where the output goes", |job, _| {
        assign(&mut job.routes.is_merged, true)
    }),
    flag("output", "tag|merge", "As --tag-output or --merge-stderr-to-stdout", |job, values| {
        items(&keyword(&values[0])).try_for_each(|item| match item {
            "tag" => label(job, TAGS),
            "merge" | "merge-stderr-to-stdout" => assign(&mut job.routes.is_merged, true),
            _ => Err(format!("{item:?} is not supported").into()),
        })
    }),
    flag("output-from", "RANK", "Discard what the other ranks write", |job, values| {
        assign(&mut job.routes.only_rank, Some(index(&values[0])?))
    }),
    flag("stdin s", "RANK|none", "Who gets the input, in place of rank 0", |job, values| {
        let rank = (keyword(&values[0]) != "none").then(|| index(&values[0])).transpose();
        assign(&mut job.input_rank, rank.map_err(|_| "the input can go to one rank, or to none")?)
    }),
];

const JOB: &[Flag] = &[
    flag("timeout maxtime", "SECONDS", "End the job with status 124 after this", |job, values| {
        assign(&mut job.time_limit, Some(duration(&values[0])?))
    }),
    flag(
        "keep-going disable-auto-cleanup enable-recovery",
        "",
        "When a rank dies, tell the others and let them live",
        |job, _| assign(&mut job.keep_going, true),
    ),
    flag("usize", "N", "How many processes can run, spawned ones included", |job, values| {
        let size = count(&values[0])?.to_string();
        job.global.environment.set("MPIEXEC_UNIVERSE_SIZE".as_ref(), Some(size.as_ref()))
    }),
    flag(
        "mca gmca omca prtemca pmixmca gpmixmca",
        "PARAMETER VALUE",
        "Without effect, but for those that set variables, binding or mapping",
        |job, values| mca_parameter(job, &keyword(&values[0]), &values[1]),
    ),
    Flag { names: "h help", values: "", help: "Print this text", action: Action::Help },
    Flag {
        names: "V version info",
        values: "",
        help: "Print the version",
        action: Action::Version,
    },
];

/// These choose how to reach other hosts and deal ranks to them, or ask for the default.
const WITHOUT_EFFECT: &[Flag] = &[
    without_effect("allow-run-as-root q quiet ordered-output", ""),
    without_effect("rr bynode byslot hetero-nodes hybrid-hosts preload-binary", ""),
    without_effect("enable-x disable-x disable-hostname-propagation noprefix", ""),
    without_effect("launcher launcher-exec launch-agent rmk demux topolib", "VALUE"),
    without_effect("bootstrap bootstrap-exec bootstrap-exec-args", "VALUE"),
    without_effect("iface localhost order-nodes prefix tmpdir", "VALUE"),
];

/// Open MPI's labels, for standard output and for standard error.
const TAGS: [&str; 2] = ["[1,%r]<stdout>: ", "[1,%r]<stderr>: "];

pub(super) fn find(name: &OsStr) -> Option<&'static Flag> {
    let mut flags = SECTIONS.into_iter().flat_map(|(_, flags)| flags);
    flags.find(|flag| flag.names.split(' ').any(|other| other == name))
}

pub(super) fn help() -> String {
    let mut text = String::from(
        "Start ranks of one or more programs on this host\n\n\
         Usage: mpiexec [FLAGS] PROGRAM [ARGUMENTS] [: [FLAGS] PROGRAM [ARGUMENTS]]...\n\n\
         Every flag can be written with one dash or with two.\n",
    );
    for (title, flags) in SECTIONS {
        text += &format!("\n{title}:\n");
        for flag in flags {
            let usage = format!("  -{} {}", flag.names.replace(' ', ", -"), flag.values);
            text += &format!("{}\n", usage.trim_end());
            text.extend(flag.help.lines().map(|line| format!("        {line}\n")));
        }
    }
    text
}

fn assign<T>(field: &mut T, value: T) -> Result<()> {
    *field = value;
    Ok(())
}

fn folders(list: &OsStr) -> Result<Vec<PathBuf>> {
    let folders = env::split_paths(list).filter(|folder| !folder.as_os_str().is_empty());
    Ok(folders.map(path::absolute).collect::<std::io::Result<_>>()?)
}

fn label(job: &mut Request, [stdout, stderr]: [impl AsRef<OsStr>; 2]) -> Result<()> {
    job.routes.stdout.label = Some(Pattern::parse(stdout)?);
    assign(&mut job.routes.stderr.label, Some(Pattern::parse(stderr)?))
}

/// The other parameters choose and tune Open MPI's own components.
fn mca_parameter(job: &mut Request, name: &str, value: &OsStr) -> Result<()> {
    match name {
        "hwloc_base_binding_policy" | "hwloc_default_binding_policy" => {
            job.placement.bind_to(value)
        }
        "rmaps_base_mapping_policy" | "rmaps_default_mapping_policy" => job.placement.map_by(value),
        "mca_base_env_list" => {
            let list = value.to_str().ok_or("the list is not UTF-8")?;
            list.split(';').try_for_each(|word| job.global.environment.export(word.as_ref()))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_share_a_name() {
        let flags = SECTIONS.into_iter().flat_map(|(_, flags)| flags);
        let mut seen = std::collections::HashSet::new();
        for name in flags.flat_map(|flag| flag.names.split(' ')) {
            assert!(seen.insert(name), "{name}");
        }
    }
}
