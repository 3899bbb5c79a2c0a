//! Copies of early eager messages, in buffers that are reused so that steady traffic never
//! allocates.

use swath_transport::shm::INLINE;

/// What each size class keeps for reuse.
const SPARE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) enum Stashed {
    Inline { length: u8, bytes: [u8; INLINE] },
    Heap(Vec<u8>),
}

impl Stashed {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline { length, bytes } => &bytes[..usize::from(*length)],
            Self::Heap(bytes) => bytes,
        }
    }
}

/// Spare buffers, by the power of two that they hold.
#[derive(Default)]
pub(super) struct Stash([Vec<Vec<u8>>; 32]);

fn class_of(length: usize) -> usize {
    length.next_power_of_two().trailing_zeros() as usize
}

impl Stash {
    /// For a payload that is too long to be inline.
    pub(super) fn keep(&mut self, payload: &[u8]) -> Stashed {
        let class = class_of(payload.len());
        let mut buffer = self.0[class].pop().unwrap_or_else(|| Vec::with_capacity(1 << class));
        buffer.extend_from_slice(payload);
        Stashed::Heap(buffer)
    }

    #[inline]
    pub(super) fn recycle(&mut self, stashed: Stashed) {
        let Stashed::Heap(mut buffer) = stashed else { return };
        let class = class_of(buffer.len());
        if self.0[class].len() << class < SPARE_BYTES {
            buffer.clear();
            self.0[class].push(buffer);
        }
    }
}
