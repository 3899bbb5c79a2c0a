//! `swath info` and `swath bench`, as a user runs them.

mod bench;
mod info;

use std::process::Command;

struct Printed {
    succeeded: bool,
    out: String,
    errors: String,
}

/// Runs `swath` with a time limit, and with no transport setting but those in `settings`.
fn swath(settings: &[&str], arguments: &[&str]) -> Printed {
    let mut command = Command::new("timeout");
    for name in ["SWATH_TRANSPORT", "SWATH_DEVICE", "SWATH_LIBFABRIC", "FI_PROVIDER"] {
        command.env_remove(name);
    }
    command.args(["120", "env"]).args(settings).arg(env!("CARGO_BIN_EXE_swath")).args(arguments);
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Printed { succeeded: output.status.success(), out, errors }
}

#[track_caller]
fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
