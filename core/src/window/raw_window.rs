//! The untyped window: what it knows of its ranks, its dynamic memory, and its end.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

use swath_progress::{Channel, Handle};

use super::epochs::Epochs;
use super::hints::Hints;
use super::link::Stage;
use super::links::Links;
use super::member::Member;
use super::segment::Entry;
use super::server::Server;
use crate::collective::Collective;
use crate::completion::wait_for;
use crate::error::{Error, ErrorClass, Result};
use crate::handler::Reporter;
use crate::info::Info;
use crate::instance::runtime::Runtime;
use crate::{Communicator, Group};

/// A program may spin on flushes that never wait. One in this many polls, so that messages move.
const SYNCS_PER_POLL: u32 = 64;

pub(super) const EVERY_RANK: RangeInclusive<u32> = 0..=u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Created,
    Allocated,
    Shared,
    Dynamic,
}

impl Flavor {
    /// Whether the memory lies in the host's segment.
    #[inline(always)]
    pub(super) fn is_allocated(self) -> bool {
        matches!(self, Self::Allocated | Self::Shared)
    }
}

/// One rank's part of a window, as this process sees it.
#[derive(Debug, Clone, Copy)]
pub struct Part {
    /// `None` unless this process can load and store there.
    pub base: Option<*mut u8>,
    pub size: usize,
    pub unit: usize,
}

pub struct RawWindow {
    /// The window's own, for its collectives.
    pub(super) communicator: Communicator,
    /// For the barrier that frees it, which must never match that of a fence.
    pub(super) closing: Communicator,
    /// That barrier has failed, so other ranks may still be using the window.
    pub(super) is_lingering: AtomicBool,
    /// Carries the window's messages, and gives its requests their handler.
    pub(super) channel: Channel,
    pub(super) flavor: Flavor,
    pub(super) member: Member,
    /// Some rank needs messages to reach another. It is the same on every rank.
    pub(super) is_served: bool,
    pub(super) server: Arc<Server>,
    pub(super) links: Arc<Links>,
    pub(super) epochs: Epochs,
    pub(super) hints: Hints,
    pub(super) syncs: AtomicU32,
    /// The short puts and gets that have gone singly within the host since the last flush.
    pub(super) short_copies: AtomicU32,
}

impl RawWindow {
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn rank(&self) -> usize {
        self.channel.rank as usize
    }

    pub fn group(&self) -> Group {
        self.communicator.group()
    }

    pub fn reporter(&self) -> Arc<Reporter> {
        Reporter::of(&self.channel)
    }

    pub fn hints(&self) -> Info {
        self.hints.in_use()
    }

    pub fn set_hints(&self, given: Option<&Info>) -> Result<()> {
        self.hints.update(given);
        self.serve_in_background()
    }

    /// A passive target must answer while its program computes.
    pub(super) fn serve_in_background(&self) -> Result<()> {
        match self.is_served && !self.hints.promises_no_locks() {
            true => Runtime::get().start_standby_thread(),
            false => Ok(()),
        }
    }

    #[inline(always)]
    pub(super) fn entry(&self, rank: usize) -> Result<&Entry> {
        #[cold]
        fn no_such_rank(rank: usize, count: usize) -> Error {
            Error::new(ErrorClass::Rank, format!("there is no rank {rank} in a window of {count}"))
        }
        let table = self.member.segment.table();
        table.get(rank).ok_or_else(|| no_such_rank(rank, table.len()))
    }

    /// Where this process can load and store the rank's part.
    #[inline(always)]
    pub(super) fn base_of(&self, rank: usize, entry: &Entry) -> Option<*mut u8> {
        match self.flavor.is_allocated() {
            true => entry.member().map(|_| self.member.segment.at(entry.place)),
            false => (rank == self.rank())
                .then(|| std::ptr::with_exposed_provenance_mut(entry.place as usize)),
        }
    }

    pub fn part(&self, rank: usize) -> Result<Part> {
        let entry = self.entry(rank)?;
        let (size, unit) = (entry.size as usize, entry.unit as usize);
        Ok(Part { base: self.base_of(rank, entry), size, unit })
    }

    /// `MPI_Win_shared_query`. With no `rank`, it is about the lowest whose part is not empty.
    pub fn shared_part(&self, rank: Option<usize>) -> Result<Part> {
        if self.flavor == Flavor::Dynamic {
            return Err(Error::new(ErrorClass::WindowFlavor, "a dynamic window shares no memory"));
        }
        let lowest =
            || self.member.segment.table().iter().position(|entry| entry.size > 0).unwrap_or(0);
        let part = self.part(rank.unwrap_or_else(lowest))?;
        // Among adjacent parts even an empty one has a place. Otherwise it has none, as in MPICH.
        let base = part.base.filter(|_| part.size > 0 || !self.hints.allows_gaps());
        Ok(Part { base, size: base.map_or(0, |_| part.size), ..part })
    }

    /// # Safety
    /// The bytes may be read and written until they are detached, or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.check_dynamic()?;
        // SAFETY: the caller's promise.
        self.server.with_exposed(|exposed| unsafe { exposed.attach(base, size) })
    }

    pub fn detach(&self, base: *mut u8) -> Result<()> {
        self.check_dynamic()?;
        self.server.detach(base.addr())
    }

    fn check_dynamic(&self) -> Result<()> {
        match self.flavor {
            Flavor::Dynamic => Ok(()),
            _ => Err(Error::new(ErrorClass::WindowFlavor, "the window is not dynamic")),
        }
    }

    /// `MPI_Win_sync`: orders this rank's loads and stores, its direct operations included.
    #[inline(always)]
    pub fn sync(&self) {
        fence(SeqCst);
        self.count_sync();
    }

    #[inline(always)]
    fn count_sync(&self) {
        let syncs = self.syncs.load(Relaxed).wrapping_add(1);
        self.syncs.store(syncs, Relaxed);
        if syncs.is_multiple_of(SYNCS_PER_POLL) {
            self.let_others_run();
        }
    }

    #[cold]
    fn let_others_run(&self) {
        let engine = self.channel.engine;
        if !engine.poll() && engine.is_crowded {
            std::thread::yield_now();
        }
    }

    /// Brings the operations that have been issued on `targets` to `stage`.
    #[inline(always)]
    pub(super) fn finish(&self, targets: RangeInclusive<u32>, stage: Stage) -> Result<()> {
        let mut result = Ok(());
        if self.is_served {
            self.short_copies.store(0, Relaxed);
            result = self.links.flush(targets, stage);
        }
        self.finish_direct();
        result
    }

    /// Completes the operations that were loads and stores.
    #[inline(always)]
    pub(super) fn finish_direct(&self) {
        self.attend_to_others();
        fence(SeqCst);
    }

    /// What every flush and unlock does beside its fence.
    #[inline(always)]
    pub(super) fn attend_to_others(&self) {
        // A store to a lost rank's memory succeeds, so only this would notice the loss.
        self.channel.engine.check_failures();
        self.count_sync();
    }

    /// Fails if the window may not be freed yet.
    pub fn check_idle(&self) -> Result<()> {
        self.epochs.check_none_open()
    }

    /// Collective. Starts the barrier after which no rank uses the window any more.
    pub(super) fn start_free(&self) -> Result<Handle> {
        // Only the answers to unlocks can be missing, and their errors concern nobody.
        let _ = self.finish(EVERY_RANK, Stage::Remote);
        // SAFETY: a barrier has no buffer.
        unsafe { Collective::Barrier.start(&self.closing) }
    }

    /// Collective. Afterwards no peer reaches memory of the program's, even if it fails.
    pub fn free(&self) -> Result<()> {
        // SAFETY: the request is new, and of that channel.
        let wait = |barrier| unsafe { wait_for(self.closing.channel(), barrier) }.into_result();
        let result = self.start_free().and_then(wait);
        self.end(result.is_ok());
        result.map(drop)
    }

    /// Unless all ranks are known to have freed the window, the server goes on answering those that
    /// have not. It keeps allocated memory for them until the end.
    pub(super) fn end(&self, is_agreed: bool) {
        self.is_lingering.store(!is_agreed, Relaxed);
        if is_agreed {
            self.server.stop();
        } else if !self.flavor.is_allocated() {
            self.server.withdraw_memory();
        }
    }
}

impl Drop for RawWindow {
    fn drop(&mut self) {
        if !*self.is_lingering.get_mut() {
            self.server.stop();
        }
    }
}
