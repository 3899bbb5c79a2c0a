use serde_json::{Value, json};

use crate::{SWATH, assert_mentions, scratch, swath};

/// Checks every table of the JSON, and returns it.
fn measure(settings: &[&str], launcher: &[&str]) -> Value {
    let printed = swath(settings, &[launcher, &["bench", "--quick", "--json"]].concat());
    assert!(printed.succeeded && printed.errors.is_empty(), "{}", printed.errors);
    let report: Value = serde_json::from_str(&printed.out).unwrap();
    assert_eq!(report["version"], 1);
    for (table, is_time) in
        [("latency", true), ("bandwidth", false), ("rate", false), ("harvest", true)]
    {
        let rows = report[table]["rows"].as_array().unwrap();
        assert!(rows.len() >= 3);
        for row in rows {
            let mut values = ["best", "p50", "p90", "p99"].map(|key| row[key].as_f64().unwrap());
            if !is_time {
                values.reverse();
            }
            assert!(values[0] > 0.0 && values.is_sorted(), "{table}: {row}");
        }
    }
    assert_eq!(report["latency"]["rows"][0]["bytes"], 8);
    assert_eq!(report["harvest"]["rows"][0]["pending"], 64);
    assert_eq!(report["harvest"]["rows"][3]["pending"], 1_000_000);
    report
}

#[test]
fn bench_prints_and_plots_four_tables_without_libfabric() {
    let plot = scratch("a plot.SVG");
    let arguments = ["bench", "--quick", "--plot", plot.to_str().unwrap()];
    let printed = swath(&["SWATH_LIBFABRIC=/nowhere"], &arguments);
    assert!(printed.succeeded, "{}", printed.errors);
    let shared = [
        "transport shm",
        &swath_launch::host_name(),
        "latency",
        "bandwidth",
        "rate",
        "harvest",
        "p99",
        "1,000,000",
    ];
    assert_mentions(&printed.out, &shared);
    assert_mentions(&std::fs::read_to_string(&plot).unwrap(), &shared);
    std::fs::remove_file(plot).unwrap();
}

#[test]
fn bench_runs_over_libfabric_tcp() {
    let report = measure(&["SWATH_TRANSPORT=ofi", "FI_PROVIDER=tcp"], &[]);
    assert_eq!([&report["transport"], &report["device"]], ["ofi", "lo"]);
    assert!(report["provider"].as_str().unwrap().starts_with("tcp"));
}

#[test]
fn bench_runs_over_libfabric_shm() {
    let report = measure(&["SWATH_TRANSPORT=ofi", "FI_PROVIDER=shm"], &[]);
    assert_eq!([&report["transport"], &report["provider"]], ["ofi", "shm"]);
}

#[test]
fn bench_joins_the_job_that_it_was_launched_in() {
    let report = measure(&[], &["run", "-n", "3", SWATH]);
    assert_eq!([&report["transport"], &report["ranks"]], [&json!("shm"), &json!([0, 1])]);
}

#[test]
fn bench_refuses_a_job_of_one_rank() {
    let printed = swath(&[], &["run", "-n", "1", SWATH, "bench"]);
    assert!(!printed.succeeded);
    assert_mentions(&printed.errors, &["needs two ranks"]);
}

#[test]
fn bench_refuses_a_plot_that_it_cannot_write_before_measuring() {
    for (plot, cause) in [("/nowhere/plot.svg", "cannot write"), ("plot.png", "end in .svg")] {
        let printed = swath(&[], &["bench", "--plot", plot]);
        assert!(!printed.succeeded && printed.out.is_empty());
        assert_mentions(&printed.errors, &[plot, cause]);
    }
}

#[test]
fn a_missing_transport_fails_the_bench_and_spares_an_old_plot() {
    let plot = scratch("old.svg");
    std::fs::write(&plot, "old").unwrap();
    let settings = ["SWATH_TRANSPORT=ofi", "SWATH_LIBFABRIC=/nowhere"];
    let printed = swath(&settings, &["bench", "--plot", plot.to_str().unwrap()]);
    assert!(!printed.succeeded && printed.out.is_empty());
    assert_mentions(&printed.errors, &["cannot load libfabric", "here: shm"]);
    assert_eq!(std::fs::read_to_string(&plot).unwrap(), "old");
    std::fs::remove_file(plot).unwrap();
}
