//! What the C interface and the `swath` command build on. Nothing here is stable.

pub use crate::collective::{Blocks, Buffer, Collective, Operands};
pub use crate::datatype::{
    Basic, DistributedAxis, Distribution, Order, SubarrayAxis, Type, TypeClass,
};
pub use crate::element::Field;
pub use crate::reduction::{Operation, Predefined, Reducer};
