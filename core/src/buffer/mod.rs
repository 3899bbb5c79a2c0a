//! The memory that messages are sent from and received into.

mod allocation;
mod erased;
mod in_flight;
mod kinds;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod packing;
mod selection;
mod view;

use swath_datatype::Region;

pub use self::allocation::Allocation;
pub(crate) use self::allocation::zeroed;
pub use self::erased::AnyBuffer;
pub(crate) use self::in_flight::InFlight;
pub use self::packing::{pack, unpack};
pub(crate) use self::selection::Selection;
pub use self::view::View;
use crate::element::Element;
use crate::error::Result;

/// Keeps other crates from implementing [`Buffer`], except through the derive macro.
///
/// # Safety
/// The buffer's selection can be read while the buffer is borrowed, and changes only with the buffer.
pub unsafe trait Sealed {}

/// The same for [`BufferMut`].
///
/// # Safety
/// The buffer's mutable selection is its alone, and can be written while it is borrowed mutably.
pub unsafe trait SealedMut {}

/// Elements that can be sent: a number, a `bool`, a struct that derives [`Element`], a slice, an
/// array, a `Vec`, a `Box<[T]>`, an `Arc<[T]>`, an [`Allocation`], a [`View`], or a reference to one
/// of those. With the feature `ndarray`, also its arrays and views, in logical order.
///
/// ```no_run
/// fn send_to_all(world: &swath::Communicator, data: &impl swath::Buffer) -> swath::Result<()> {
///     (1..world.size()).try_for_each(|rank| world.send(data, rank, 0))
/// }
/// ```
pub trait Buffer: Sealed {
    /// What it holds.
    type Element: Element;

    /// All of its elements in memory order, also those that a [`View`] does not select.
    ///
    /// # Panics
    /// For an `ndarray` array with gaps, since what lies in them is not its own.
    fn elements(&self) -> &[Self::Element];

    /// What a message takes of it.
    #[doc(hidden)]
    #[inline(always)]
    fn selection(&self) -> Result<Selection<Self::Element>> {
        Ok(Selection::adjacent(std::ptr::from_ref(self.elements()).cast_mut()))
    }
}

/// Elements that can also be received into.
///
/// ```no_run
/// fn fetch(world: &swath::Communicator, into: &mut impl swath::BufferMut) -> swath::Result<()> {
///     world.receive(into, 0, 0).map(drop)
/// }
/// ```
pub trait BufferMut: Buffer + SealedMut {
    /// [`Buffer::elements`], for writing.
    fn elements_mut(&mut self) -> &mut [Self::Element];

    #[doc(hidden)]
    #[inline(always)]
    fn selection_mut(&mut self) -> Result<Selection<Self::Element>> {
        Ok(Selection::adjacent(self.elements_mut()))
    }
}

/// What a [`Request`](crate::Request) can own: a `Vec`, a `Box<[T]>`, an `Arc<[T]>`, an
/// [`Allocation`], an `ndarray::Array`, a [`View`] of one of those, or a pair of them.
///
/// ```no_run
/// use swath::{Buffers, Collective, Communicator, Owned, Request, Result};
///
/// fn start_sharing<B: Buffers + Owned>(world: &Communicator, buffers: B) -> Result<Request<B>> {
///     Ok(world.start(Collective::all_gather(buffers))?)
/// }
/// ```
///
/// # Safety
/// Its elements stay where they are when it moves, and stay valid if it is forgotten.
pub unsafe trait Owned: Send + 'static {}

/// What a [`Scope`](crate::Scope) can hold: a reference, an `ndarray` view, a [`View`] of one of
/// those, or a pair of them.
///
/// ```no_run
/// use swath::{Borrowed, Buffer, Communicator, Result};
///
/// fn send_both<B: Buffer + Borrowed>(world: &Communicator, [first, second]: [B; 2]) -> Result<()> {
///     swath::scope(|scope| {
///         scope.start_send_from(world, first, 1, 0)?;
///         scope.start_send_from(world, second, 2, 0).map(drop)
///     })
/// }
/// ```
///
/// # Safety
/// Its elements stay borrowed for as long as its type lives, even once it has been dropped.
pub unsafe trait Borrowed {}

/// A [`Buffer`] that is [`Owned`].
///
/// ```no_run
/// fn post(world: &swath::Communicator, data: impl swath::OwnedBuffer) -> swath::Result<()> {
///     world.start_send(data, 0, 0)?.detach();
///     Ok(())
/// }
/// ```
pub trait OwnedBuffer: Buffer + Owned {}

impl<B: Buffer + Owned> OwnedBuffer for B {}

/// # Safety
/// The region is only read, and only while the elements stay where they are, unchanged.
#[inline(always)]
pub(crate) unsafe fn readable<B: Buffer + ?Sized>(buffer: &B) -> Result<Region> {
    // SAFETY: the caller's promise.
    unsafe { buffer.selection()?.region() }
}

/// # Safety
/// The region is used only while the elements stay where they are, and nothing else uses them.
#[inline(always)]
pub(crate) unsafe fn writable<B: BufferMut + ?Sized>(buffer: &mut B) -> Result<Region> {
    // SAFETY: the caller's promise, and whatever the region stores makes valid elements.
    unsafe { buffer.selection_mut()?.region() }
}
