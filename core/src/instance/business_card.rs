//! A business card: what each rank tells the others at start-up, as text that every version reads.

use std::fmt;

use swath_progress::WIRE_VERSION;

use super::settings::Settings;
use crate::{Error, ErrorClass, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct BusinessCard {
    /// Everything in which the ranks of a job must agree.
    terms: String,
    pub(super) host: String,
    /// Rank 0's is the job's.
    pub(super) key: u64,
    /// The name of its wakeup socket.
    pub(super) wakeup: u64,
}

/// What any two processes that exchange messages must agree in.
pub(crate) fn wire_format() -> String {
    let order = if cfg!(target_endian = "little") { "little" } else { "big" };
    format!("wire version {WIRE_VERSION}, {order}-endian, {}-bit", usize::BITS)
}

impl BusinessCard {
    pub(super) fn new(settings: &Settings, key: u64, wakeup: u64) -> Self {
        let Settings { transport, eager_budget, .. } = settings;
        let wire = wire_format();
        let terms =
            format!("{wire}, SWATH_TRANSPORT={transport}, SWATH_EAGER_BUDGET={eager_budget}");
        Self { terms, host: swath_launch::host_name(), key, wakeup }
    }

    pub(super) fn parse(rank: u32, text: &[u8]) -> Result<Self> {
        let parse = || {
            let mut lines = str::from_utf8(text).ok()?.lines();
            let (terms, host) = (lines.next()?.to_owned(), lines.next()?.to_owned());
            Some(Self {
                terms,
                host,
                key: lines.next()?.parse().ok()?,
                wakeup: lines.next()?.parse().ok()?,
            })
        };
        let foreign =
            || format!("rank {rank} runs a version of Swath that this one cannot talk to");
        parse().ok_or_else(|| Error::new(ErrorClass::Other, foreign()))
    }

    /// Refuses a job whose ranks would misread each other.
    pub(super) fn check(&self, rank: u32, other: &Self, other_rank: u32) -> Result<()> {
        if self.terms == other.terms {
            return Ok(());
        }
        let describe =
            |card: &Self, rank| format!("rank {rank} on {} has {}", card.host, card.terms);
        let cause =
            format!("ranks differ: {}, but {}", describe(self, rank), describe(other, other_rank));
        Err(Error::new(ErrorClass::Other, cause))
    }
}

impl fmt::Display for BusinessCard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}\n{}\n{}\n{}", self.terms, self.host, self.key, self.wakeup)
    }
}
