//! The objects of one kind, by handle. A look-up takes no lock and writes nothing.
//!
//! A handle is the kind's mark and an index. Its slot holds the whole handle, so one
//! comparison turns away freed, foreign and made-up ones alike. Slots never move.
//!
//! An object lasts as long as its handle. As in any MPI library, a program must not free a handle
//! while another of its threads is inside a call that was given it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use swath::raw::reserve;
use swath::{ErrorClass, Result};

use super::{Handle, Object, fail, lock};

const CAPACITY: usize = 1 << 24;
const CHUNK: usize = 2048;
/// Predefined handles of one kind differ in their low byte, once the top bit is folded into it.
const PREDEFINED: usize = 256;
/// This many slots rest before one is used again, so that a freed handle stays invalid for at
/// least as many further frees.
const RESTING: usize = 8192;

struct Slot<T> {
    handle: AtomicU64,
    object: AtomicPtr<T>,
}

impl<T> Slot<T> {
    const fn new() -> Self {
        Self { handle: AtomicU64::new(0), object: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline(always)]
    fn object(&self) -> Option<&'static T> {
        // SAFETY: the ledger keeps the object until the handle is freed, which no other thread may
        // do during the call that uses this reference.
        unsafe { self.object.load(Acquire).as_ref() }
    }

    fn fill(&self, handle: u64, object: &Arc<T>) {
        // Pairs with the acquire in `Slot::object`.
        self.object.store(Arc::as_ptr(object).cast_mut(), Release);
        self.handle.store(handle, Relaxed);
    }

    fn clear(&self) {
        self.handle.store(0, Relaxed);
        self.object.store(ptr::null_mut(), Relaxed);
    }
}

#[repr(C)] // the predefined slots lie at the start
pub(crate) struct Table<T> {
    predefined: [Slot<T>; PREDEFINED],
    /// Null, or leaked.
    chunks: [AtomicPtr<[Slot<T>; CHUNK]>; CAPACITY / CHUNK],
    ledger: Mutex<Ledger<T>>,
}

/// Owns the objects that the slots point to.
struct Ledger<T> {
    predefined: [Option<Arc<T>>; PREDEFINED],
    entries: Vec<Entry<T>>,
    free: VecDeque<u32>,
}

struct Entry<T> {
    object: Option<Arc<T>>,
    references: usize,
}

impl<T: Object> Table<T> {
    pub(crate) const fn new() -> Self {
        Self {
            predefined: [const { Slot::new() }; PREDEFINED],
            chunks: [const { AtomicPtr::new(ptr::null_mut()) }; CAPACITY / CHUNK],
            ledger: Mutex::new(Ledger {
                predefined: [const { None }; PREDEFINED],
                entries: Vec::new(),
                free: VecDeque::new(),
            }),
        }
    }

    #[inline]
    fn index(handle: Handle<T>) -> usize {
        let bits = handle.bits() as usize;
        if handle.is_predefined() { (bits ^ bits >> 31 << 7) % PREDEFINED } else { bits % CAPACITY }
    }

    #[inline]
    fn chunk(&self, index: usize) -> Option<&[Slot<T>; CHUNK]> {
        // SAFETY: `insert` leaks a chunk, and publishes it with release.
        unsafe { self.chunks[index / CHUNK].load(Acquire).as_ref() }
    }

    #[inline(always)]
    fn slot(&self, handle: Handle<T>) -> Option<&Slot<T>> {
        let index = Self::index(handle);
        let slot = match handle.is_predefined() {
            true => &self.predefined[index],
            false => &self.chunk(index)?[index % CHUNK],
        };
        (slot.handle.load(Relaxed) == handle.bits()).then_some(slot)
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle<T>) -> Option<&'static T> {
        // Most predefined handles stand at their low byte, and that is the quickest look.
        let first = &self.predefined[handle.bits() as usize % PREDEFINED];
        if first.handle.load(Relaxed) != handle.bits() {
            std::hint::cold_path();
            return self.slot(handle)?.object();
        }
        first.object()
    }

    /// Gives a predefined handle its object for good, unless it has one.
    pub(crate) fn define(&self, handle: Handle<T>, object: T) {
        let (index, mut ledger) = (Self::index(handle), lock(&self.ledger));
        if ledger.predefined[index].is_none() {
            let object = ledger.predefined[index].insert(Arc::new(object));
            self.predefined[index].fill(handle.bits(), object);
        }
    }

    /// Makes a handle invalid for good. Its object is never dropped.
    pub(crate) fn invalidate(&self, handle: Handle<T>) {
        self.slot(handle).into_iter().for_each(Slot::clear);
    }

    /// The same for every handle that is not predefined.
    pub(crate) fn invalidate_all(&self) {
        let chunks = (0..lock(&self.ledger).entries.len()).step_by(CHUNK);
        chunks.filter_map(|index| self.chunk(index)).flatten().for_each(Slot::clear);
    }

    /// A new handle, with one reference.
    pub(crate) fn insert(&self, object: T) -> Result<Handle<T>> {
        reserve::check()?;
        let mut ledger = lock(&self.ledger);
        let fresh = ledger.entries.len();
        let reuse = ledger.free.len() > RESTING || fresh == CAPACITY;
        let index = if reuse { ledger.free.pop_front().map(|it| it as usize) } else { Some(fresh) };
        let Some(index) = index else {
            let cause = format!("cannot make {}: {CAPACITY} exist, which is the limit", T::NOUN);
            return fail(ErrorClass::NoMemory, cause);
        };
        if !reuse {
            // Room for the slot in the free list too, so that freeing needs no memory.
            let in_use = fresh + 1 - ledger.free.len();
            let grown =
                ledger.entries.try_reserve(1).and_then(|()| ledger.free.try_reserve(in_use));
            grown.map_err(|_| reserve::exhausted())?;
            ledger.entries.push(Entry { object: None, references: 0 });
        }
        let entry = &mut ledger.entries[index];
        entry.references = 1;
        let bits = u32::from(T::MARK) << 24 | index as u32;
        let slot = &self.chunk(index).unwrap_or_else(|| {
            // On the heap from the start, since the program's thread may have a small stack.
            let slots: Box<[_]> = std::iter::repeat_with(Slot::new).take(CHUNK).collect();
            let chunk = Box::leak(slots).first_chunk_mut().expect("it is one chunk long");
            self.chunks[index / CHUNK].store(chunk, Release);
            chunk
        })[index % CHUNK];
        slot.fill(bits.into(), entry.object.insert(Arc::new(object)));
        Ok(Handle::new(bits))
    }

    pub(super) fn retain(&self, handle: Handle<T>) -> Option<Arc<T>> {
        let (index, mut ledger) = (Self::index(handle), lock(&self.ledger));
        self.slot(handle)?;
        if handle.is_predefined() {
            return ledger.predefined[index].clone();
        }
        ledger.entries[index].references += 1;
        ledger.entries[index].object.clone()
    }

    /// Gives up a reference to a handle that is not predefined. Returns the object with the last,
    /// so that it is dropped after the lock is.
    pub(crate) fn release(&self, handle: Handle<T>) -> Option<Arc<T>> {
        let (index, mut ledger) = (Self::index(handle), lock(&self.ledger));
        let slot = self.slot(handle)?;
        let entry = &mut ledger.entries[index];
        entry.references -= 1;
        if entry.references > 0 {
            return None;
        }
        slot.handle.store(0, Relaxed);
        let object = mem::take(&mut entry.object);
        ledger.free.push_back(index as u32);
        object
    }
}
