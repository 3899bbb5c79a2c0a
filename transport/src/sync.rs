//! The atomics of the lock-free code, which a model checker can replace.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};
