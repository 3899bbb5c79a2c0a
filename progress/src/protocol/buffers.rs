//! Unexpected-message buffers. They are reused, so that steady traffic never allocates.

use swath_transport::shm::INLINE;

/// Each size class keeps this much for reuse, and as many buffers again as it has in use. The
/// unexpected queue grows and shrinks with a stream, and freed memory would cost page faults.
const SPARE_BYTES: usize = 256 << 10;
/// A class of long messages keeps this many, which is enough for an exchange with a few neighbours.
const LEAST_SPARES: usize = 8;

#[derive(Debug)]
pub(super) enum Buffer {
    Inline { length: u8, bytes: [u8; INLINE] },
    Heap(Vec<u8>),
}

impl Buffer {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline { length, bytes } => &bytes[..usize::from(*length)],
            Self::Heap(bytes) => bytes,
        }
    }

    /// Its bytes, if it owns no heap memory.
    #[inline(always)]
    pub(super) fn inline(&self) -> Option<&[u8]> {
        let Self::Inline { length, bytes } = self else { return None };
        bytes.get(..usize::from(*length))
    }
}

/// Spare buffers, by the power of two that they hold.
#[derive(Default)]
pub(super) struct Buffers([Class; 32]);

#[derive(Default)]
struct Class {
    spares: Vec<Vec<u8>>,
    in_use: usize,
}

fn class_of(length: usize) -> usize {
    length.next_power_of_two().trailing_zeros() as usize
}

impl Buffers {
    /// For a payload that is too long to be inline.
    pub(super) fn keep(&mut self, payload: &[u8]) -> Buffer {
        let class = class_of(payload.len());
        let Class { spares, in_use } = &mut self.0[class];
        *in_use += 1;
        let mut buffer = spares.pop().unwrap_or_else(|| Vec::with_capacity(1 << class));
        buffer.extend_from_slice(payload);
        Buffer::Heap(buffer)
    }

    #[inline]
    pub(super) fn recycle(&mut self, kept: Buffer) {
        let Buffer::Heap(mut buffer) = kept else { return };
        let class = class_of(buffer.len());
        let Class { spares, in_use } = &mut self.0[class];
        *in_use -= 1;
        buffer.clear();
        spares.push(buffer);
        spares.truncate(*in_use + SPARE_BYTES.div_ceil(1 << class).max(LEAST_SPARES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_keeps_its_buffers_while_it_lasts_and_few_after() {
        let (mut buffers, payload) = (Buffers::default(), [7; 4096]);
        let spares = |buffers: &Buffers| buffers.0[class_of(payload.len())].spares.len();
        let mut backlog = Vec::from_iter((0..1000).map(|_| buffers.keep(&payload)));
        backlog.drain(..500).for_each(|kept| buffers.recycle(kept));
        assert_eq!(spares(&buffers), 500);
        backlog.into_iter().for_each(|kept| buffers.recycle(kept));
        assert_eq!(spares(&buffers) * payload.len(), SPARE_BYTES);
    }
}
