//! The request table: a slab whose slots never move.
//!
//! A request has one *holder*, who alone passes its handle to this crate. While the request is
//! active its slot belongs to the owner of its lane, and otherwise to the holder; the phase in its
//! [`Entry`] hands it over. Every `unsafe` block here rests on that rule.

mod allocation;
pub(crate) mod entry;
pub(crate) mod free_list;
mod ready_list;
pub(crate) mod ready_stack;
mod slot;
mod zeroed;

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::Waker;

use crossbeam_utils::CachePadded;
use swath_transport::Error;

use self::entry::Entry;
pub use self::entry::Phase;
use self::free_list::FreeList;
use self::ready_list::{ListNumbers, Lists};
pub use self::ready_list::{READY_LIST_LIMIT, ReadyList};
pub use self::slot::Attachment;
pub(crate) use self::slot::Stage;
use self::slot::{Annex, Slot, Upkeep};
use crate::handle::INDICES;
use crate::{Handle, Kind, LANES, Lanes, Operation, Outcome};

/// The most requests that can be live at once.
pub const REQUEST_LIMIT: usize = 4_200_000;

/// One mapping, so that every part is at a constant distance from a single pointer.
#[repr(C)]
pub struct Table {
    pools: [CachePadded<FreeList>; LANES],
    limit: u32,
    /// Slots from here on have never been used.
    untouched: AtomicU32,
    serials: AtomicU64,
    list_numbers: ListNumbers,
    lists: Lists,
    entries: [Entry; INDICES],
    slots: [Slot; INDICES],
    annexes: [Annex; REQUEST_LIMIT],
}

// SAFETY: see the module's rule; all that a slot holds may move between threads.
unsafe impl Sync for Table {}

impl Table {
    /// A table that lives as long as the process.
    pub fn new(limit: usize) -> Result<&'static Self, Error> {
        assert!(limit <= REQUEST_LIMIT);
        let room = zeroed::map::<Self>()?;
        // SAFETY: the other fields are numbers, or are documented as valid when zeroed.
        let table = unsafe {
            (&raw mut (*room.as_mut_ptr()).list_numbers).write(ListNumbers::default());
            room.assume_init_mut()
        };
        table.limit = limit as u32;
        zeroed::prefer_huge_pages(&table.entries);
        zeroed::prefer_huge_pages(&table.slots);
        Ok(table)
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

    #[inline(always)]
    pub(crate) fn slot(&self, index: u32) -> &Slot {
        &self.slots[index as usize % INDICES]
    }

    /// The arguments of a live request.
    #[inline(always)]
    pub(crate) fn operation_at(&self, index: u32) -> &Operation {
        // SAFETY: set at allocation, and changed only by the holder of a request at rest.
        unsafe { (*self.slot(index).operation.get()).assume_init_ref() }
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

    /// Notes, until it ends, that a finished request has had to let another go first.
    ///
    /// # Safety
    /// The caller holds `handle`, and has seen it finished.
    pub unsafe fn pass_over(&self, handle: Handle) {
        self.entry(handle.index()).pass_over();
    }

    /// Of a finished request.
    #[inline(always)]
    pub fn was_passed_over(&self, handle: Handle) -> bool {
        self.entry(handle.index()).was_passed_over()
    }

    /// Sets a mark on an idle request and returns the old one, to find duplicates in a list.
    ///
    /// # Safety
    /// The caller holds `handle`, which is idle, and clears the mark before starting it.
    pub unsafe fn mark(&self, handle: Handle, is_marked: bool) -> bool {
        let stage = if is_marked { Stage::Posted } else { Stage::Committed };
        self.slot(handle.index()).stage.replace(stage) != Stage::Committed
    }

    /// # Safety
    /// The caller holds `handle`, and uses the result only until it releases the request.
    #[inline(always)]
    pub unsafe fn operation(&self, handle: Handle) -> &Operation {
        self.operation_at(handle.index())
    }

    /// Of a live request.
    #[inline(always)]
    pub fn kind(&self, handle: Handle) -> Kind {
        self.slot(handle.index()).kind.get()
    }

    /// The lane of a live request.
    #[inline(always)]
    pub fn lane(&self, handle: Handle) -> Lanes {
        Lanes::only(self.slot(handle.index()).pool.get().into())
    }

    /// Of a live request.
    #[inline(always)]
    pub fn is_persistent(&self, handle: Handle) -> bool {
        self.slot(handle.index()).upkeep.get() == Upkeep::Persistent
    }

    /// Whether a ready list holds or awaits a live request.
    #[inline(always)]
    pub fn is_listed(&self, handle: Handle) -> bool {
        self.entry(handle.index()).list() != 0
    }

    /// Of a finished request.
    #[inline(always)]
    pub fn outcome(&self, handle: Handle) -> Outcome {
        self.slot(handle.index()).outcome()
    }

    pub(crate) fn make_persistent(&self, handle: Handle) {
        self.slot(handle.index()).upkeep.set(Upkeep::Persistent);
        self.annexes[handle.index() as usize].serial.set(None);
    }

    pub(crate) fn give_serial(&self, handle: Handle) {
        let serial = NonZeroU64::new(self.serials.fetch_add(1, Relaxed) + 1);
        self.annexes[handle.index() as usize].serial.set(serial);
    }

    /// A number that only this persistent request ever has.
    pub(crate) fn persistent_serial(&self, index: u32) -> Option<u64> {
        let serial = || self.annexes[index as usize].serial.get();
        (self.slot(index).upkeep.get() == Upkeep::Persistent)
            .then(serial)
            .flatten()
            .map(NonZeroU64::get)
    }

    /// Gives an idle claim the buffer to receive into.
    pub(crate) fn set_region(&self, handle: Handle, region: crate::Region) {
        assert!(self.phase(handle) == Phase::Idle && self.kind(handle) == Kind::Claim);
        // SAFETY: the request is live and at rest, so its slot is the holder's.
        unsafe { (*self.slot(handle.index()).operation.get()).assume_init_mut().region = region };
    }

    /// Straight after allocating an external request.
    pub(crate) fn attach(&self, handle: Handle, attachment: Attachment) {
        // SAFETY: nobody else knows the handle yet.
        unsafe { (*self.annexes[handle.index() as usize].attachment.get()).write(attachment) };
    }

    /// What a live external request was created with.
    pub fn attachment(&self, handle: Handle) -> Option<Attachment> {
        let is_external =
            self.phase(handle) != Phase::Invalid && self.kind(handle) == Kind::External;
        let cell = &self.annexes.get(handle.index() as usize)?.attachment;
        // SAFETY: the cell is full and constant for the life of an external request.
        is_external.then(|| unsafe { (*cell.get()).assume_init_ref() }.clone())
    }

    /// Records where the caller keeps the handle, which spares a search for it.
    #[inline(always)]
    pub fn note_address(&self, handle: Handle, address: usize) {
        self.entry(handle.index()).note_address(address);
    }

    /// Has `waker`, in place of any earlier one, woken by a poll after the request finishes.
    /// False, and nothing will be woken, if it has finished.
    ///
    /// # Safety
    /// The caller holds `handle`, which is active or finished.
    pub unsafe fn wake_on(&self, handle: Handle, waker: &Waker) -> bool {
        let entry = self.entry(handle.index());
        let cell = self.annexes[handle.index() as usize].waker.get();
        let Some(was_full) = entry.reclaim_waker() else {
            while entry.phase(handle) == Phase::Active {
                std::thread::yield_now(); // the lane is between two instructions of `finish`
            }
            return false;
        };
        // SAFETY: the cell is ours until the offer succeeds, and is full if the entry said so.
        unsafe {
            let old = was_full.then(|| (*cell).assume_init_read());
            (*cell).write(old.filter(|old| old.will_wake(waker)).unwrap_or_else(|| waker.clone()));
            let is_offered = entry.offer_waker();
            if !is_offered {
                (*cell).assume_init_drop();
            }
            is_offered
        }
    }

    /// By the lane's owner, who gives the slot up. Whoever must hear is added to `wakers`.
    #[inline(always)]
    pub(crate) fn finish(&self, index: u32, outcome: Outcome, wakers: &mut Vec<Waker>) {
        let slot = self.slot(index);
        slot.set_outcome(outcome);
        slot.stage.set(Stage::Committed);
        let phase = if outcome.ending.is_failure() { Phase::Failed } else { Phase::Done };
        if !self.entry(index).try_finish_quietly(phase) {
            self.announce(index, phase, wakers);
        }
    }

    #[cold]
    #[inline(never)]
    fn announce(&self, index: u32, phase: Phase, wakers: &mut Vec<Waker>) {
        let list = self.entry(index).finish(phase, || self.take_waker(index, wakers));
        if list != 0 {
            self.lists.push(&self.entries, list, index, wakers);
        }
    }

    #[cold]
    fn take_waker(&self, index: u32, wakers: &mut Vec<Waker>) {
        // SAFETY: `Entry::finish` calls this only when the cell is full and has become ours.
        wakers.push(unsafe { (*self.annexes[index as usize].waker.get()).assume_init_read() });
    }
}
