//! The user's choice of tables, sizes, time and transports.

use serde_json::{Value, json};

use crate::{SWATH, assert_mentions, swath};

/// Runs `swath` with these words, and a short time for each row.
fn measure(settings: &[&str], words: &str) -> Value {
    let words = words.split(' ').map(|word| if word == "swath" { SWATH } else { word });
    let printed = swath(settings, &words.chain(["--time", "1ms", "--json"]).collect::<Vec<_>>());
    assert!(printed.succeeded, "{}", printed.errors);
    serde_json::from_str(&printed.out).unwrap()
}

fn tables(report: &Value) -> Vec<&str> {
    let fields = report.as_object().unwrap().iter();
    fields.filter(|(_, value)| value["rows"].is_array()).map(|(name, _)| &**name).collect()
}

fn sizes(table: &Value) -> Value {
    table["rows"].as_array().unwrap().iter().map(|row| row["bytes"].clone()).collect()
}

#[test]
fn only_the_chosen_tables_and_sizes_are_measured() {
    let report = measure(&[], "bench --tables Latency,one-sided,all_reduce --sizes 4K,1,13,9");
    assert_eq!(tables(&report), ["allreduce", "atomic", "get", "latency", "put"]);
    assert_eq!(sizes(&report["latency"]), json!([1, 9, 13, 4096]));
    assert_eq!(sizes(&report["allreduce"]), json!([8, 16, 4096]));
    assert_eq!(report["seconds"], 0.001);
}

#[test]
fn many_pairs_and_collectives_take_every_rank_that_they_can() {
    let report = measure(&[], "run -n 5 swath bench --tables pairs,collectives --sizes 3,20k");
    assert_eq!(tables(&report).len(), 7);
    assert_eq!([&report["pairs_rate"]["ranks"], &report["alltoall"]["ranks"]], [4, 5]);
    assert_eq!(report["machines"][0]["ranks"], json!([0, 1, 2, 3, 4]));
}

#[test]
fn the_report_records_its_conditions() {
    let report = measure(&["SWATH_TRANSPORT=ofi", "FI_PROVIDER=tcp"], "bench --tables barrier");
    let date = humantime::parse_rfc3339(report["date"].as_str().unwrap()).unwrap();
    assert!(date.elapsed().unwrap().as_secs() < 300);
    assert!(report["processor"].as_str().is_some_and(|name| !name.is_empty()));
    assert!(report["binding"][1].is_string() && report["libraries"]["libfabric"].is_string());
    assert_eq!(report["machines"][0]["name"], swath_launch::host_name());
}

#[test]
fn few_samples_shared_cores_and_sizes_that_are_left_out_get_a_warning() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap();
    let mut one = rustix::thread::CpuSet::new();
    one.set((0..).find(|&cpu| cpus.is_set(cpu)).unwrap());
    rustix::thread::sched_setaffinity(None, &one).unwrap();
    let report = measure(&[], "bench --tables latency,alltoall --sizes 17M");
    let phrases = ["shared cores", "too few samples", "latency at 17 MiB", "alltoall leaves out"];
    assert_mentions(&report["warnings"].to_string(), &phrases);
    assert_eq!(tables(&report), ["latency"]);
}

#[test]
fn every_usable_transport_is_compared_in_one_run() {
    let settings = ["FI_PROVIDER=tcp,shm", "SWATH_DEVICE=lo"];
    let report = measure(&settings, "bench --transports all --tables latency --sizes 8");
    assert_eq!(report["transport"], "shm");
    let others = report["other_transports"].as_array().unwrap();
    for provider in ["tcp", "shm"] {
        let has_it =
            |run: &&Value| run["provider"].as_str().is_some_and(|it| it.starts_with(provider));
        assert_eq!(sizes(&others.iter().find(has_it).unwrap()["latency"]), json!([8]));
    }
}

#[test]
fn a_named_transport_that_is_unusable_fails_the_run_and_spares_the_others() {
    let words = "bench --transports ofi/nonesuch,SHM,auto --tables barrier --time 1ms";
    let printed = swath(&[], &words.split(' ').collect::<Vec<_>>());
    assert_eq!(printed.status, Some(3));
    assert_mentions(&printed.errors, &["failed: ofi/nonesuch could not be measured"]);
    assert_mentions(&printed.out, &["medians", "shm        shm"]);
}

#[test]
fn a_choice_that_cannot_be_met_is_refused_before_measuring() {
    for (words, cause) in [
        ("--tables speed", "links, pair, one_sided"),
        ("--sizes 0", "from 1 B to 256 MiB"),
        ("--sizes 1T", "from 1 B to 256 MiB"),
        ("--time 0", "from 1 ms"),
        ("--transports tcp", "ofi/PROVIDER"),
        ("--tables links", "several hosts"),
        ("--threshold 20", "several hosts"),
        ("--tables rate --max-latency 2", "needs the table links or latency"),
        ("--save /nowhere/report.json", "cannot write"),
        ("--baseline /nowhere/report.json", "cannot read /nowhere/report.json"),
    ] {
        let printed =
            swath(&[], &["bench"].into_iter().chain(words.split(' ')).collect::<Vec<_>>());
        assert!(!printed.succeeded && printed.out.is_empty(), "{words}");
        assert_eq!(printed.errors.matches(cause).count(), 1, "{words}: {}", printed.errors);
    }
}
