//! Copying kilobytes that are not in this core's cache.
//!
//! The C library does that with `rep movsb`, which on AMD's processors takes twice as long as
//! vector moves (row stream/1048576).

/// The compiler keeps one of these in registers.
#[cfg(target_arch = "x86_64")]
type Line = [std::arch::x86_64::__m256i; 2];

/// `into.copy_from_slice(from)`, for at least [`BULK_BYTES`](super::BULK_BYTES).
#[inline(never)]
pub fn copy_long(from: &[u8], into: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") && from.len() >= size_of::<Line>() {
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
                copy_long(&source[5..5 + length], &mut target[start..start + length]);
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
}
