//! `swath info` and `swath bench`, as a user runs them.

mod bench;
mod bench_choices;
mod bench_verdicts;
mod info;

use std::path::{Path, PathBuf};
use std::process::Command;

const SWATH: &str = env!("CARGO_BIN_EXE_swath");

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{name}", std::process::id()))
}

struct Printed {
    succeeded: bool,
    status: Option<i32>,
    out: String,
    errors: String,
}

/// Runs `swath` with a time limit, and with no transport setting but those in `settings`.
fn swath(settings: &[&str], arguments: &[&str]) -> Printed {
    let mut command = Command::new("timeout");
    for name in ["SWATH_TRANSPORT", "SWATH_DEVICE", "SWATH_LIBFABRIC", "FI_PROVIDER"] {
        command.env_remove(name);
    }
    command.args(["120", "env"]).args(settings).arg(SWATH).args(arguments);
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Printed { succeeded: output.status.success(), status: output.status.code(), out, errors }
}

#[track_caller]
fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
