//! Epochs in which the target takes no part: locks and flushes.
//!
//! A rank of `None` is `MPI_PROC_NULL`. A lock is held when its call returns, unless the program
//! has promised that it `is_uncontended`, in which case none is taken.

use swath_datatype::Region;
use swath_progress::{Kind, Refusal};

use super::batch::Work;
use super::link::Stage;
use super::lock::{Lock, LockKind};
use super::raw_window::{EVERY_RANK, RawWindow};
use super::waiting::{Backoff, check_present};
use super::wire::{Control, GRANT};
use crate::completion::{refused, wait_for};
use crate::error::{ErrorClass, Result};

impl RawWindow {
    #[inline]
    pub fn lock(&self, rank: Option<usize>, kind: LockKind, is_uncontended: bool) -> Result<()> {
        let Some(target) = self.target(rank)? else { return Ok(()) };
        self.epochs.lock(target, !is_uncontended)?;
        let mut result = check_present(&self.channel, target);
        if !is_uncontended {
            result = result.and_then(|()| self.acquire(target, kind));
        }
        result.inspect_err(|_| self.epochs.unlock(target))
    }

    #[inline]
    pub fn unlock(&self, rank: Option<usize>) -> Result<()> {
        let Some(target) = self.target(rank)? else { return Ok(()) };
        let is_acquired = self.epochs.lock_on(target)?;
        let finished = self.finish(target..=target, Stage::Remote);
        if is_acquired {
            self.release(target);
        }
        self.epochs.unlock(target);
        finished.and(check_present(&self.channel, target))
    }

    /// The locks are fair, so every rank takes them in one order, lest two wait for each other.
    /// A lost rank is passed over, and only the operations on it fail.
    pub fn lock_all(&self, is_uncontended: bool) -> Result<()> {
        self.epochs.lock_all(!is_uncontended)?;
        // A near lock also fails when its target is present and its holder is lost.
        let is_near_and_present = |target| {
            self.near_lock(target).is_some() && check_present(&self.channel, target).is_ok()
        };
        for target in (0..self.channel.members.count()).filter(|_| !is_uncontended) {
            if let Err(error) = self.acquire(target, LockKind::Shared)
                && (error.class() != ErrorClass::PeerLost || is_near_and_present(target))
            {
                (0..target).for_each(|target| self.release(target));
                self.epochs.unlock_all();
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn unlock_all(&self) -> Result<()> {
        let is_acquired = self.epochs.lock_on_all()?;
        let finished = self.finish(EVERY_RANK, Stage::Remote);
        if is_acquired {
            (0..self.channel.members.count()).for_each(|target| self.release(target));
        }
        self.epochs.unlock_all();
        finished
    }

    #[inline(always)]
    pub fn flush(&self, rank: Option<usize>, stage: Stage) -> Result<()> {
        let Some(target) = self.target(rank)? else { return Ok(()) };
        self.epochs.check_locked(Some(target))?;
        self.finish(target..=target, stage)?;
        check_present(&self.channel, target)
    }

    pub fn flush_all(&self, stage: Stage) -> Result<()> {
        self.epochs.check_locked(None)?;
        self.finish(EVERY_RANK, stage)
    }

    #[inline(always)]
    fn target(&self, rank: Option<usize>) -> Result<Option<u32>> {
        rank.map(|rank| self.entry(rank).map(|_| rank as u32)).transpose()
    }

    /// The target's lock, if it is in this host's segment.
    #[inline(always)]
    pub(super) fn near_lock(&self, target: u32) -> Option<Lock<'_>> {
        let member = self.member.segment.table().get(target as usize)?.member()?;
        Some(self.member.segment.window_lock(member, self.member.locker()))
    }

    #[inline]
    fn acquire(&self, target: u32, kind: LockKind) -> Result<()> {
        let Some(lock) = self.near_lock(target) else {
            return self.acquire_by_message(target, kind);
        };
        lock.request(self.member.position, kind);
        if lock.is_held_by(self.member.position) {
            Ok(())
        } else {
            self.wait_for_turn(target, lock)
        }
    }

    #[cold]
    fn wait_for_turn(&self, target: u32, lock: Lock) -> Result<()> {
        let (engine, mut backoff) = (self.channel.engine, Backoff::default());
        while !lock.is_held_by(self.member.position) {
            // The holder may need this rank to take a message first.
            engine.poll();
            if backoff.pause() {
                engine.check_failures();
                check_present(&self.channel, target).inspect_err(|_| self.release(target))?;
                if let Some(holder) = self.member.segment.drop_lost_claims(lock)
                    && !lock.is_held_by(self.member.position)
                {
                    self.release(target);
                    return Err(refused(Refusal::Lost(holder)));
                }
                self.recheck(target);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn acquire_by_message(&self, target: u32, kind: LockKind) -> Result<()> {
        let (channel, table) = (&self.channel, self.channel.engine.table());
        let grant =
            channel.start(Kind::Receive, Region::EMPTY, target as i32, GRANT).map_err(refused)?;
        self.control(target, Control::Lock(kind));
        let on_tick = || {
            // SAFETY: the receive is ours, and of that channel.
            unsafe { self.links.fail_if_stuck(grant) };
            self.recheck(target);
        };
        self.links.wait_until(|| table.is_finished(grant), on_tick);
        // SAFETY: as above.
        unsafe { wait_for(channel, grant) }.into_result().map(drop)
    }

    #[inline]
    fn release(&self, target: u32) {
        match self.near_lock(target).map(|lock| lock.release(self.member.position)) {
            None => self.control(target, Control::Unlock),
            Some(true) => self.recheck(target),
            Some(false) => {}
        }
    }

    /// Has the target's server look at its lock again.
    #[cold]
    fn recheck(&self, target: u32) {
        if target == self.channel.rank {
            self.server.recheck();
        } else if self.is_served {
            self.control(target, Control::Recheck);
        }
    }

    fn control(&self, target: u32, control: Control) {
        if check_present(&self.channel, target).is_ok() {
            self.links.issue(target, Work::Control(control), None);
        }
    }
}
