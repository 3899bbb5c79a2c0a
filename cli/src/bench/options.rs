//! The flags of `swath bench`. Each part of it declares its own.

use std::path::PathBuf;

use super::measure::Work;
use super::output::Destinations;
use super::transports::Transport;
use super::verdict::Limits;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten, next_help_heading = "What to measure")]
    pub(super) work: Work,
    /// Compare transports: all, or some such as shm,verbs,ofi/tcp
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub(super) transports: Vec<Transport>,
    /// Measure nothing, and take the figures from this report
    #[arg(long, value_name = "FILE.json")]
    #[arg(conflicts_with_all = ["quick", "time", "tables", "sizes", "transports"])]
    pub(super) load: Option<PathBuf>,
    #[command(flatten, next_help_heading = "When to fail")]
    pub(super) limits: Limits,
    #[command(flatten, next_help_heading = "Output")]
    pub(super) output: Destinations,
    /// This job measures one of --transports, and prints its report for the process that started it
    #[arg(long, hide = true)]
    pub(super) relayed: bool,
}
