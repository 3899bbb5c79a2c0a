//! What the C interface and the `swath` command build on. Nothing here is stable.

mod buffered;
pub(crate) mod external;
mod file;
pub mod message;

pub use swath_progress::{
    ANY, Channel, Engine, Handle, Kind, NOBODY, Phase, Region, Unsent, Words,
};
pub use swath_transport::memory;

pub use self::buffered::SendBuffer;
pub use self::external::{Callbacks, Completer};
pub use self::file::{Access, OpenFile};
pub use crate::handler::Reporter;
pub use crate::runtime::{Runtime, abort};
pub use crate::start::{Cluster, Usage, start};

/// Making communicators.
pub mod create {
    pub use crate::creation::{
        among, cartesian, duplicate, from_group, split, split_by_host, start_duplicate, subgrid,
    };
}

/// The completion routines, on the caller's own arrays.
pub mod completion {
    pub use crate::completion::{
        Any, Completion, Listed, Mode, Queue, Requests, Verdict, all, any, cancel, free, one, some,
        start_all, wait_for,
    };
}

pub use crate::collective::{Blocks, Buffer, Collective, Line, Operands};
pub use crate::datatype::{
    Basic, DistributedAxis, Distribution, Order, SubarrayAxis, Type, TypeClass,
};
pub use crate::element::Field;
pub use crate::reduction::{Operation, Predefined, Reducer};
