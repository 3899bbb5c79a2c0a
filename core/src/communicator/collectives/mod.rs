//! The collectives of the Rust API.
//!
//! A [`Collective`] describes one call. `arguments` turns it into the untyped call, and `running`
//! runs or starts that, as `persistent` plans it. The other files are short forms.

mod arguments;
mod described;
mod movement;
mod neighbourhood;
mod operand;
mod owned;
mod persistent;
mod reductions;
mod running;
mod unknown_counts;
mod untyped;

use swath_datatype::Reducer;

pub use self::described::{Buffers, Collective};
#[cfg(feature = "serde")]
pub(crate) use self::unknown_counts::or_empty;
use crate::element::Element;
use crate::reduction::Reduction;

#[inline]
fn bind<T: Element>(reduction: &Reduction<T>) -> Reducer {
    reduction.raw().bind(T::raw_type()).expect("a reduction applies to its own element type")
}
