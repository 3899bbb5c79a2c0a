//! Collectives. Each algorithm is written once, as steps named to a [`plan::Plan`].

mod algorithms;
mod buffer;
mod call;
mod health;
#[cfg(test)]
mod model;
mod plan;
mod schedule;
mod scratch;

pub use buffer::{Blocks, Buffer, Operands};
pub use call::Collective;
