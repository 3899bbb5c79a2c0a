//! The memory that this rank lets others reach, and the check of a block against it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use swath_datatype::{Region, Type};

use super::blocks::Block;
use crate::error::{Error, ErrorClass, Result};

#[derive(Default)]
pub(super) struct Exposed {
    /// The address that blocks count from.
    base: usize,
    /// The start and length of each range, from `base`. They do not overlap.
    ranges: BTreeMap<usize, usize>,
    /// How often an empty range has been attached at each address.
    empty: BTreeMap<usize, usize>,
}

impl Exposed {
    /// # Safety
    /// The bytes may be read and written for as long as the result lives.
    pub(super) unsafe fn whole(base: *mut u8, size: usize) -> Self {
        Self { base: base.expose_provenance(), ranges: [(0, size)].into(), ..Self::default() }
    }

    /// The one range that holds all these bytes: its start, its memory and its length.
    pub(super) fn range_of(&self, bytes: Range<i128>) -> Option<(usize, *mut u8, usize)> {
        let (&start, &length) =
            self.ranges.range(..=usize::try_from(bytes.start).ok()?).next_back()?;
        let memory = with_exposed_provenance_mut(self.base + start);
        (bytes.end <= start as i128 + length as i128).then_some((start, memory, length))
    }

    /// For a dynamic window, which starts as the default.
    ///
    /// # Safety
    /// The bytes may be read and written until they are detached.
    pub(super) unsafe fn attach(&mut self, base: *mut u8, size: usize) -> Result<()> {
        let start = base.expose_provenance();
        let before_end = self.ranges.range(..start.saturating_add(size)).next_back();
        match before_end {
            _ if size == 0 => *self.empty.entry(start).or_default() += 1,
            Some((&other, &length)) if other.saturating_add(length) > start => {
                let cause = format!("it overlaps the {length} bytes attached at {other:#x}");
                return Err(Error::new(ErrorClass::WindowAttach, cause));
            }
            _ => _ = self.ranges.insert(start, size),
        }
        Ok(())
    }

    /// False if the range was empty.
    pub(super) fn detach(&mut self, start: usize) -> Result<bool> {
        match self.empty.remove(&start) {
            Some(1) => {}
            Some(count) => _ = self.empty.insert(start, count - 1),
            None if self.ranges.remove(&start).is_some() => return Ok(true),
            None => {
                let cause = format!("no memory is attached at {start:#x}");
                return Err(Error::new(ErrorClass::Argument, cause));
            }
        }
        Ok(false)
    }

    /// The bytes may lie in several ranges, if those adjoin.
    fn covers(&self, Range { mut start, end }: Range<i128>) -> bool {
        while start < end {
            let last =
                usize::try_from(start).ok().and_then(|it| self.ranges.range(..=it).next_back());
            match last.map(|(&first, &length)| first as i128 + length as i128) {
                Some(reach) if reach > start => start = reach,
                _ => return false,
            }
        }
        true
    }

    pub(super) fn holds(&self, block: Block, unit: &Type) -> bool {
        self.covers(block.span(unit))
            || (0..block.count).all(|index| self.covers(block.run(index, unit)))
    }

    /// Shows `act` the block's bytes, if they are all exposed.
    pub(super) fn with(&self, block: Block, unit: &Type, act: impl FnOnce(&Region)) -> bool {
        let base = with_exposed_provenance_mut(self.base);
        // SAFETY: the bytes are exposed, and cannot be detached while `self` is borrowed.
        let act = || act(&unsafe { Region::shaped(base, block.shape(unit)) });
        self.holds(block, unit).then(act).is_some()
    }
}
