//! Matching: the oldest receive that fits a message, and the oldest message that fits a receive,
//! at the same cost for any depth and any wildcards.

mod posted;
mod queues;
mod store;
#[cfg(test)]
mod tests;
mod unexpected;

pub use posted::{Posted, Receives};
pub use queues::{Links, Nodes};
pub use store::Store;
pub use unexpected::Unexpected;

use crate::{ANY, Context};

/// What a message is addressed by, or what a receive asks for; only a receive's has wildcards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Envelope {
    pub context: Context,
    /// The sender's position among the channel's members.
    pub source: i32,
    pub tag: i32,
}

/// The ways in which a receive can use wildcards: bit 0 for the source, bit 1 for the tag.
const CLASSES: usize = 4;

impl Envelope {
    #[inline(always)]
    fn class(self) -> usize {
        usize::from(self.source == ANY) | usize::from(self.tag == ANY) << 1
    }

    /// The pattern of `class` that this message fits.
    #[inline(always)]
    fn widened(self, class: usize) -> Self {
        let source = if class & 1 == 0 { self.source } else { ANY };
        let tag = if class & 2 == 0 { self.tag } else { ANY };
        Self { source, tag, ..self }
    }

    #[inline(always)]
    pub(crate) fn accepts(self, message: Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == ANY)
            && (self.tag == message.tag || self.tag == ANY)
    }

    #[inline(always)]
    pub(crate) fn to_words(self) -> [u64; 2] {
        [self.context.0, u64::from(self.source as u32) << 32 | u64::from(self.tag as u32)]
    }

    /// `None` unless source and tag are those of a message.
    #[inline(always)]
    pub(crate) fn from_words([context, address]: [u64; 2]) -> Option<Self> {
        let (source, tag) = ((address >> 32) as i32, address as i32);
        (source | tag >= 0).then_some(Self { context: Context(context), source, tag })
    }
}

/// Whether the count `first` came before `second`, also across the counter's wrap.
#[inline(always)]
fn precedes(first: u64, second: u64) -> bool {
    (first.wrapping_sub(second) as i64) < 0
}

/// Counts start close to their wrap, so that every run crosses it.
const FIRST_COUNT: u64 = u64::MAX - 20;
