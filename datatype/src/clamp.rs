//! Keeps a Rust `bool` valid, whatever byte a peer or a file gives for it.

use std::sync::Arc;

/// The greatest value that each packed byte may be stored as: 1 for a `bool`, and 255 otherwise.
#[derive(Debug, Clone)]
pub struct Clamp {
    /// It repeats. Its length divides the packed size of the type that it belongs to.
    pattern: Arc<[u8]>,
    /// The index in the pattern of the first packed byte.
    phase: usize,
}

impl Clamp {
    pub(crate) fn boolean() -> Self {
        Self { pattern: [1].into(), phase: 0 }
    }

    /// That of members which follow each other, each given by its own clamp and its packed length.
    /// `None` if they hold no `bool`.
    pub(crate) fn of_members<'a>(
        members: impl Iterator<Item = (Option<&'a Self>, usize)> + Clone,
    ) -> Option<Self> {
        let members = members.filter(|&(_, length)| length > 0);
        let first = members.clone().find_map(|(clamp, _)| clamp)?;
        if members.clone().count() == 1 {
            return Some(first.clone());
        }
        let pattern = members.flat_map(|(clamp, length)| {
            clamp.map_or(&[u8::MAX][..], |it| &it.pattern).iter().copied().cycle().take(length)
        });
        Some(Self { pattern: pattern.collect(), phase: 0 })
    }

    /// That of the packed bytes from `offset` on.
    pub(crate) fn skipping(&self, offset: usize) -> Self {
        Self { pattern: self.pattern.clone(), phase: self.index_of(offset) }
    }

    /// Makes valid the packed `bytes`, which begin at `offset`.
    pub(crate) fn apply(&self, offset: usize, bytes: &mut [u8]) {
        if let [greatest] = *self.pattern {
            return bytes.iter_mut().for_each(|byte| *byte = greatest.min(*byte));
        }
        let first = &self.pattern[self.index_of(offset)..];
        for (byte, &greatest) in
            bytes.iter_mut().zip(first.iter().chain(self.pattern.iter().cycle()))
        {
            *byte = greatest.min(*byte);
        }
    }

    fn index_of(&self, offset: usize) -> usize {
        (self.phase + offset) % self.pattern.len()
    }
}

#[cfg(test)]
mod tests {
    use crate::{Basic, Type};

    #[test]
    fn only_booleans_are_clamped_in_any_part_of_a_region_and_at_any_offset() {
        let flags = Type::boolean().contiguous(2).unwrap();
        let record = Type::structure([(3, 0, &Type::basic(Basic::U8)), (1, 3, &flags)]).unwrap();
        let every_other = record.vector(1000, 1, 2).unwrap();
        for cut in (0..12).chain([4095, 4999, 5000]) {
            let mut memory = vec![0_u8; 10_000];
            // SAFETY: the type spans 9,995 bytes.
            let region = unsafe { every_other.region(memory.as_mut_ptr(), 1) }.unwrap();
            let (rest, first) = (region.part(cut..5000), cut.min(2));
            region.write(0, &vec![9; first]);
            region.write(first, &vec![9; cut - first]);
            rest.part(0..rest.len() / 3).write(0, &vec![9; rest.len() / 3]);
            rest.part(rest.len() / 3..rest.len()).write(0, &vec![9; rest.len() - rest.len() / 3]);
            assert!(memory == [9, 9, 9, 1, 1, 0, 0, 0, 0, 0].repeat(1000), "cut at {cut}");
        }
    }

    #[test]
    fn booleans_never_form_a_contiguous_region() {
        let (mut memory, flags) = ([0_u8; 4], Type::boolean().contiguous(4).unwrap());
        // SAFETY: the type spans four bytes.
        let region = unsafe { flags.region(memory.as_mut_ptr(), 1) }.unwrap();
        assert!(!flags.is_dense() && region.as_contiguous().is_none());
        assert!(region.part(1..3).as_contiguous().is_none());
    }
}
