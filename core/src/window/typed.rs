//! Windows for Rust. No reference into a window's memory is ever given out, and a call is done with
//! the caller's buffer when it returns, so no rank can spoil what this one has borrowed.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{fmt, slice};

use swath_datatype::{Predefined, Region};
use swath_progress::Phase;

use super::access::{Access, Target};
use super::creation::Arguments;
use super::link::Stage;
use super::lock::LockKind;
use super::raw_window::{EVERY_RANK, Flavor, RawWindow};
use crate::buffer::{readable, writable};
use crate::error::{Error, ErrorClass, Result};
use crate::instance::runtime::check_running;
use crate::{Communicator, Element, Integer, Number, Reduction, Rejected, Request};

/// An array on each rank of a communicator, which the others read and write without its help.
///
/// Operations are made in an [`Epoch`], and that is also how a rank reaches its own array.
///
/// ```
/// # fn main() -> swath::Result<()> {
/// use swath::{Reduction, Window};
///
/// let universe = swath::init()?;
/// let world = universe.world();
/// let counter = Window::<u64>::allocate(world, usize::from(world.rank() == 0))?;
/// let ticket = counter.lock_shared(0, |epoch| epoch.fetch_and(1, &Reduction::sum(), 0, 0))?;
/// assert!(ticket < world.size() as u64);
/// counter.free()
/// # }
/// ```
///
/// Dropping it starts [`Window::free`] without waiting. The rank then goes on serving the others
/// until they have all done the same, or until it finalizes.
pub struct Window<T: Element> {
    /// Absent once it has been freed.
    raw: Option<RawWindow>,
    element: PhantomData<fn(T) -> T>,
}

/// The right to operate on some ranks of a [`Window`].
///
/// Each operation names a `rank`, and an `index` into that rank's array. What it changes can be seen
/// by others after [`Epoch::flush`], or when the epoch has ended. A put or get that overlaps another
/// rank's write gives unspecified values. The other operations are atomic for each number, and
/// those of one rank take effect in order.
///
/// ```no_run
/// fn read_row(epoch: &swath::Epoch<f64>, owner: usize, row: usize) -> swath::Result<[f64; 8]> {
///     let mut values = [0.0; 8];
///     epoch.get(&mut values, owner, 8 * row).map(|()| values)
/// }
/// ```
#[derive(Debug)]
pub struct Epoch<'window, T: Element>(&'window Window<T>);

impl<T: Element> Window<T> {
    /// Collective. Gives this rank `length` elements whose bytes are all zero. The window starts
    /// with the communicator's error handler.
    pub fn allocate(communicator: &Communicator, length: usize) -> Result<Self> {
        const { assert!(size_of::<T>() > 0, "a window's element has no bytes") };
        let (base, unit) = (std::ptr::null_mut(), size_of::<T>());
        let arguments = Ok(Arguments { base, size: length.saturating_mul(unit), unit });
        // SAFETY: the window is not created on any memory of the program's.
        let allocate =
            || unsafe { RawWindow::new(communicator, Flavor::Allocated, arguments, None) };
        let raw = communicator.call("Window::allocate", allocate)?;
        raw.reporter().set_handler(communicator.error_handler());
        Ok(Self { raw: Some(raw), element: PhantomData })
    }

    /// How many elements `rank` has.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        self.call("len_of", |raw| Ok(raw.part(rank)?.size / size_of::<T>()))
    }

    /// Collective. Runs `body` in an epoch that reaches every rank. When this returns, all ranks'
    /// operations are complete.
    pub fn fence<R>(&self, body: impl FnOnce(&Epoch<T>) -> Result<R>) -> Result<R> {
        self.epoch("fence", |raw| raw.fence(false), body, |raw| raw.fence(true))
    }

    /// Runs `body` while no other rank has a lock on `rank`.
    pub fn lock<R>(&self, rank: usize, body: impl FnOnce(&Epoch<T>) -> Result<R>) -> Result<R> {
        let open = |raw: &RawWindow| raw.lock(Some(rank), LockKind::Exclusive, false);
        self.epoch("lock", open, body, |raw| raw.unlock(Some(rank)))
    }

    /// Runs `body` while no other rank is in [`Window::lock`] on `rank`.
    pub fn lock_shared<R>(
        &self,
        rank: usize,
        body: impl FnOnce(&Epoch<T>) -> Result<R>,
    ) -> Result<R> {
        let open = |raw: &RawWindow| raw.lock(Some(rank), LockKind::Shared, false);
        self.epoch("lock_shared", open, body, |raw| raw.unlock(Some(rank)))
    }

    /// [`Window::lock_shared`] on every rank.
    pub fn lock_all<R>(&self, body: impl FnOnce(&Epoch<T>) -> Result<R>) -> Result<R> {
        self.epoch("lock_all", |raw| raw.lock_all(false), body, RawWindow::unlock_all)
    }

    /// Collective. Returns once no rank uses the window any more.
    pub fn free(mut self) -> Result<()> {
        let result = self.call("free", RawWindow::free);
        self.raw = None;
        result
    }

    fn call<R>(&self, routine: &str, body: impl FnOnce(&RawWindow) -> Result<R>) -> Result<R> {
        let raw = self.raw.as_ref().expect("it has not been freed");
        check_running().and_then(|()| body(raw)).map_err(|it| raw.reporter().report(routine, it))
    }

    /// The epoch is closed however `body` ends, so that no other rank is left waiting.
    fn epoch<R>(
        &self,
        routine: &str,
        open: impl FnOnce(&RawWindow) -> Result<()>,
        body: impl FnOnce(&Epoch<T>) -> Result<R>,
        close: impl FnOnce(&RawWindow) -> Result<()>,
    ) -> Result<R> {
        self.call(routine, open)?;
        let result = catch_unwind(AssertUnwindSafe(|| body(&Epoch(self))));
        let closed = self.call(routine, close);
        result.unwrap_or_else(|panic| resume_unwind(panic)).and_then(|value| closed.map(|()| value))
    }
}

impl<T: Element> Drop for Window<T> {
    fn drop(&mut self) {
        let Some(raw) = self.raw.take().filter(|_| check_running().is_ok()) else { return };
        let Ok(barrier) = raw.start_free() else { return };
        let engine = raw.channel.engine;
        let end = move |barrier| raw.end(engine.table().phase(barrier) == Phase::Done);
        // SAFETY: the request is new.
        unsafe { engine.detach(barrier, end) };
    }
}

impl<T: Element> fmt::Debug for Window<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Window").finish_non_exhaustive()
    }
}

fn target<T: Element>(rank: usize, index: usize, count: usize) -> Target<'static> {
    let displacement = index.try_into().unwrap_or(i64::MAX);
    Target { rank: Some(rank), displacement, count, datatype: T::raw_type() }
}

fn predefined<T: Element>(reduction: &Reduction<T>) -> Result<Predefined> {
    let cause = "a window takes only the reductions of numbers, and no closure";
    reduction.raw().as_predefined().ok_or_else(|| Error::new(ErrorClass::Operation, cause))
}

impl<T: Element> Epoch<'_, T> {
    /// Writes `data`.
    pub fn put(&self, data: &[T], rank: usize, index: usize) -> Result<()> {
        let target = target::<T>(rank, index, data.len());
        // SAFETY: `run` is done with the region when it returns.
        self.run("put", || Access::put(unsafe { readable(data) }?, target))
    }

    /// Fills `into`.
    pub fn get(&self, into: &mut [T], rank: usize, index: usize) -> Result<()> {
        let target = target::<T>(rank, index, into.len());
        // SAFETY: `run` is done with the region when it returns.
        self.run("get", || Access::get(unsafe { writable(into) }?, target))
    }

    /// Starts filling `into`. The request has completed by the end of the epoch.
    pub fn start_get(
        &self,
        into: Vec<T>,
        rank: usize,
        index: usize,
    ) -> Result<Request<Vec<T>>, Rejected<Vec<T>>> {
        let target = target::<T>(rank, index, into.len());
        // SAFETY: the request keeps the elements in place, and lends them out only once it is over.
        unsafe {
            Request::adopt(into, |into| {
                self.0.call("start_get", |raw| raw.start(Access::get(writable(into)?, target)?))
            })
        }
    }

    /// Merges `data` into the elements there. The reduction is one of those for numbers.
    pub fn accumulate(
        &self,
        data: &[T],
        reduction: &Reduction<T>,
        rank: usize,
        index: usize,
    ) -> Result<()> {
        self.run("accumulate", || {
            // SAFETY: `run` is done with the region when it returns.
            let operand = Some((unsafe { readable(data) }?, T::raw_type()));
            Access::accumulate(
                operand,
                predefined(reduction)?,
                None,
                target::<T>(rank, index, data.len()),
            )
        })
    }

    /// Merges `value` into one element, and returns what that was.
    pub fn fetch_and(
        &self,
        value: T,
        reduction: &Reduction<T>,
        rank: usize,
        index: usize,
    ) -> Result<T> {
        self.fetch("fetch_and", value, |operand, old| {
            let (operand, target) = (Some((operand, T::raw_type())), target::<T>(rank, index, 1));
            Access::accumulate(operand, predefined(reduction)?, Some(old), target)
        })
    }

    /// Replaces one element, and returns what it was.
    pub fn swap(&self, value: T, rank: usize, index: usize) -> Result<T>
    where
        T: Number,
    {
        self.fetch("swap", value, |operand, old| {
            let (operand, target) = (Some((operand, T::raw_type())), target::<T>(rank, index, 1));
            Access::accumulate(operand, Predefined::Replace, Some(old), target)
        })
    }

    /// Reads one element atomically.
    pub fn load(&self, rank: usize, index: usize) -> Result<T>
    where
        T: Number,
    {
        // SAFETY: any bits make an element.
        self.fetch("load", unsafe { std::mem::zeroed() }, |_, old| {
            Access::accumulate(None, Predefined::NoOp, Some(old), target::<T>(rank, index, 1))
        })
    }

    /// Replaces one integer by `new` if it equals `current`, and returns what it was.
    pub fn compare_and_swap(&self, current: T, new: T, rank: usize, index: usize) -> Result<T>
    where
        T: Integer,
    {
        self.fetch("compare_and_swap", new, |operand, old| {
            // SAFETY: the region is read at once, and not kept.
            let current = unsafe { readable(slice::from_ref(&current)) }?;
            Access::compare_and_swap(operand, &current, old, target::<T>(rank, index, 1))
        })
    }

    /// Returns once this rank's operations so far have taken effect at their targets.
    pub fn flush(&self) -> Result<()> {
        self.0.call("flush", |raw| raw.finish(EVERY_RANK, Stage::Remote))
    }

    /// `describe` gets the regions of `value` and of the result.
    fn fetch(
        &self,
        routine: &str,
        value: T,
        describe: impl FnOnce(Region, Region) -> Result<Access<'static>>,
    ) -> Result<T> {
        let (operand, mut old) = ([value], [value]);
        // SAFETY: `run` is done with the regions when it returns.
        self.run(routine, || unsafe { describe(readable(&operand)?, writable(&mut old)?) })?;
        Ok(old[0])
    }

    /// Issues an operation, and waits until it is locally complete.
    fn run(&self, routine: &str, describe: impl FnOnce() -> Result<Access<'static>>) -> Result<()> {
        self.0.call(routine, |raw| raw.issue_and_finish(describe()?))
    }
}
