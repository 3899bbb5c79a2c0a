//! Swath's allocator. It sees every release of its memory, so a device registration of that
//! memory can be kept between transfers without ever sending stale pages.

pub mod registration;
mod watch;

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{PoisonError, RwLock};

use rustix::mm::{self, MapFlags, ProtFlags};

use self::watch::LogPosition;
use crate::Error;
use crate::mapping::{address_limit_note, prefer_huge_pages};

/// Every allocation starts at a multiple of this.
pub const ALIGNMENT: usize = 128;

/// From this length an allocation has pages of its own, so that a registration which outlives it
/// shows nothing else. Shorter ones travel as packets, and are not worth a system call each.
const OWN_PAGES: usize = 8 << 10;
/// From this length it asks for huge pages. The kernel pins each page for a registration and for
/// cross-memory attach, so both get faster.
const HUGE_PAGES_FROM: usize = 2 << 20;
/// The most allocations that have pages of their own; the rest come from the heap. Each may become
/// a mapping, and past `vm.max_map_count` (65,530 by default) even `munmap` fails.
const MAPPING_LIMIT: usize = 4096;
/// An allocation fails unless the heap has this much left for recording it. Running out there
/// would abort the process.
const HEADROOM: usize = 16 << 10;

static LIVE: RwLock<Live> = RwLock::new(Live { blocks: BTreeMap::new(), mappings: 0, next_id: 0 });
static FREES: AtomicU64 = AtomicU64::new(0);

struct Live {
    /// By base address.
    blocks: BTreeMap<usize, (Allocation, Origin)>,
    mappings: usize,
    next_id: u64,
}

enum Origin {
    Mapping,
    /// The heap's block starts `padding` bytes before the allocation.
    Heap {
        layout: Layout,
        padding: usize,
    },
}

/// A contiguous, non-empty buffer of the program's.
#[derive(Debug, Clone, Copy)]
pub struct Memory {
    pub base: *mut u8,
    pub length: usize,
    /// Set for a persistent request: whenever this value recurs, it is the same mapping.
    pub owner: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allocation {
    /// Never reused, although the address may be.
    pub id: u64,
    pub base: usize,
    pub length: usize,
    made_at: LogPosition,
}

/// `length` zeroed bytes, to be given back by [`free`]. An empty allocation has an address of its
/// own.
pub fn allocate(length: usize) -> Result<NonNull<u8>, Error> {
    allocate_aligned(length, ALIGNMENT)
}

/// [`allocate`] at a multiple of `alignment`, which is a power of two.
pub fn allocate_aligned(length: usize, alignment: usize) -> Result<NonNull<u8>, Error> {
    let alignment = alignment.max(ALIGNMENT);
    let mut live = LIVE.write().unwrap_or_else(PoisonError::into_inner);
    let has_own_pages = length >= OWN_PAGES
        && live.mappings < MAPPING_LIMIT
        && alignment <= rustix::param::page_size();
    let mut headroom = Vec::<u8>::new();
    let block = (headroom.try_reserve_exact(HEADROOM).ok())
        .and_then(|()| if has_own_pages { map(length) } else { take_from_heap(length, alignment) });
    drop(std::hint::black_box(headroom));
    let (pointer, origin) = block.ok_or_else(|| {
        Error::new(format!("cannot allocate {length} bytes: out of memory{}", address_limit_note()))
    })?;
    let base = pointer.as_ptr().expose_provenance();
    let allocation = Allocation { id: live.next_id, base, length, made_at: LogPosition::now() };
    live.next_id += 1;
    live.mappings += usize::from(has_own_pages);
    live.blocks.insert(base, (allocation, origin));
    Ok(pointer)
}

fn map(length: usize) -> Option<(NonNull<u8>, Origin)> {
    let rights = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so no mapping is replaced.
    let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), length, rights, MapFlags::PRIVATE) };
    let base = NonNull::new(base.ok()?.cast())?;
    if length >= HUGE_PAGES_FROM {
        prefer_huge_pages(ptr::slice_from_raw_parts(base.as_ptr(), length));
    }
    Some((base, Origin::Mapping))
}

/// It is aligned here, because the heap would touch every page to zero an aligned block.
fn take_from_heap(length: usize, alignment: usize) -> Option<(NonNull<u8>, Origin)> {
    let layout = Layout::array::<u8>(length.checked_add(alignment)?).ok()?;
    // SAFETY: the layout is not empty.
    let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
    let padding = start.align_offset(alignment);
    // SAFETY: the padding is less than the `alignment` that was added for it.
    Some((unsafe { start.add(padding) }, Origin::Heap { layout, padding }))
}

/// Gives back what [`allocate`] returned. Any other pointer is an error, and is left alone.
///
/// # Safety
/// Nothing uses the allocation afterwards, pending requests included.
pub unsafe fn free(pointer: *mut u8) -> Result<(), Error> {
    let mut live = LIVE.write().unwrap_or_else(PoisonError::into_inner);
    let (Allocation { length, .. }, origin) =
        live.blocks.remove(&pointer.addr()).ok_or_else(|| {
            Error::new(format!("{pointer:p} is not the start of a live allocation of Swath's"))
        })?;
    live.mappings -= usize::from(matches!(origin, Origin::Mapping));
    drop(live);
    // Pairs with the acquire in `frees`.
    FREES.fetch_add(1, Ordering::Release);
    match origin {
        Origin::Heap { layout, padding } => {
            // SAFETY: `take_from_heap` got this block, and only this call removed it.
            unsafe { alloc::dealloc(pointer.sub(padding), layout) };
            Ok(())
        }
        // SAFETY: `map` mapped exactly this range, and only this call removed it.
        Origin::Mapping => unsafe { mm::munmap(pointer.cast(), length) }
            .map_err(Error::during("cannot free memory")),
    }
}

/// The live allocation that holds the whole range.
pub fn holding(base: usize, length: usize) -> Option<Allocation> {
    let live = LIVE.read().unwrap_or_else(PoisonError::into_inner);
    let (_, (allocation, _)) = live.blocks.range(..=base).next_back()?;
    (base.checked_add(length)? <= allocation.base + allocation.length).then_some(*allocation)
}

/// How many allocations have ended: a cheap way to notice that one has.
pub(crate) fn frees() -> u64 {
    FREES.load(Ordering::Acquire)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_are_zeroed_aligned_and_found_until_freed() {
        for length in [0, 1, OWN_PAGES - 1, OWN_PAGES, 1 << 20] {
            let pointer = allocate(length).unwrap().as_ptr();
            let base = pointer.addr();
            assert_eq!(base % ALIGNMENT, 0);
            // SAFETY: the allocation has this length and is initialised.
            assert!(unsafe { std::slice::from_raw_parts(pointer, length) }.iter().all(|&b| b == 0));
            let found = holding(base + length / 2, length - length / 2).unwrap();
            assert_eq!((found.base, found.length), (base, length));
            assert_eq!(holding(base, length + 1), None);
            // SAFETY: it is not used again.
            unsafe { free(pointer) }.unwrap();
            assert_ne!(holding(base, length), Some(found));
        }
    }

    #[test]
    fn any_alignment_is_kept() {
        for (power, length) in (0..24).flat_map(|power| [(power, 0), (power, OWN_PAGES)]) {
            let pointer = allocate_aligned(length, 1 << power).unwrap().as_ptr();
            assert_eq!(pointer.addr() % ALIGNMENT.max(1 << power), 0);
            // SAFETY: it is not used again.
            unsafe { free(pointer) }.unwrap();
        }
    }

    #[test]
    fn a_foreign_or_interior_pointer_is_refused() {
        let pointer = allocate(64).unwrap().as_ptr();
        for foreign in [ptr::null_mut(), &mut 0, pointer.wrapping_add(1)] {
            // SAFETY: no allocation starts there, so none ends.
            assert!(unsafe { free(foreign) }.is_err());
        }
        assert!(holding(pointer.addr(), 64).is_some());
    }

    #[test]
    fn an_impossible_length_is_an_error() {
        assert!(allocate(usize::MAX).unwrap_err().to_string().contains("out of memory"));
    }
}
