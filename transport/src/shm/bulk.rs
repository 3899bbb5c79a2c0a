//! Copying long payloads into a ring, through the cache or around it, whichever measures faster.
//!
//! Between cores that share a cache, ordinary stores win. Between distant ones, each first takes
//! its line back from the receiver, and streaming to memory is twice as fast. The topology cannot
//! tell which holds, since a virtual machine's cores move, so a few copies are timed.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

use super::copy_long;

/// Below this, memory's latency outweighs what streaming saves (row latency/4096).
const LEAST_STREAMED: usize = 2048;
/// One copy in this many is timed. More often follows a move sooner, and costs more of the
/// slower way.
const TIMED_EVERY: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Copier {
    copies: u32,
    /// Nanoseconds for a KiB, through the cache and around it. Zero until measured.
    costs: [u32; 2],
    streams: bool,
}

impl Copier {
    /// `into` starts on a cache line.
    pub(super) fn copy(&mut self, from: &[u8], into: &mut [u8]) {
        if from.len() < LEAST_STREAMED {
            return copy_long(from, into);
        }
        self.copies = self.copies.wrapping_add(1);
        if !self.copies.is_multiple_of(TIMED_EVERY) {
            return copy(self.streams, from, into);
        }
        // Every fourth sample is of the way that is not in use.
        let streams = self.streams != self.copies.is_multiple_of(4 * TIMED_EVERY);
        let began = Instant::now();
        copy(streams, from, into);
        fence(SeqCst); // waits for the stores
        self.record(streams, (began.elapsed().as_nanos() as u64 * 1024 / from.len() as u64) as u32);
    }

    /// An estimate falls at once and rises slowly, because interruptions only ever add time.
    fn record(&mut self, streams: bool, sample: u32) {
        let cost = &mut self.costs[usize::from(streams)];
        *cost = if *cost == 0 { sample } else { sample.min(cost.saturating_add(*cost / 4 + 1)) };
        // Streaming also costs the receiver, who must then read from memory.
        let [cached, streamed] = self.costs.map(u64::from);
        self.streams = streamed != 0 && 2 * cached > 3 * streamed;
    }
}

fn copy(streams: bool, from: &[u8], into: &mut [u8]) {
    let streamed = if streams { stream(from, into) } else { 0 };
    copy_long(&from[streamed..], &mut into[streamed..]);
}

/// Returns how many bytes it has copied.
#[cfg(target_arch = "x86_64")]
fn stream(from: &[u8], into: &mut [u8]) -> usize {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    assert!(into.as_ptr().cast::<__m128i>().is_aligned() && into.len() == from.len());
    let (lines, _) = from.as_chunks::<64>();
    // SAFETY: SSE2 is part of x86-64, every access is inside a chunk, the stores are aligned, and
    // the fence orders them before whatever follows.
    unsafe {
        for (from, into) in lines.iter().zip(into.as_chunks_mut::<64>().0) {
            let (from, into) =
                (from.as_ptr().cast::<__m128i>(), into.as_mut_ptr().cast::<__m128i>());
            (0..4).for_each(|at| _mm_stream_si128(into.add(at), _mm_loadu_si128(from.add(at))));
        }
        _mm_sfence();
    }
    size_of_val(lines)
}

/// Other processors get the ordinary copy either way.
#[cfg(not(target_arch = "x86_64"))]
fn stream(_: &[u8], _: &mut [u8]) -> usize {
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_copy_exactly_the_payload() {
        #[repr(align(64))]
        struct Lines([u8; 4096]);
        let from: Vec<u8> = (0..4000).map(|at| (at % 251) as u8).collect();
        for (streams, length) in
            [false, true].into_iter().flat_map(|way| (2048..2200).map(move |n| (way, n)))
        {
            let mut into = Lines([255; 4096]);
            copy(streams, &from[3..3 + length], &mut into.0[..length]);
            assert_eq!(into.0[..length], from[3..3 + length]);
            assert!(into.0[length..].iter().all(|&byte| byte == 255));
        }
    }

    #[test]
    fn the_choice_follows_lasting_costs_and_ignores_an_interruption() {
        let mut copier = Copier::default();
        copier.record(false, 30);
        copier.record(true, 60);
        copier.record(false, 90_000);
        assert!(!copier.streams);
        (0..8).for_each(|_| copier.record(false, 170));
        assert!(copier.streams);
        copier.record(false, 30);
        assert!(!copier.streams);
    }
}
