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
        usize::from(self.source < 0) | usize::from(self.tag < 0) << 1
    }

    /// The pattern of `class` that this message fits.
    #[inline(always)]
    fn widened(self, class: usize) -> Key {
        const { assert!(ANY == !0) };
        const WILDCARDS: [u64; CLASSES] = [0, 0xffff_ffff, 0xffff_ffff << 32, u64::MAX];
        let [context, address] = self.to_words();
        [context, address | WILDCARDS[class % CLASSES]]
    }

    #[inline(always)]
    pub(crate) fn accepts(self, message: Self) -> bool {
        fits(self.to_words(), message.to_words())
    }

    #[inline(always)]
    pub(crate) fn to_words(self) -> Key {
        [self.context.0, u64::from(self.tag as u32) << 32 | u64::from(self.source as u32)]
    }

    /// `None` unless source and tag are those of a message.
    #[inline(always)]
    pub(crate) fn from_words(words: Key) -> Option<Self> {
        (words[1] & (1 << 63 | 1 << 31) == 0).then(|| Self::from_key(words))
    }

    #[inline(always)]
    pub(crate) fn from_key([context, address]: Key) -> Self {
        Self { context: Context(context), source: address as i32, tag: (address >> 32) as i32 }
    }
}

/// An envelope as two words: the context, and the tag above the source.
pub type Key = [u64; 2];

/// Spreads each half's sign into the mask that [`Envelope::widened`] would look up, because
/// [`Envelope::class`] makes the compiler load the source and the tag apart (row stream/8).
#[inline(always)]
fn fits(pattern: Key, message: Key) -> bool {
    same(pattern, message) || {
        std::hint::cold_path();
        let signs = pattern[1] >> 31 & (1 << 32 | 1);
        same(pattern, [message[0], message[1] | (signs * 0xffff_ffff)])
    }
}

/// Word by word, which keeps both keys in registers.
#[inline(always)]
fn same(one: Key, other: Key) -> bool {
    one[1] == other[1] && one[0] == other[0]
}

/// Whether the count `first` came before `second`, also across the counter's wrap.
#[inline(always)]
fn precedes(first: u64, second: u64) -> bool {
    (first.wrapping_sub(second) as i64) < 0
}

/// Counts start close to their wrap, so that every run crosses it.
const FIRST_COUNT: u64 = u64::MAX - 20;
