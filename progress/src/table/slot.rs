//! The part of a request that one thread uses at a time: the lane's owner while the request is
//! active, and otherwise its holder.

use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::Waker;

use crate::matching::Links;
use crate::{Ending, Kind, Operation, Outcome};

/// One cache line, valid as zeros.
#[repr(C, align(64))]
pub(crate) struct Slot {
    /// Set from allocation until release, and constant while the request is active.
    pub(super) operation: UnsafeCell<MaybeUninit<Operation>>,
    /// While posted, the receive's place in line; while offered or claimed, the number of its
    /// transfer or message; once finished, the length.
    pub(crate) number: Cell<u64>,
    /// The matcher's while posted; once finished, the source, the tag and the ending.
    pub(crate) links: Links,
    pub(crate) kind: Cell<Kind>,
    pub(super) upkeep: Cell<Upkeep>,
    /// Where an active request is to be found in its lane.
    pub(crate) stage: Cell<Stage>,
    /// The request's lane, whose free list the slot returns to.
    pub(super) pool: Cell<u8>,
}

const _: () = assert!(size_of::<Slot>() == 64);

/// What the end of a request takes, beside giving its slot back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Upkeep {
    None,
    /// It may have a layout or an attachment.
    Drops,
    Persistent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Stage {
    /// Past the point where it could be cancelled.
    Committed,
    Posted,
    Backlogged,
    Offered,
}

impl Slot {
    #[inline(always)]
    pub(crate) fn set_outcome(&self, outcome: Outcome) {
        self.number.set(outcome.length);
        self.links.older.set(outcome.source as u32);
        self.links.newer.set(outcome.tag as u32);
        self.links.chain.set(outcome.ending.to_bits());
    }

    #[inline(always)]
    pub(super) fn outcome(&self) -> Outcome {
        Outcome {
            source: self.links.older.get() as i32,
            tag: self.links.newer.get() as i32,
            length: self.number.get(),
            ending: Ending::from_bits(self.links.chain.get()),
        }
    }
}

/// What an external request carries for the layer above.
pub type Attachment = Arc<dyn Any + Send + Sync>;

/// What few requests need, kept apart so that the others never touch its memory. Valid as zeros.
pub(super) struct Annex {
    /// Full while the entry says so.
    pub(super) waker: UnsafeCell<MaybeUninit<Waker>>,
    /// Full while the slot holds an external request.
    pub(super) attachment: UnsafeCell<MaybeUninit<Attachment>>,
    /// A persistent request's number, which is never reused.
    pub(super) serial: Cell<Option<std::num::NonZeroU64>>,
}
