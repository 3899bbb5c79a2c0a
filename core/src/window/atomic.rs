//! An accumulate on one aligned element of 4 or 8 bytes, as an atomic instruction of the processor.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use swath_datatype::Region;

use super::effect::Effect;

/// The address of `target`, if it is such an element.
#[inline(always)]
pub(super) fn word_at(effect: &Effect, target: &Region) -> Option<*mut u8> {
    let length = target.len();
    let is_element = matches!(length, 4 | 8) && effect.unit(length).size() == length;
    target.as_contiguous().filter(|word| is_element && word.addr() & (length - 1) == 0)
}

/// What [`Effect::apply`] does, in one step.
///
/// # Safety
/// [`word_at`] has found `word`, of `length` bytes, and only atomic accesses can race with this one.
#[inline(always)]
pub(super) unsafe fn apply(
    effect: &Effect,
    (word, length): (*mut u8, usize),
    operand: &Region,
    result: &Region,
) {
    macro_rules! apply_as {
        ($atomic:ty, $bits:ty) => {{
            // SAFETY: the caller's promise.
            let word = unsafe { <$atomic>::from_ptr(word.cast()) };
            // An addition never has to be retried, however many ranks share a counter.
            let old = if effect.adds_integers() && !operand.is_empty() {
                let mut bytes = [0; size_of::<$bits>()];
                operand.read(0, &mut bytes);
                word.fetch_add(<$bits>::from_ne_bytes(bytes), SeqCst)
            } else {
                let changed = |old: $bits| {
                    let mut new = old;
                    // SAFETY: `new` outlives the region, and nothing else uses it meanwhile.
                    let copy = unsafe { Region::contiguous((&raw mut new).cast(), length) };
                    effect.update(&copy, operand);
                    (new != old).then_some(new)
                };
                word.fetch_update(SeqCst, SeqCst, changed).unwrap_or_else(|old| old)
            };
            if !result.is_empty() {
                result.write(0, &old.to_ne_bytes());
            }
        }};
    }
    if length == 4 { apply_as!(AtomicU32, u32) } else { apply_as!(AtomicU64, u64) }
}
