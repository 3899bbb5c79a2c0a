//! One buffer of a collective, with the copy that stands in for it if it is a view.
//!
//! Blocks and reductions are counted in elements, and a view's datatype need not divide at them.
//! Ranks must also divide a reduction alike, whatever their layouts. So there, a view is copied.

use swath_datatype::Region;

use crate::buffer::{Selection, zeroed};
use crate::collective::Buffer;
use crate::element::Element;
use crate::error::Result;

pub(super) struct Operand<T> {
    selection: Selection<T>,
    pub(super) length: usize,
    pub(super) staged: Option<Staged<T>>,
}

/// A view's elements side by side.
pub(super) struct Staged<T> {
    view: Region,
    copy: Region,
    _elements: Vec<T>,
}

impl<T> Staged<T> {
    /// The view and the copy.
    pub(super) fn regions(&self) -> [Region; 2] {
        [self.view.clone(), self.copy.clone()]
    }

    /// The view must be an output.
    pub(super) fn copy_back(&self) {
        self.copy.copy_to(&self.view);
    }
}

impl<T: Element> Operand<T> {
    pub(super) const EMPTY: Self = Self { selection: Selection::EMPTY, length: 0, staged: None };

    #[inline]
    pub(super) fn new(mut selection: Selection<T>) -> Result<Self> {
        let length = selection.length()?;
        if selection.datatype.take_if(|it| it.raw().is_dense()).is_some() {
            selection.count = length;
        }
        Ok(Self { selection, length, staged: None })
    }

    #[inline]
    pub(super) fn is_view(&self) -> bool {
        self.selection.datatype.is_some()
    }

    /// Makes [`Operand::buffer`] count elements.
    ///
    /// # Safety
    /// The selected elements stay borrowed for as long as this or its copy lives.
    #[inline]
    pub(super) unsafe fn stage(&mut self) -> Result<()> {
        if !self.is_view() {
            return Ok(());
        }
        let mut elements = zeroed::<T>(self.length)?;
        let adjacent =
            Selection { base: elements.as_mut_ptr(), count: self.length, datatype: None };
        // SAFETY: the caller's promise, and the vector is kept beside its region.
        let (view, copy) = unsafe { (self.selection.region()?, adjacent.region()?) };
        // An output is copied too, since the call may leave some of it as it was.
        view.copy_to(&copy);
        self.selection = adjacent;
        self.staged = Some(Staged { view, copy, _elements: elements });
        Ok(())
    }

    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    pub(super) unsafe fn buffer(&self) -> Buffer<'_> {
        let Selection { base, count, .. } = self.selection;
        // SAFETY: the caller's promise.
        unsafe { Buffer::new(base.cast(), count, self.selection.raw_type()) }
            .expect("a selection lies within its buffer")
    }
}
