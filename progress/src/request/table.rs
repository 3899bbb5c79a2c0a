//! The request table, whose slots never move, and what a request's holder may ask of it.

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::Waker;

use crossbeam_utils::CachePadded;
use rustix::process::{Resource, getrlimit};
use swath_datatype::Region;
use swath_transport::shm::LANES;
use swath_transport::{Error, Mapping, prefer_huge_pages};

use super::entry::{Entry, Phase};
use super::free_list::FreeList;
use super::handle::{Handle, INDICES};
use super::operation::{Kind, Operation, Outcome};
use super::ready_stack::ReadyHead;
use super::slot::{Attachment, Cleanup, Extra, Slot, Stage};
use crate::matching::Lanes;
use crate::unwind::drop_contained;

/// The most requests that can be live at once.
pub const REQUEST_LIMIT: usize = 4_200_000;
/// Under `ulimit -v`, the slots take at most one part in this many of the address space.
const ADDRESS_SPACE_PARTS: u64 = 16;
/// Most programs stay within this much of each array. Past it, huge pages spare a deep table its
/// TLB misses.
const SMALL_PAGE_BYTES: usize = 256 << 10;

/// Its arrays start as zeros, and take memory only where they have been touched.
#[repr(C)]
pub struct Table {
    /// The free slots of each lane.
    pub(super) pools: [CachePadded<FreeList>; LANES],
    slots: &'static [Slot],
    pub(super) extras: &'static [Extra],
    /// Slots from here on have never been used.
    pub(super) untouched: AtomicU32,
    serials: AtomicU64,
    pub(super) list_numbers: Mutex<slab::Slab<()>>,
    /// By the number of a ready list.
    pub(super) lists: [ReadyHead; 1 << u16::BITS],
    /// One for every index that a handle can hold, so that checking a handle needs no bound.
    entries: [Entry; INDICES],
}

// SAFETY: one thread at a time owns a slot and its extra, and all that they hold is `Send`.
unsafe impl Sync for Table {}

/// Zeroed room for `count` values, for as long as the process lives.
fn map<T>(count: usize) -> Result<*mut [T], Error> {
    let mapping = Box::leak(Box::new(Mapping::private(count * size_of::<T>())?));
    Ok(std::ptr::slice_from_raw_parts_mut(mapping.base().as_ptr().cast(), count))
}

fn prefer_huge_pages_when_deep<T>(array: &[T]) {
    array.get(SMALL_PAGE_BYTES / size_of::<T>()..).into_iter().for_each(|it| prefer_huge_pages(it));
}

impl Table {
    /// A table that lives as long as the process, with `limit` slots or as many as `ulimit -v`
    /// leaves room for.
    pub fn new(limit: usize) -> Result<&'static Self, Error> {
        assert!(limit <= REQUEST_LIMIT);
        let room = getrlimit(Resource::As).current.unwrap_or(u64::MAX) / ADDRESS_SPACE_PARTS;
        let limit = limit.min(room as usize / (size_of::<Slot>() + size_of::<Extra>()));
        let (table, slots, extras) = (map::<Self>(1)?.cast::<Self>(), map(limit)?, map(limit)?);
        // SAFETY: the mappings are aligned, never unmapped and known to nobody else. Slots, extras
        // and the fields that are not written here are valid as zeros.
        let table = unsafe {
            (&raw mut (*table).slots).write(&*slots);
            (&raw mut (*table).extras).write(&*extras);
            (&raw mut (*table).list_numbers).write(Mutex::default());
            &*table
        };
        prefer_huge_pages_when_deep(&table.entries);
        prefer_huge_pages_when_deep(table.slots);
        Ok(table)
    }

    /// The most requests that this table can hold.
    pub fn limit(&self) -> usize {
        self.slots.len()
    }

    /// How many slots have ever been used.
    pub(crate) fn used(&self) -> u32 {
        self.untouched.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entries that have ever been used.
    pub(crate) fn used_entries(&self) -> impl Iterator<Item = (u32, &Entry)> {
        (0..self.used()).zip(self.entries())
    }

    #[inline(always)]
    pub(crate) fn entry(&self, index: u32) -> &Entry {
        &self.entries[index as usize % INDICES]
    }

    /// # Safety
    /// `index` has been allocated, and the caller touches only the fields that it owns.
    #[inline(always)]
    pub(super) unsafe fn slot(&self, index: u32) -> &'static Slot {
        // SAFETY: only indices below the limit are allocated.
        unsafe { self.slots.get_unchecked(index as usize) }
    }

    /// Safe to ask of any handle, from any thread.
    #[inline(always)]
    pub fn phase(&self, handle: Handle) -> Phase {
        self.entry(handle.index()).phase(handle)
    }

    #[inline(always)]
    pub fn is_finished(&self, handle: Handle) -> bool {
        self.entry(handle.index()).is_finished(handle)
    }

    /// Whether a ready list holds or awaits a live request.
    #[inline(always)]
    pub fn is_listed(&self, handle: Handle) -> bool {
        self.entry(handle.index()).list() != 0
    }

    /// Of a finished request.
    #[inline(always)]
    pub fn was_passed_over(&self, handle: Handle) -> bool {
        self.entry(handle.index()).was_passed_over()
    }

    /// Notes, until the request ends, that Waitany found it finished and returned another.
    ///
    /// # Safety
    /// The caller holds `handle`, and has seen it finished.
    pub unsafe fn pass_over(&self, handle: Handle) {
        self.entry(handle.index()).pass_over();
    }

    /// Records where the caller keeps the handle, which spares a search for it.
    ///
    /// # Safety
    /// The caller holds `handle`, which is on no ready list.
    #[inline(always)]
    pub unsafe fn note_address(&self, handle: Handle, address: usize) {
        self.entry(handle.index()).note_address(address);
    }

    /// Sets a mark on an idle request and returns the old one, to find duplicates in a list.
    ///
    /// # Safety
    /// The caller holds `handle`, which is idle, and clears the mark before starting it.
    pub unsafe fn mark(&self, handle: Handle, is_marked: bool) -> bool {
        let stage = if is_marked { Stage::Posted } else { Stage::Committed };
        // SAFETY: an idle request's slot is its holder's.
        unsafe { self.slot(handle.index()) }.stage.replace(stage) != Stage::Committed
    }

    /// # Safety
    /// The request is live, and is not released while the result is in use.
    #[inline(always)]
    pub unsafe fn operation(&self, handle: Handle) -> &Operation {
        // SAFETY: it is set at allocation, and changes only while its holder has it alone.
        unsafe { self.slot(handle.index()).operation() }
    }

    /// # Safety
    /// The request is live, and is not released during the call.
    #[inline(always)]
    pub unsafe fn kind(&self, handle: Handle) -> Kind {
        // SAFETY: this field is constant while the request lives.
        unsafe { self.slot(handle.index()) }.kind.get()
    }

    /// # Safety
    /// As for [`Table::kind`].
    #[inline(always)]
    pub unsafe fn lane(&self, handle: Handle) -> Lanes {
        // SAFETY: this field is constant while the request lives.
        Lanes::only(unsafe { self.slot(handle.index()) }.pool.get().into())
    }

    /// # Safety
    /// As for [`Table::kind`].
    #[inline(always)]
    pub unsafe fn is_persistent(&self, handle: Handle) -> bool {
        // SAFETY: this field is constant once the handle has been given out.
        unsafe { self.slot(handle.index()) }.cleanup.get() == Cleanup::Persistent
    }

    /// # Safety
    /// The caller holds `handle`, and has seen it finished.
    #[inline(always)]
    pub unsafe fn outcome(&self, handle: Handle) -> Outcome {
        // SAFETY: a finished request's slot is its holder's.
        unsafe { self.slot(handle.index()) }.outcome()
    }

    /// What an external request was created with. `None` for any other, and for a stale handle.
    ///
    /// # Safety
    /// No other thread releases the request during the call.
    pub unsafe fn attachment(&self, handle: Handle) -> Option<Attachment> {
        // SAFETY: the caller's promise, and only a live external request is asked.
        unsafe {
            (self.phase(handle) != Phase::Invalid && self.kind(handle) == Kind::External)
                .then(|| self.borrow_attachment(handle).clone())
        }
    }

    /// # Safety
    /// The request is live and external, and is not released while the result is in use.
    #[inline(always)]
    pub unsafe fn borrow_attachment(&self, handle: Handle) -> &Attachment {
        // SAFETY: the cell is full for the life of an external request.
        unsafe { (*self.extra(handle).attachment.get()).assume_init_ref() }
    }

    #[inline]
    pub(super) fn extra(&self, handle: Handle) -> &Extra {
        &self.extras[handle.index() as usize]
    }

    /// If `is_numbered`, the request gets a serial number, under which its memory stays registered.
    ///
    /// # Safety
    /// The caller has just allocated the request, which is idle.
    pub(crate) unsafe fn make_persistent(&self, handle: Handle, is_numbered: bool) {
        // SAFETY: an idle request's slot is its holder's.
        unsafe { self.slot(handle.index()) }.cleanup.set(Cleanup::Persistent);
        let serial = is_numbered.then(|| self.serials.fetch_add(1, Relaxed) + 1);
        self.extra(handle).serial.set(serial.and_then(NonZeroU64::new));
    }

    /// Gives a claim the buffer to receive into.
    ///
    /// # Safety
    /// The caller holds `handle`, which is idle.
    pub(crate) unsafe fn set_region(&self, handle: Handle, region: Region) {
        // SAFETY: an idle request's slot is its holder's.
        unsafe { (*self.slot(handle.index()).operation.get()).assume_init_mut().region = region };
    }

    /// # Safety
    /// The caller holds `handle`, which is idle.
    pub(crate) unsafe fn set_tag(&self, handle: Handle, tag: i32) {
        // SAFETY: an idle request's slot is its holder's.
        unsafe { (*self.slot(handle.index()).operation.get()).assume_init_mut().tag = tag };
    }

    /// # Safety
    /// The caller has just allocated the request, which is external.
    pub(crate) unsafe fn attach(&self, handle: Handle, attachment: Attachment) {
        // SAFETY: nobody else knows the handle yet.
        unsafe { (*self.extra(handle).attachment.get()).write(attachment) };
    }

    /// Has `waker`, in place of any earlier one, woken by a poll after the request finishes.
    /// False, and nothing will be woken, if it has finished.
    ///
    /// # Safety
    /// The caller holds `handle`, which is active or finished.
    pub unsafe fn wake_on(&self, handle: Handle, waker: &Waker) -> bool {
        let (entry, cell) = (self.entry(handle.index()), self.extra(handle).waker.get());
        let Some(was_full) = entry.reclaim_waker() else {
            while entry.phase(handle) == Phase::Active {
                std::thread::yield_now(); // its lane is in the middle of `Entry::finish`
            }
            return false;
        };
        // SAFETY: the cell is ours until it is published, and is full if the entry said so.
        let mut old = was_full.then(|| unsafe { (*cell).assume_init_read() });
        // If cloning panics, the request is left with no waker, which is a valid state.
        let new = old.take_if(|old| old.will_wake(waker)).unwrap_or_else(|| waker.clone());
        // SAFETY: as above. A cell that could not be published is still ours.
        let refused = unsafe {
            (*cell).write(new);
            (!entry.publish_waker()).then(|| (*cell).assume_init_read())
        };
        let is_published = refused.is_none();
        [old, refused].into_iter().flatten().for_each(drop_contained);
        is_published
    }
}
