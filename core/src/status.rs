//! What is known of a message.

use swath_progress::{ANY, Outcome, Probed};

/// The source, tag and size of a message that was received or probed. A request that received
/// nothing has an empty status: no source, no tag and a count of zero.
///
/// ```no_run
/// # let universe = swath::init()?;
/// let mut room = [0.0; 64];
/// let status = universe.world().receive(&mut room, swath::Any, 0)?;
/// let received = &room[..status.count::<f64>().expect("it holds whole numbers")];
/// println!("{:?} sent {received:?}", status.source());
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    #[doc(hidden)]
    pub raw_source: i32,
    #[doc(hidden)]
    pub raw_tag: i32,
    #[doc(hidden)]
    pub raw_length: u64,
    #[doc(hidden)]
    pub raw_cancelled: bool,
}

impl Status {
    #[doc(hidden)]
    pub const EMPTY: Self =
        Self { raw_source: ANY, raw_tag: ANY, raw_length: 0, raw_cancelled: false };

    #[inline(always)]
    pub(crate) fn of(Outcome { source, tag, length, .. }: Outcome) -> Self {
        Self { raw_source: source, raw_tag: tag, raw_length: length, raw_cancelled: false }
    }

    pub(crate) fn probed(Probed { envelope, length }: Probed) -> Self {
        Self {
            raw_source: envelope.source,
            raw_tag: envelope.tag,
            raw_length: length,
            ..Self::EMPTY
        }
    }

    /// The sender's rank.
    #[inline]
    pub fn source(&self) -> Option<usize> {
        self.raw_source.try_into().ok()
    }

    /// The message's tag.
    #[inline]
    pub fn tag(&self) -> Option<u32> {
        self.raw_tag.try_into().ok()
    }

    /// Whether a cancel took effect.
    pub fn is_cancelled(&self) -> bool {
        self.raw_cancelled
    }

    /// The bytes that were transferred. This is not the memory that a receive needs, which
    /// padding and strides make larger: see [`Datatype::buffer_size`](crate::Datatype::buffer_size).
    #[inline]
    pub fn packed_size(&self) -> usize {
        self.raw_length as usize
    }
}
