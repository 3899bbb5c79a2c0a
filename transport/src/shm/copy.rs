//! Copying kilobytes that are not in this core's cache.
//!
//! On x86-64 the C library does that with `rep movsb`. Vector moves take half its time on AMD's
//! Zen 3, and up to two thirds longer on Zen 5, so a few copies are raced.

use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

/// The halves of a shorter copy are too quick to time, and the two ways differ little there.
const LEAST_RACED: usize = 8 << 10;
/// One copy in this many is a race. A prime, so that every piece of a message gets its turn.
const RACED_EVERY: u32 = 61;
/// Vectors must lead by this much. A race counts the start of `rep movsb`, which otherwise overlaps
/// the work before it.
const LEAST_LEAD: f32 = 0.1;

/// The compiler keeps one of these in registers.
#[cfg(target_arch = "x86_64")]
type Line = [std::arch::x86_64::__m256i; 2];

#[derive(Clone, Copy)]
struct Score {
    copies: u32,
    /// What vectors saved in recent races, as a part of both ways' time.
    lead: f32,
}

thread_local! {
    static SCORE: Cell<Score> = const { Cell::new(Score::EVEN) };
}

impl Score {
    const EVEN: Self = Self { copies: 0, lead: 0.0 };

    /// However long an interruption was, it moves the lead by about an eighth.
    fn record(&mut self, vectors: f32, library: f32) {
        self.lead += ((library - vectors) / (library + vectors).max(1.0) - self.lead) / 8.0;
    }

    fn favours_vectors(self) -> bool {
        self.lead > LEAST_LEAD
    }

    fn copy(&mut self, from: &[u8], into: &mut [u8]) {
        self.copies = self.copies.wrapping_add(1);
        if !self.copies.is_multiple_of(RACED_EVERY) {
            return copy_by(self.favours_vectors(), from, into);
        }
        // Halves of one copy meet the same caches. The ways take turns to go first.
        let (half, vectors_first) = (from.len() / 2, self.copies.is_multiple_of(2));
        let first = time_copy(vectors_first, &from[..half], &mut into[..half]);
        let second = time_copy(!vectors_first, &from[half..], &mut into[half..]);
        if vectors_first { self.record(first, second) } else { self.record(second, first) }
    }
}

/// `into.copy_from_slice(from)`, for at least [`BULK_BYTES`](super::BULK_BYTES).
#[inline(never)]
pub fn copy_long(from: &[u8], into: &mut [u8]) {
    if from.len() < LEAST_RACED {
        return copy_by(true, from, into);
    }
    let mut score = SCORE.get();
    score.copy(from, into);
    SCORE.set(score);
}

/// In nanoseconds.
fn time_copy(vectors: bool, from: &[u8], into: &mut [u8]) -> f32 {
    fence(SeqCst); // both wait for the stores before them
    let began = Instant::now();
    copy_by(vectors, from, into);
    fence(SeqCst);
    began.elapsed().as_nanos() as f32
}

/// Other processors get the C library's copy either way.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn copy_by(vectors: bool, from: &[u8], into: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if vectors && std::arch::is_x86_feature_detected!("avx2") && from.len() >= size_of::<Line>() {
        // SAFETY: the processor has just been seen to have AVX2.
        return unsafe { copy_with_avx2(from, into) };
    }
    into.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn copy_with_avx2(from: &[u8], into: &mut [u8]) {
    const LINE: usize = size_of::<Line>();
    /// The processor fetches ahead within each page, so several pages at once go faster.
    const STRANDS: usize = 4;
    /// Shorter strands lose more by starting than they gain.
    const LEAST_STRAND: usize = 16 << 10;

    assert!(from.len() == into.len() && from.len() >= LINE);
    let (length, from, into) = (from.len(), from.as_ptr(), into.as_mut_ptr());
    // SAFETY: every offset below is at most `length - LINE`, and the slices do not overlap.
    let copy_line = |at: usize| unsafe {
        into.add(at).cast::<Line>().write_unaligned(from.add(at).cast::<Line>().read_unaligned());
        // Keeps the compiler from turning the loops back into a call of the C library.
        std::arch::asm!("", options(nostack, preserves_flags));
    };
    copy_line(0);
    let mut start = into.align_offset(LINE);
    let strand = (length - start) / (STRANDS * LINE) * LINE;
    if strand + LINE >= LEAST_STRAND {
        for at in (start..start + strand).step_by(LINE) {
            (0..STRANDS).for_each(|number| copy_line(at + number * strand));
        }
        start += STRANDS * strand;
    }
    (start..length - LINE).step_by(LINE).for_each(copy_line);
    copy_line(length - LINE);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_writes_its_bytes_and_no_others_at_every_alignment() {
        let source = Vec::from_iter((0..80_000).map(|at| (at % 251) as u8));
        for length in (0..200).chain(2040..2120).chain(65_250..65_650).chain([79_000]) {
            for start in [0, 1, 31, 32, 63] {
                let mut target = vec![255; length + 128];
                copy_by(true, &source[5..5 + length], &mut target[start..start + length]);
                assert!(
                    target[start..start + length] == source[5..5 + length],
                    "{length} at {start}"
                );
                assert!(
                    target[..start].iter().chain(&target[start + length..]).all(|&it| it == 255)
                );
            }
        }
    }

    #[test]
    fn a_race_in_either_order_copies_every_byte() {
        let source = Vec::from_iter((0..20_000).map(|at| (at % 251) as u8));
        for length in (LEAST_RACED..).take(2 * RACED_EVERY as usize) {
            let mut target = vec![255; length];
            copy_long(&source[..length], &mut target);
            assert!(target == source[..length], "{length}");
        }
        assert_eq!(SCORE.get().copies, 2 * RACED_EVERY);
    }

    #[test]
    fn the_choice_follows_a_lasting_lead_and_outlives_an_interruption() {
        let mut score = Score::EVEN;
        (0..20).for_each(|_| score.record(130.0, 100.0));
        score.record(130.0, 1e9);
        assert!(!score.favours_vectors());
        (0..20).for_each(|_| score.record(100.0, 200.0));
        score.record(1e9, 200.0);
        score.record(0.0, 0.0); // a coarse clock
        assert!(score.favours_vectors());
    }
}
