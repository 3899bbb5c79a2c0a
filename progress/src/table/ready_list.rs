//! Ready lists: a finished request puts itself on its list, so harvesting looks at nothing else.

use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::task::Waker;

use super::Table;
use super::entry::{Entry, NONE};
use super::ready_stack::ReadyStack;
use crate::{Handle, Lanes};

/// The most ready lists that can exist at once.
pub const READY_LIST_LIMIT: usize = u16::MAX as usize;

/// Valid as zeros. It outlives every list that uses it, so a late push only wakes needlessly.
#[repr(align(128))]
struct Shared {
    stack: ReadyStack,
    /// Null, or a box that belongs to whoever swaps it out.
    waker: AtomicPtr<Waker>,
}

impl Shared {
    fn replace_waker(&self, waker: Option<Waker>) -> Option<Waker> {
        let new = waker.map_or(null_mut(), |waker| Box::into_raw(Box::new(waker)));
        let old = self.waker.swap(new, AcqRel);
        // SAFETY: a pointer in the cell came from a box, and the swap made it ours.
        (!old.is_null()).then(|| *unsafe { Box::from_raw(old) })
    }

    #[cold]
    fn take_waker(&self, wakers: &mut Vec<Waker>) {
        wakers.extend(self.replace_waker(None));
    }
}

/// Valid as zeros.
pub(super) struct Lists([Shared; READY_LIST_LIMIT + 1]);

pub(super) type ListNumbers = Mutex<slab::Slab<()>>;

impl Lists {
    #[inline]
    pub(super) fn push(&self, entries: &[Entry], list: u16, index: u32, wakers: &mut Vec<Waker>) {
        let shared = &self.0[usize::from(list)];
        if shared.stack.push(entries, index) {
            shared.take_waker(wakers);
        }
    }
}

/// The requests that one harvester waits for. Any thread may add; one at a time takes.
pub struct ReadyList {
    table: &'static Table,
    number: u16,
    /// The oldest request that was taken off the stack and not yet returned.
    next: AtomicU32,
    /// Those of every request that was ever added.
    lanes: AtomicU32,
}

impl ReadyList {
    /// `None` past [`READY_LIST_LIMIT`].
    pub fn new(table: &'static Table) -> Option<Self> {
        let mut numbers = table.list_numbers.lock().expect("not poisoned");
        let number = (numbers.len() < READY_LIST_LIMIT).then(|| numbers.insert(()) as u16 + 1)?;
        Some(Self { table, number, next: NONE.into(), lanes: Lanes::NONE.0.into() })
    }

    fn shared(&self) -> &Shared {
        &self.table.lists.0[usize::from(self.number)]
    }

    /// The lanes that its harvester should poll.
    #[inline(always)]
    pub fn lanes(&self) -> Lanes {
        Lanes(self.lanes.load(Relaxed))
    }

    /// The list becomes the request's holder. True if it had finished already: no poll will
    /// then announce it, so the caller wakes any thread that waits on the list.
    ///
    /// # Safety
    /// The caller holds `handle`, which is active or finished and on no list.
    #[inline]
    pub unsafe fn add(&self, handle: Handle, cookie: u32) -> bool {
        let (entry, lane) = (self.table.entry(handle.index()), self.table.lane(handle));
        if self.lanes().and(lane) != self.lanes() {
            self.lanes.fetch_or(lane.0, Relaxed);
        }
        entry.cookie.store(cookie, Relaxed);
        let had_finished = !entry.join_list(self.number);
        if had_finished && self.shared().stack.push(&self.table.entries, handle.index()) {
            self.shared().replace_waker(None).into_iter().for_each(Waker::wake);
        }
        had_finished
    }

    /// The request that finished first, with its cookie. The caller becomes its holder.
    ///
    /// # Safety
    /// No other thread is taking from this list.
    #[inline]
    pub unsafe fn take(&self) -> Option<(Handle, u32)> {
        let entries = self.table.entries();
        let mut index = self.next.load(Relaxed);
        if index == NONE {
            index = self.shared().stack.take(entries);
        }
        let entry = entries.get(index as usize)?;
        self.next.store(entry.link.load(Relaxed), Relaxed);
        entry.forget_list();
        Some((entry.handle(index), entry.cookie.load(Relaxed)))
    }

    /// For the harvester: has `waker` woken once there is something to take. False if there is.
    pub fn wake_on_ready(&self, waker: &Waker) -> bool {
        self.shared().replace_waker(Some(waker.clone()));
        self.next.load(Relaxed) == NONE && self.shared().stack.arm()
    }

    /// The requests on the list or awaited by it, at a cost that follows the whole table.
    pub fn members(&self) -> impl Iterator<Item = (Handle, u32)> {
        (self.table.used_entries())
            .filter(|(_, entry)| entry.list() == self.number)
            .map(|(index, entry)| (entry.handle(index), entry.cookie.load(Relaxed)))
    }

    /// Hands back every request, finished or not. A list that has any must end with this.
    pub fn take_all(&mut self) -> Vec<(Handle, u32)> {
        let members: Vec<_> = self.members().collect();
        let stays = |handle: Handle| !self.table.entries[handle.index() as usize].leave_list();
        for _ in members.iter().filter(|(handle, _)| stays(*handle)).collect::<Vec<_>>() {
            // SAFETY: `self` is borrowed exclusively.
            while unsafe { self.take() }.is_none() {
                std::thread::yield_now(); // a lane is between finishing it and pushing it
            }
        }
        members
    }
}

impl Drop for ReadyList {
    fn drop(&mut self) {
        self.shared().replace_waker(None);
        self.table.list_numbers.lock().expect("not poisoned").remove(usize::from(self.number) - 1);
    }
}
