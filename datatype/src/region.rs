//! A buffer as the engine sees it: packed bytes that can be read and written at any offset.
//!
//! Making a region is the unsafe step. Using one is safe, and checked against its length.

use std::{ops::Range, ptr, slice, sync::Arc};

use crate::clamp::Clamp;
use crate::layout::{Layout, Shape, copy_bytes};
use crate::merge::Merge;

/// The bytes staged at a time between two laid-out regions; they stay in the first-level cache.
const STAGING_BYTES: usize = 4096;

/// How packed bytes correspond to memory, where that is more than one plain copy.
#[derive(Debug)]
pub enum Mapping {
    Layout(Layout),
    /// The same for a type with booleans. It has a mapping even where its bytes are adjacent, so that
    /// no peer or device writes them directly.
    Clamped(Layout, Clamp),
    /// The bytes are adjacent, and a write stores their reduction with an operand.
    Merge(Merge),
}

#[derive(Debug, Clone)]
pub struct Region {
    base: *mut u8,
    length: usize,
    mapping: Option<Arc<Mapping>>,
}

const _: () = assert!(size_of::<Region>() == 3 * size_of::<usize>());

// SAFETY: whoever made the region promised that its memory is valid, and free of races, on
// whichever thread it is used.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    pub const EMPTY: Self = Self { base: ptr::dangling_mut(), length: 0, mapping: None };

    /// The `length` bytes at `base`, which may be null if there are none.
    ///
    /// # Safety
    /// Whenever the region or a clone is read or written, on any thread, the bytes must be valid
    /// for that access, and no other access may conflict with it.
    #[inline]
    pub const unsafe fn contiguous(base: *mut u8, length: usize) -> Self {
        Self { base, length, mapping: None }
    }

    /// The first `length` packed bytes of the elements that start at `base`.
    ///
    /// # Safety
    /// As for [`Region::contiguous`], for the bytes that the layout selects.
    #[inline]
    pub unsafe fn laid_out(base: *mut u8, length: usize, layout: Arc<Layout>) -> Self {
        let mapping = Some(Arc::new(Mapping::Layout(Arc::unwrap_or_clone(layout))));
        Self { base, length, mapping }
    }

    /// Like [`Region::laid_out`], with a mapping that many regions can share.
    ///
    /// # Safety
    /// As for [`Region::laid_out`]. The operand of a merge must stay readable for `length` bytes.
    #[inline]
    pub unsafe fn mapped(base: *mut u8, length: usize, mapping: Arc<Mapping>) -> Self {
        Self { base, length, mapping: Some(mapping) }
    }

    /// The bytes that `shape` selects from the origin `base`.
    ///
    /// # Safety
    /// As for [`Region::contiguous`], for those bytes.
    pub unsafe fn shaped(base: *mut u8, shape: Shape) -> Self {
        let length = shape.size();
        let (base, mapping) = match shape.as_run() {
            Some(start) => (base.wrapping_offset(start), None),
            None => (base, Some(Arc::new(Mapping::Layout(Layout::new(shape, 0))))),
        };
        Self { base, length, mapping }
    }

    /// Some of the packed bytes. Panics if they pass the end, or if the region is a merge.
    pub fn part(&self, range: Range<usize>) -> Self {
        self.check(range.start, range.len());
        let shape = match self.mapping.as_deref() {
            None => Shape::run(range.len()).shifted(range.start as isize),
            Some(_) if range.len() == self.length => return self.clone(),
            Some(Mapping::Layout(layout)) => layout.slice(range),
            Some(Mapping::Clamped(..)) if range.is_empty() => return Self::EMPTY,
            Some(Mapping::Clamped(layout, clamp)) => {
                let (length, clamp) = (range.len(), clamp.skipping(range.start));
                let mapping = Mapping::Clamped(Layout::new(layout.slice(range), 0), clamp);
                return Self { base: self.base, length, mapping: Some(Arc::new(mapping)) };
            }
            Some(Mapping::Merge(_)) => panic!("a merge has no parts"),
        };
        // SAFETY: the bytes are among those that this region's maker vouched for.
        unsafe { Self::shaped(self.base, shape) }
    }

    /// The packed length.
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Where the bytes start, if they are adjacent. An empty region's start may be null.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.mapping.is_none().then_some(self.base)
    }

    /// A copy of a contiguous region. The compiler knows that it needs no drop.
    #[inline(always)]
    pub fn if_contiguous(&self) -> Option<Self> {
        self.as_contiguous().map(|base| Self { base, length: self.length, mapping: None })
    }

    /// `length` bytes from `offset` on, if they are adjacent. Panics if they pass the end.
    #[inline]
    pub fn slice(&self, offset: usize, length: usize) -> Option<&[u8]> {
        self.check(offset, length);
        if length == 0 {
            return Some(&[]);
        }
        // SAFETY: the range is inside the region, whose maker vouched for it.
        self.as_contiguous().map(|base| unsafe { slice::from_raw_parts(base.add(offset), length) })
    }

    /// Fills `into` from `offset` on. Panics if that passes the end.
    #[inline(always)]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        self.check(offset, into.len());
        // SAFETY: the range is inside the region, whose maker vouched for it.
        unsafe {
            match self.mapping.as_deref() {
                None | Some(Mapping::Merge(_)) => {
                    copy_bytes(self.base.add(offset), into.as_mut_ptr(), into.len())
                }
                Some(Mapping::Layout(layout) | Mapping::Clamped(layout, _)) => {
                    layout.pack(self.base, offset, into)
                }
            }
        }
    }

    /// Stores `from` at `offset`. Panics if that passes the end.
    #[inline(always)]
    pub fn write(&self, offset: usize, from: &[u8]) {
        self.check(offset, from.len());
        // SAFETY: the range is inside the region, whose maker vouched for it.
        unsafe {
            match self.mapping.as_deref() {
                None => copy_bytes(from.as_ptr(), self.base.add(offset), from.len()),
                Some(Mapping::Layout(layout)) => layout.unpack(self.base, offset, from),
                Some(Mapping::Clamped(layout, clamp)) => {
                    self.write_clamped(layout, clamp, offset, from)
                }
                Some(Mapping::Merge(merge)) => merge.apply(from, self.base, offset),
            }
        }
    }

    /// The bytes are clamped in a copy, since a peer can still change those in shared memory.
    ///
    /// # Safety
    /// The layout is the region's, and the range is inside it.
    #[inline(never)]
    unsafe fn write_clamped(&self, layout: &Layout, clamp: &Clamp, offset: usize, from: &[u8]) {
        let mut staging = [0; STAGING_BYTES];
        for (offset, piece) in (offset..).step_by(STAGING_BYTES).zip(from.chunks(STAGING_BYTES)) {
            let staged = &mut staging[..piece.len()];
            staged.copy_from_slice(piece);
            clamp.apply(offset, staged);
            // SAFETY: the caller's promise.
            unsafe { layout.unpack(self.base, offset, staged) };
        }
    }

    /// Copies as many bytes as both regions hold.
    #[inline(always)]
    pub fn copy_to(&self, target: &Self) {
        let length = self.length.min(target.length);
        if self.mapping.is_none() && target.mapping.is_none() {
            // SAFETY: both regions hold `length` bytes.
            unsafe { copy_bytes(self.base, target.base, length) }
        } else if length > 0 {
            self.copy_laid_out(target, length);
        }
    }

    fn copy_laid_out(&self, target: &Self, length: usize) {
        if let Some(from) = self.as_contiguous() {
            // SAFETY: the region holds `length` bytes, and nothing writes them meanwhile.
            return target.write(0, unsafe { slice::from_raw_parts(from, length) });
        }
        if let Some(into) = target.as_contiguous() {
            // SAFETY: the target holds `length` bytes, and nothing else touches them meanwhile.
            return self.read(0, unsafe { slice::from_raw_parts_mut(into, length) });
        }
        let mut staging = [0; STAGING_BYTES];
        for offset in (0..length).step_by(STAGING_BYTES) {
            let piece = &mut staging[..STAGING_BYTES.min(length - offset)];
            self.read(offset, piece);
            target.write(offset, piece);
        }
    }

    #[inline]
    fn check(&self, offset: usize, length: usize) {
        assert!(offset <= self.length && length <= self.length - offset, "outside the region");
    }
}

/// Copies `from` to the start of `into`, with no call if it is short. Panics if it does not fit.
#[inline(always)]
pub fn copy_short(from: &[u8], into: &mut [u8]) {
    // SAFETY: both slices hold that many bytes.
    unsafe { copy_bytes(from.as_ptr(), into[..from.len()].as_mut_ptr(), from.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Shape;

    /// `length` bytes of `memory`: `run` of every `extent`.
    fn region(memory: &mut [u8], length: usize, run: usize, extent: usize) -> Region {
        assert!(length.div_ceil(run) * extent <= memory.len());
        let layout = Arc::new(Layout::new(Shape::run(run), extent as isize));
        // SAFETY: the bytes lie in `memory`, which each test leaves alone while it uses the region.
        unsafe {
            match run == extent {
                true => Region::contiguous(memory.as_mut_ptr(), length),
                false => Region::laid_out(memory.as_mut_ptr(), length, layout),
            }
        }
    }

    #[test]
    fn a_copy_moves_what_both_regions_hold_and_nothing_else() {
        let spacings = [(1, 1), (3, 5), (8, 32)];
        for (from, to) in spacings.into_iter().flat_map(|from| spacings.map(|to| (from, to))) {
            for length in (0..70).chain([9000]) {
                let mut source: Vec<u8> = (0..40_000).map(|index| (index % 251) as u8).collect();
                let (mut target, mut expected) = (vec![255; 40_000], vec![255; 40_000]);
                for byte in 0..length {
                    let place = |(run, extent)| byte / run * extent + byte % run;
                    expected[place(to)] = source[place(from)];
                }
                region(&mut source, length + 7, from.0, from.1).copy_to(&region(
                    &mut target,
                    length,
                    to.0,
                    to.1,
                ));
                assert!(target == expected, "{length} bytes from {from:?} to {to:?}");
            }
        }
    }

    #[test]
    #[should_panic(expected = "outside the region")]
    fn a_write_past_the_end_is_refused() {
        region(&mut [0; 16], 8, 1, 1).write(5, &[0; 4]);
    }
}
