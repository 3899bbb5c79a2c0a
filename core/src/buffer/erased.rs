//! A buffer whose type is forgotten, so that requests of several element types can stand together.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};

use super::InFlight;

/// Room for a `Vec`, so that erasing one allocates nothing.
type Room = MaybeUninit<[usize; 3]>;

struct Kind {
    id: TypeId,
    drop: unsafe fn(&mut Room),
}

/// Any request's buffer, from [`Request::erase`](crate::Request::erase).
///
/// ```no_run
/// fn finish(mut request: swath::Request) -> swath::Result<Option<Vec<f64>>> {
///     request.wait()?;
///     let buffer: swath::AnyBuffer = request.into_buffer();
///     Ok(buffer.downcast().ok())
/// }
/// ```
pub struct AnyBuffer {
    /// A value of the erased type if that fits, and otherwise a box of one.
    room: Room,
    kind: &'static Kind,
    is_only_send: PhantomData<Box<dyn Send>>,
}

// SAFETY: a shared reference tells the buffer's type, and gives no access to the buffer.
unsafe impl Sync for AnyBuffer {}

const fn fits<B>() -> bool {
    size_of::<B>() <= size_of::<Room>() && align_of::<B>() <= align_of::<Room>()
}

/// # Safety
/// `room` was filled for a `B`, and is not used again.
unsafe fn take<B>(room: &mut Room) -> InFlight<B> {
    // SAFETY: the caller's promise; `AnyBuffer::new` chose between the two in the same way.
    unsafe {
        if fits::<B>() {
            room.as_ptr().cast::<InFlight<B>>().read()
        } else {
            *room.as_ptr().cast::<Box<InFlight<B>>>().read()
        }
    }
}

impl AnyBuffer {
    pub(crate) fn new<B: Send + 'static>(buffer: InFlight<B>) -> Self {
        let mut room = Room::uninit();
        // SAFETY: what is written fits the room.
        unsafe {
            match fits::<B>() {
                true => room.as_mut_ptr().cast::<InFlight<B>>().write(buffer),
                false => room.as_mut_ptr().cast::<Box<InFlight<B>>>().write(Box::new(buffer)),
            }
        }
        let kind = const {
            // SAFETY: only `Drop` calls it, on the room that is filled above.
            &Kind { id: TypeId::of::<B>(), drop: |room| drop(unsafe { take::<B>(room) }) }
        };
        Self { room, kind, is_only_send: PhantomData }
    }

    /// Whether it is a `B`, such as a `Vec<f64>`.
    pub fn is<B: 'static>(&self) -> bool {
        self.kind.id == TypeId::of::<B>()
    }

    /// The buffer with its type back, or `self` if it is not a `B`.
    pub fn downcast<B: 'static>(self) -> Result<B, Self> {
        self.downcast_in_flight().map(InFlight::into_inner)
    }

    pub(crate) fn downcast_in_flight<B: 'static>(self) -> Result<InFlight<B>, Self> {
        if !self.is::<B>() {
            return Err(self);
        }
        // SAFETY: it is a `B`, and will not be dropped.
        Ok(unsafe { take(&mut ManuallyDrop::new(self).room) })
    }
}

impl Drop for AnyBuffer {
    fn drop(&mut self) {
        // SAFETY: the kind was made for this room.
        unsafe { (self.kind.drop)(&mut self.room) }
    }
}

impl fmt::Debug for AnyBuffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("AnyBuffer")
    }
}
