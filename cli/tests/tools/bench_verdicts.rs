//! Baselines, limits and outliers. Most of these load their figures, so that no timing decides them.

use std::fs;

use serde_json::{Value, json};

use crate::{Printed, assert_mentions, scratch, swath};

const RELEASED: &str = include_str!("../../../ci/released/bench-version-1.json");

/// A file that lasts as long as this does.
struct File(String);

impl File {
    fn new(name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(scratch(name), content).unwrap();
        Self(scratch(name).to_str().unwrap().into())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn released() -> Value {
    serde_json::from_str(RELEASED).unwrap()
}

fn edited(mut report: Value, pointer: &str, value: Value) -> Value {
    *report.pointer_mut(pointer).unwrap() = value;
    report
}

/// Sound links move 10 GB/s, and slow ones 1.
fn cluster(count: usize, is_slow: impl Fn(usize, usize) -> bool) -> Value {
    let matrix = |figure: &dyn Fn(usize, usize) -> f64| -> Vec<Vec<_>> {
        let row = |from| (0..count).map(|to| (from != to).then(|| figure(from, to))).collect();
        (0..count).map(row).collect()
    };
    let bandwidth = matrix(&|from, to| if is_slow(from, to) { 1.0 } else { 10.0 });
    let mut report = released();
    report["links"] = json!({
        "hosts": (0..count).map(|host| format!("n{host}")).collect::<Vec<_>>(),
        "shared_cores": vec![false; count], "rounds": count - 1, "repeats": 0, "samples": 100,
        "bandwidth": { "unit": "GB/s", "bytes": 262_144, "matrix": bandwidth },
        "latency": { "unit": "us", "bytes": 8, "matrix": matrix(&|_, _| 1.5) },
    });
    report
}

fn judge(name: &str, report: &Value, flags: &[&str]) -> Printed {
    let file = File::new(name, report.to_string());
    swath(&[], &[&["bench", "--load", &file.0], flags].concat())
}

#[test]
fn the_released_report_is_a_baseline_for_a_new_run() {
    let baseline =
        File::new("released.json", format!("\u{feff}{}", RELEASED.replace('\n', "\r\n")));
    let flags = ["bench", "--time", "1ms", "--baseline", &baseline.0, "--tolerance", "1000000000%"];
    let printed = swath(&[], &[&flags[..], &["--tables", "latency,rate,barrier"]].concat());
    assert!(printed.succeeded, "{}", printed.errors);
    assert_mentions(&printed.out, &["compared 10 figures", ": 0 slower"]);

    let printed = swath(&[], &[&flags[..], &["--tables", "barrier"]].concat());
    assert_eq!(printed.status, Some(1));
    assert_mentions(&printed.errors, &[&baseline.0, "no figure in common"]);
}

#[test]
fn a_figure_that_is_slower_than_the_baseline_fails_the_run() {
    let baseline = File::new("before.json", RELEASED);
    for (table, factor, tolerance, status) in [
        ("latency", 1.25, "20", 3),
        ("latency", 1.25, "30", 0),
        ("latency", 0.1, "20", 0),
        ("bandwidth", 0.8, "20", 3),
        ("bandwidth", 10.0, "20", 0),
    ] {
        let pointer = format!("/{table}/rows/1/p50");
        let now = released().pointer(&pointer).unwrap().as_f64().unwrap() * factor;
        let flags = ["--baseline", &baseline.0, "--tolerance", tolerance];
        let printed = judge("now.json", &edited(released(), &pointer, json!(now)), &flags);
        assert_eq!(printed.status, Some(status), "{table} times {factor}: {}", printed.errors);
        assert_eq!(printed.errors.contains("25% slower than the baseline"), status == 3);
    }
}

#[test]
fn a_host_that_has_become_slower_is_named() {
    let baseline = File::new("sound.json", cluster(6, |_, _| false).to_string());
    let printed = judge("worse.json", &cluster(5, |_, to| to == 2), &["--baseline", &baseline.0]);
    assert_eq!(
        (printed.status, printed.errors.lines().count()),
        (Some(3), 1),
        "{}",
        printed.errors
    );
    assert_mentions(&printed.errors, &["the bandwidth to n2 is 900% slower"]);
}

#[test]
fn a_bad_baseline_is_refused_with_its_name_and_the_cause() {
    let with = |pointer, value| edited(cluster(3, |_, _| false), pointer, value).to_string();
    let good = File::new("good.json", RELEASED);
    for (content, cause) in [
        (String::new(), "empty"),
        (RELEASED[..RELEASED.len() / 2].into(), "truncated"),
        (r#"{"version": 2, "results": []}"#.into(), "later format version 2"),
        ("Swath 0.1.0: transport shm".into(), "not a report"),
        (with("/version", json!("1")), "its version is \"1\""),
        ("[1, 2]".into(), "not a report"),
        (swath(&[], &["info", "--json"]).out, "it has no table"),
        (with("/rate/unit", json!("us")), "in \"rate\", the unit is µs"),
        (with("/latency/rows/2/p50", json!(0)), "row 3 has the impossible figure 0"),
        (with("/harvest/rows", json!([])), "no row"),
        (with("/links/latency/matrix/1", json!([1])), "not 3 by 3"),
        (with("/links/bandwidth/matrix/0/2", Value::Null), "from \"n0\" to \"n2\""),
    ] {
        let bad = File::new("bad.json", content);
        let printed = swath(&[], &["bench", "--load", &good.0, "--baseline", &bad.0]);
        assert!(printed.status == Some(1) && printed.out.is_empty(), "{cause}");
        assert_mentions(&printed.errors, &[&bad.0, cause]);
    }
}

#[test]
fn an_outlier_is_always_named_and_fails_the_run_only_past_a_limit() {
    let report = cluster(4, |from, _| from == 3);
    for (flags, failure) in [
        (&[][..], None),
        (&["--threshold", "50"], Some("past --threshold: host n3")),
        (&["--min-bandwidth", "7Gbit/s", "--max-latency", "2us"], None),
        (&["--min-bandwidth", "9"], Some("3 of 6 links")),
        (&["--max-latency", "1400ns"], Some("6 of 6 links")),
    ] {
        let printed = judge("four.json", &report, flags);
        assert_eq!(printed.status, Some(failure.map_or(0, |_| 3)), "{flags:?}");
        assert_mentions(&printed.errors, failure.as_slice());
        assert_mentions(&printed.out, &["3 of 3  host n3", "Standing out: 1 host."]);
    }
    let printed = judge("four.json", &report, &["--threshold", "1000"]);
    assert!(printed.succeeded && printed.out.contains("No host or link stands out"));
}

#[test]
fn without_links_the_limits_are_for_the_fastest_row_of_the_pair() {
    let report = edited(released(), "/bandwidth/rows/2/p50", json!(500));
    assert!(judge("pair.json", &report, &["--min-bandwidth", "499"]).succeeded);
    let printed = judge("pair.json", &report, &["--min-bandwidth", "501"]);
    assert_eq!(printed.status, Some(3));
    assert_mentions(&printed.errors, &["64 KiB, has 500.000 GB/s"]);
}

#[test]
fn host_names_stay_text() {
    let name = "<a>\"&\\\u{1b}[2J";
    let report = edited(cluster(4, |from, _| from == 3), "/links/hosts/3", json!(name));
    let [plot, saved] = ["names.svg", "saved.json"].map(|name| File::new(name, ""));
    let flags = ["--plot", &plot.0, "--save", &saved.0, "--threshold", "50"];
    let printed = judge("names.json", &report, &flags);
    let [svg, saved] = [&plot, &saved].map(|file| fs::read_to_string(&file.0).unwrap());
    assert!(svg.contains("&lt;a&gt;\"&amp;") && !svg.contains("<a>"));
    assert!(
        [svg, printed.out, printed.errors]
            .iter()
            .all(|it| it.contains("[2J") && !it.contains('\u{1b}'))
    );
    assert_eq!(
        serde_json::from_str::<Value>(&saved).unwrap()["links"]["outliers"][0]["hosts"][0],
        name
    );
}

#[test]
fn the_text_and_the_picture_of_a_large_cluster_stay_small() {
    let report = cluster(300, |from, to| from == 123 || from < 50 && to == from + 200);
    let plot = File::new("large.svg", "");
    let printed = judge("large.json", &report, &["--plot", &plot.0]);
    assert_mentions(&printed.out, &["host n123", "and 31 more", "Standing out: 1 host, 50 links."]);
    assert!(printed.out.lines().count() < 70, "{}", printed.out);
    let svg = fs::read_to_string(&plot.0).unwrap();
    assert!(svg.len() < 200_000 && svg.contains("font-weight=\"bold\">n123<"), "{}", svg.len());
    assert_eq!(svg.matches("r=\"9\"").count(), 50);
}
