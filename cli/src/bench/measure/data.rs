//! What messages hold. Their ends carry a number, which is cheap enough to check on the clock. The
//! body between is the same for all messages of a size, and is checked off the clock.

use std::ops::Range;

use crate::bench::Failure;

const WORD: usize = size_of::<u64>();

pub(super) struct Pattern(Vec<u8>);

impl Pattern {
    pub(super) fn new(bytes: usize) -> Self {
        // The period is a prime, so that a misplaced page or packet shows. No byte is zero.
        let period: Vec<_> =
            (0..4099_u32).map(|it| (it.wrapping_mul(0x9e37_79b9) >> 24) as u8 | 1).collect();
        let mut pattern = period.repeat(bytes.div_ceil(period.len()));
        pattern.truncate(bytes);
        Self(pattern)
    }

    pub(super) fn message(&self) -> Vec<u8> {
        self.0.clone()
    }

    pub(super) fn write(&self, message: &mut [u8], number: usize) {
        message.copy_from_slice(&self.0);
        stamp(message, number);
    }

    pub(super) fn check_body(&self, message: &[u8]) -> Result<(), Failure> {
        let body = body(message.len());
        match message[body.clone()] == self.0[body] {
            true => Ok(()),
            false => Err("the body of a message arrived wrong".into()),
        }
    }

    pub(super) fn check(&self, message: &[u8], number: usize) -> Result<(), Failure> {
        check_stamp(message, number).and_then(|()| self.check_body(message))
    }
}

/// What [`stamp`] leaves alone.
fn body(length: usize) -> Range<usize> {
    match length / WORD {
        0 => 1..length,
        1 => WORD..length,
        _ => WORD..length - WORD,
    }
}

#[inline]
pub(super) fn stamp(message: &mut [u8], number: usize) {
    let word = (!number as u64).to_le_bytes();
    let Some((first, rest)) = message.split_first_chunk_mut() else { return message[0] = word[0] };
    *first = word;
    if let Some(last) = rest.last_chunk_mut() {
        *last = word;
    }
}

#[inline]
pub(super) fn check_stamp(message: &[u8], number: usize) -> Result<(), Failure> {
    let word = (!number as u64).to_le_bytes();
    let is_right = match message.split_first_chunk::<WORD>() {
        Some((first, rest)) => {
            *first == word && rest.last_chunk::<WORD>().is_none_or(|last| *last == word)
        }
        None => message[0] == word[0],
    };
    if is_right { Ok(()) } else { Err(format!("message {number} arrived with wrong data").into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_is_caught() {
        for bytes in [1, 2, 7, 8, 9, 15, 16, 17, 64] {
            let (pattern, mut sent) = (Pattern::new(bytes), vec![0; bytes]);
            pattern.write(&mut sent, 0);
            assert!(pattern.check(&sent, 0).is_ok() && check_stamp(&sent, 1).is_err());
            for position in 0..bytes {
                let mut arrived = sent.clone();
                arrived[position] = 0;
                assert!(pattern.check(&arrived, 0).is_err());
            }
        }
    }
}
