//! An accumulate on one aligned element of 4 or 8 bytes, as an atomic instruction of the processor.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use swath_datatype::{Basic, Region};

use super::effect::{Accumulator, Effect, adds_integers};

/// Such an element.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Narrow(*mut u32),
    Wide(*mut u64),
}

/// `None` unless `target` is one such `unit`.
#[inline(always)]
pub(super) fn word_at(unit: Basic, target: &Region) -> Option<Word> {
    let start = target.as_contiguous().filter(|_| unit.size() == target.len())?;
    match target.len() {
        4 if start.addr() % 4 == 0 => Some(Word::Narrow(start.cast())),
        8 if start.addr() % 8 == 0 => Some(Word::Wide(start.cast())),
        _ => None,
    }
}

/// Evaluates `$old` with the word as `$atomic` and its integer type as `Bits`, and gives the value to
/// `$result` unless that is empty.
macro_rules! update {
    ($word:expr, $result:expr, |$atomic:ident| $old:expr) => {
        match $word {
            Word::Narrow(word) => update!(AtomicU32, u32, word, $result, |$atomic| $old),
            Word::Wide(word) => update!(AtomicU64, u64, word, $result, |$atomic| $old),
        }
    };
    ($type:ty, $bits:ty, $word:expr, $result:expr, |$atomic:ident| $old:expr) => {{
        type Bits = $bits;
        // SAFETY: the caller's promise.
        let $atomic = unsafe { <$type>::from_ptr($word) };
        let old: Bits = $old;
        if !$result.is_empty() {
            $result.write(0, &old.to_ne_bytes());
        }
    }};
}

/// What [`Effect::apply`] does, in one step.
///
/// # Safety
/// [`word_at`] has found `word`, and only atomic accesses can race with this one.
#[inline(always)]
pub(super) unsafe fn apply(effect: &Effect, word: Word, operand: &Region, result: &Region) {
    if let Effect::Accumulate(Accumulator { operation, unit, .. }) = *effect
        && adds_integers(operation, unit)
        && !operand.is_empty()
    {
        // SAFETY: the caller's promise.
        return unsafe { add(word, operand, result) };
    }
    update!(word, result, |atomic| {
        let changed = |old: Bits| {
            let mut new = old;
            // SAFETY: `new` outlives the region, and nothing else uses it meanwhile.
            let copy = unsafe { Region::contiguous((&raw mut new).cast(), size_of::<Bits>()) };
            effect.update(&copy, operand);
            (new != old).then_some(new)
        };
        atomic.fetch_update(SeqCst, SeqCst, changed).unwrap_or_else(|old| old)
    })
}

/// An addition never has to be retried, however many ranks share a counter.
///
/// # Safety
/// As for [`apply`].
#[inline(always)]
pub(super) unsafe fn add(word: Word, operand: &Region, result: &Region) {
    update!(word, result, |atomic| {
        let mut bytes = [0; size_of::<Bits>()];
        operand.read(0, &mut bytes);
        atomic.fetch_add(Bits::from_ne_bytes(bytes), SeqCst)
    })
}
