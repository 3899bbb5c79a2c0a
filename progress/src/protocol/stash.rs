//! Copies of early eager messages, in buffers that are reused so that steady traffic never
//! allocates.

use swath_transport::shm::INLINE;

/// What each size class keeps for reuse, beyond as many buffers as it has in use. A backlog rises and
/// falls with the sender's credit, and memory that is freed meanwhile returns as page faults.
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

/// Buffers, by the power of two that they hold.
#[derive(Default)]
pub(super) struct Stash([Class; 32]);

#[derive(Default)]
struct Class {
    spares: Vec<Vec<u8>>,
    in_use: usize,
}

fn class_of(length: usize) -> usize {
    length.next_power_of_two().trailing_zeros() as usize
}

impl Stash {
    /// For a payload that is too long to be inline.
    pub(super) fn keep(&mut self, payload: &[u8]) -> Stashed {
        let class = class_of(payload.len());
        let Class { spares, in_use } = &mut self.0[class];
        *in_use += 1;
        let mut buffer = spares.pop().unwrap_or_else(|| Vec::with_capacity(1 << class));
        buffer.extend_from_slice(payload);
        Stashed::Heap(buffer)
    }

    #[inline]
    pub(super) fn recycle(&mut self, stashed: Stashed) {
        let Stashed::Heap(mut buffer) = stashed else { return };
        let class = class_of(buffer.len());
        let Class { spares, in_use } = &mut self.0[class];
        *in_use -= 1;
        buffer.clear();
        spares.push(buffer);
        spares.truncate(*in_use + SPARE_BYTES.div_ceil(1 << class));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_keeps_its_buffers_while_it_lasts_and_few_after() {
        let (mut stash, payload) = (Stash::default(), [7; 4096]);
        let spares = |stash: &Stash| stash.0[class_of(payload.len())].spares.len();
        let mut backlog = Vec::from_iter((0..1000).map(|_| stash.keep(&payload)));
        backlog.drain(..500).for_each(|stashed| stash.recycle(stashed));
        assert_eq!(spares(&stash), 500);
        backlog.into_iter().for_each(|stashed| stash.recycle(stashed));
        assert_eq!(spares(&stash) * payload.len(), SPARE_BYTES);
    }
}
