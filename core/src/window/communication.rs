//! Issuing an operation: the checks that need the window, and the choice of its way to the target.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use swath_datatype::{Basic, Region, Type};
use swath_progress::Handle;
use swath_transport::net::{Direction, RemoteKey};

use super::access::{Access, Target};
use super::batch::{DATA_LIMIT, SharedRequest, Transfer, Work};
use super::blocks::Blocks;
use super::link::{Stage, local_end};
use super::raw_window::{Flavor, RawWindow};
use super::segment::Entry;
use super::waiting::check_present;
use super::wire::{decode_key, encode_key, outside};
use crate::completion::external::Completer;
use crate::completion::wait_for;
use crate::error::{Error, ErrorClass, Result};

/// Within a host, a run of puts and gets is faster in batches only if they can share them.
const SINGLY_FROM: usize = DATA_LIMIT / 2;
/// So many go singly all the same, since they cost less than the batch's round trip (row
/// put-created/8).
const SHORT_COPIES_PER_FLUSH: u32 = 3;

/// Where a target buffer lies, once it is known to be in the window.
#[derive(Clone, Copy)]
struct Place {
    /// From the start of the target's part; in a dynamic window, an address.
    start: i64,
    /// What the target of a dynamic window has given for RDMA.
    key: Option<RemoteKey>,
}

impl RawWindow {
    /// The operation completes by the next synchronisation.
    #[inline(always)]
    pub fn issue(&self, access: Access) -> Result<()> {
        self.route(access, None)
    }

    /// Returns once the operation is locally complete.
    pub(super) fn issue_and_finish(&self, access: Access) -> Result<()> {
        let Some(rank) = access.target.rank else { return Ok(()) };
        if self.is_served && !access.result.is_empty() {
            self.run(|request| self.route(access, Some(request)))?;
        } else {
            self.issue(access)?;
        }
        self.finish(rank as u32..=rank as u32, Stage::Local)?;
        check_present(&self.channel, rank as u32)
    }

    /// The request completes when the operation has.
    pub fn start(&self, access: Access) -> Result<Handle> {
        self.launch(|request| self.route(access, Some(request)))
    }

    fn launch(&self, begin: impl FnOnce(Arc<SharedRequest>) -> Result<()>) -> Result<Handle> {
        Completer::launch(&self.channel, |completer| {
            completer.set_subrequests(&self.links);
            begin(SharedRequest::new(completer))
        })
    }

    /// Returns once the work has completed. Its request keeps its error from another thread's flush.
    fn run(&self, begin: impl FnOnce(Arc<SharedRequest>) -> Result<()>) -> Result<()> {
        let request = self.launch(begin)?;
        // SAFETY: the request is new, and of that channel.
        unsafe { wait_for(&self.channel, request) }.into_result().map(drop)
    }

    #[inline(always)]
    fn route(&self, access: Access, request: Option<Arc<SharedRequest>>) -> Result<()> {
        let Some(rank) = access.target.rank else { return Ok(()) };
        let entry = self.entry(rank)?;
        self.epochs.admit(rank as u32)?;
        check_present(&self.channel, rank as u32)?;
        if access.length == 0 {
            return Ok(());
        }
        let place = match self.flavor {
            Flavor::Dynamic => self.check_attached(rank as u32, &access)?,
            _ => Place { start: locate(rank, entry, access.target)?, key: None },
        };
        let (Some(base), Some(member)) = (self.base_of(rank, entry), entry.member()) else {
            self.send(rank as u32, place, access, request);
            return Ok(());
        };
        let Access { target: Target { datatype, count, .. }, effect, operand, result, .. } =
            &access;
        let base = base.wrapping_offset(place.start as isize);
        // SAFETY: the bytes have been found to lie in the target's part of the window.
        let target = unsafe { datatype.region(base, *count) }?;
        self.member.apply(member, effect, &target, [operand, result]);
        Ok(())
    }

    #[inline(never)]
    fn send(&self, rank: u32, place: Place, access: Access, request: Option<Arc<SharedRequest>>) {
        let Access { target, effect, operand, result, length } = access;
        let blocks = Blocks::new(target.datatype, place.start, length, effect.unit(length));
        let entry = &self.member.segment.table()[rank as usize];
        // Cross-memory attach has no key that a dynamic window's target could revoke.
        let run = blocks.as_run().filter(|_| self.flavor != Flavor::Dynamic && !effect.is_atomic());
        let address = run.map(|start| entry.place.wrapping_add(start as u64));
        if let Some((member, address)) = entry.member().zip(address)
            && let Some(local) = local_end(&operand, &result, length)
            && self.copy_within_host((rank, member), address, local)
        {
            return;
        }
        let address = address.filter(|_| entry.member().is_none());
        let remote = place.key.or(address.and_then(|address| decode_key([address, entry.key])));
        let transfer = Transfer { blocks, effect, operand, result, remote };
        if self.links.issue(rank, Work::Transfer(transfer), request) {
            self.links.wait_for_room(rank);
        }
    }

    /// False if the bytes have to go in a batch.
    fn copy_within_host(
        &self,
        (rank, member): (u32, usize),
        address: u64,
        (direction, local): (Direction, Region),
    ) -> bool {
        if local.len() < SINGLY_FROM {
            let copies = self.short_copies.load(Relaxed);
            if copies >= SHORT_COPIES_PER_FLUSH {
                return false;
            }
            self.short_copies.store(copies + 1, Relaxed);
        }
        let Some(guard) = self.member.hold_memory_of(member) else { return false };
        // SAFETY: the bytes lie in the target's part of the window, which the guard makes it keep.
        unsafe { self.channel.copy_within_host(direction, &local, (rank, address), guard) }
    }

    /// Only the target knows what it has attached. It judges each record as that comes, so an
    /// operation of several records asks first, lest it be half done.
    #[inline(never)]
    fn check_attached(&self, rank: u32, access: &Access) -> Result<Place> {
        let (start, length) = (access.target.displacement, access.length);
        let mut blocks = Blocks::new(access.target.datatype, start, length, Basic::Byte);
        if rank == self.channel.rank {
            let mut all = std::iter::from_fn(|| blocks.next(usize::MAX));
            if !self.server.with_exposed(|it| all.all(|block| it.holds(block, &Type::BYTE))) {
                return Err(outside(rank));
            }
        } else if length > DATA_LIMIT || blocks.as_run().is_none() {
            let is_remote = !self.channel.shares_memory_with(rank);
            let wants_key = is_remote && blocks.as_run().is_some() && !access.effect.is_atomic();
            let mut key = encode_key(None);
            let wanted = if wants_key { size_of_val(&key) } else { 0 };
            // SAFETY: the key outlives the request, which is over when this returns.
            let region = unsafe { Region::contiguous(key.as_mut_ptr().cast(), wanted) };
            self.run(|request| {
                self.links.issue(rank, Work::Check(blocks, region), Some(request));
                Ok(())
            })?;
            return Ok(Place { start, key: decode_key(key) });
        }
        Ok(Place { start, key: None })
    }
}

/// The target buffer's offset in bytes, if all of it lies in the rank's part of the window.
#[inline(always)]
fn locate(rank: usize, entry: &Entry, target: Target) -> Result<i64> {
    #[cold]
    fn refusal(rank: usize, entry: &Entry, displacement: i64, span: Range<isize>) -> Error {
        if displacement < 0 {
            let cause = format!("the displacement is {displacement}, and must not be negative");
            return Error::new(ErrorClass::Displacement, cause);
        }
        let (start, size) = (i128::from(displacement) * i128::from(entry.unit), entry.size);
        let [first, end] = [span.start, span.end].map(|it| start + it as i128);
        let cause = format!("bytes {first} to {end} are not all among the {size} of rank {rank}");
        Error::new(ErrorClass::WindowRange, cause)
    }
    let (span, displacement) = (target.datatype.span(target.count)?, target.displacement);
    entry.locate(displacement, span.clone()).ok_or_else(|| refusal(rank, entry, displacement, span))
}
