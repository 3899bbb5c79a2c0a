//! Prints a report, saves it and draws it.

mod heat_map;
mod plot;
mod text;

use std::fs::{self, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use super::Failure;
use super::report::{Report, printable};

#[derive(clap::Args)]
pub(super) struct Destinations {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also write the JSON into this file
    #[arg(long, value_name = "FILE.json")]
    save: Option<PathBuf>,
    /// Also draw the results into this file
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    let is_svg = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    is_svg.then_some(path).ok_or("the plot is an SVG picture, so its name must end in .svg")
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |cause| format!("cannot write {}: {cause}", path.display())
}

/// Leaves the files as they are.
pub(super) fn check_writable(to: &Destinations) -> Result<(), String> {
    to.save.iter().chain(&to.plot).try_for_each(|path| {
        let file = |is_new| OpenOptions::new().write(true).create_new(is_new).open(path);
        let probe = match path.exists() {
            true => file(false).map(drop),
            false => file(true).and_then(|_| fs::remove_file(path)),
        };
        probe.map_err(unwritable(path))
    })
}

pub(super) fn publish(report: &Report, to: &Destinations) -> Result<(), Failure> {
    let json = || serde_json::to_string_pretty(report).map(|json| json + "\n");
    let write = |path: &Path, text: String| {
        Ok::<_, Failure>(fs::write(path, text).map_err(unwritable(path))?)
    };
    // Each result is still worth having if another cannot be written.
    let saved = to.save.as_deref().map(|path| write(path, json()?));
    let drawn = to.plot.as_deref().map(|path| write(path, plot::draw(report)?));
    let printed = if to.json { json()? } else { text::whole(report) };
    let printed = io::stdout().write_all(printed.as_bytes());

    // Someone who sends the JSON to a file would not see them otherwise.
    let shows_warnings = to.json && io::stderr().is_terminal();
    let warnings = text::warnings(report).into_iter().filter(|_| shows_warnings);
    warnings.chain(text::failures(report)).for_each(|line| crate::run::say(printable(&line)));
    saved.into_iter().chain(drawn).collect::<Result<(), _>>()?;
    Ok(printed?)
}
