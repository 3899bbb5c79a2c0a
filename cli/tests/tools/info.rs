use serde_json::{Value, json};

use crate::{assert_mentions, swath};

#[test]
fn info_lists_every_transport_and_the_choice() {
    let printed = swath(&[], &["info"]);
    assert!(printed.succeeded);
    let phrases = ["shm    usable", "ofi    usable", "tcp", "127.0.0.1", "\nverbs ", "a host: shm"];
    assert_mentions(&printed.out, &phrases);
}

#[test]
fn info_follows_the_settings_and_gives_the_reason() {
    let printed = swath(&["SWATH_TRANSPORT= OFI", "FI_PROVIDER=tcp"], &["info"]);
    assert_mentions(&printed.out, &["a host: ofi/tcp", "on lo, because SWATH_TRANSPORT is ofi"]);
}

#[test]
fn info_says_why_a_transport_is_unusable() {
    let printed = swath(&["SWATH_LIBFABRIC=/nowhere/libfabric.so"], &["info"]);
    assert!(printed.succeeded);
    assert_mentions(&printed.out, &["ofi    unusable", "/nowhere/libfabric.so", "a host: shm"]);
}

#[test]
fn info_refuses_a_mistyped_transport() {
    let printed = swath(&["SWATH_TRANSPORT=infiniband"], &["info"]);
    assert!(!printed.succeeded);
    assert_mentions(&printed.errors, &["SWATH_TRANSPORT", "infiniband", "auto, shm, ofi or verbs"]);
}

#[test]
fn info_checks_every_setting_as_a_job_does() {
    let printed = swath(&["SWATH_EAGER_BUDGET=plenty", "SWATH_BUFFERS=9"], &["info"]);
    assert!(!printed.succeeded);
    assert_mentions(&printed.errors, &["from 64 KiB", "SWATH_BUFFERS is not a setting"]);
    assert_mentions(&printed.out, &["shm    usable", "SWATH_WATCHDOG"]);
}

#[test]
fn info_fails_when_what_is_named_is_unusable() {
    for (settings, cause) in [
        (["SWATH_TRANSPORT=ofi", "SWATH_LIBFABRIC=/nowhere"], "cannot load libfabric"),
        (["SWATH_TRANSPORT=verbs", "SWATH_DEVICE=nonesuch"], "verbs cannot be used"),
        (["SWATH_DEVICE=nonesuch", "FI_PROVIDER=tcp"], "no device \"nonesuch\""),
    ] {
        let printed = swath(&settings, &["info", "--json"]);
        assert!(!printed.succeeded);
        let report: Value = serde_json::from_str(&printed.out).unwrap();
        assert_mentions(report["errors"][0].as_str().unwrap(), &[cause]);
        assert_mentions(&printed.errors, &[cause]);
    }
    assert!(swath(&["SWATH_TRANSPORT=shm", "SWATH_LIBFABRIC=/nowhere"], &["info"]).succeeded);
}

#[test]
fn info_prints_json() {
    let settings = ["SWATH_TRANSPORT=ofi", "FI_PROVIDER=tcp", "SWATH_BUFFERS=9"];
    let printed = swath(&settings, &["info", "--json"]);
    assert!(printed.succeeded, "{}", printed.errors);
    let report: Value = serde_json::from_str(&printed.out).unwrap();
    assert_eq!([&report["version"], &report["errors"]], [&json!(1), &json!([])]);
    let (ofi, within) = (&report["transports"][1], &report["within_a_host"]);
    assert!(ofi["name"] == "ofi" && ofi["usable"] == true && ofi["libfabric"].is_string());
    assert_eq!([&within["transport"], &within["device"]], ["ofi", "lo"]);
    assert_eq!(report["settings"]["SWATH_TRANSPORT"], "ofi");
    assert_mentions(report["warnings"][0].as_str().unwrap(), &["SWATH_BUFFERS"]);
}
