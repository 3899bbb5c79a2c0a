//! What the C interface and the `swath` command build on. Nothing here is stable.

pub use swath_datatype::{
    Basic, Bound, DistributedAxis, Distribution, Error as TypeError, Operation, Order, Predefined,
    Reducer, SubarrayAxis, Type, TypeClass,
};
pub use swath_progress::{
    ANY, Channel, Engine, Handle, Kind, PROC_NULL, Phase, Region, Unsent, Words,
};
pub use swath_transport::memory;

pub use crate::added_errors::AddedErrors;
pub use crate::completion::external::{Callbacks, Completer};
pub use crate::fatal::{abort, say};
pub use crate::handler::Reporter;
pub use crate::info::{CommunicatorHints, Info};
pub use crate::instance::Cluster;
pub use crate::instance::runtime::Runtime;
pub use crate::p2p::{buffered, exchange, message, partitioned};
pub use crate::session::{Session, split_by_process_set};
pub use crate::start::{Started, Usage, User, start, stop, take_parent};

/// Attributes and their keys.
pub mod attribute {
    pub use crate::attribute::{Attributes, Callbacks, Key, Keys};
}

/// What `#[derive(Element)]` expands to.
pub mod element {
    pub use crate::buffer::{Sealed, SealedMut};
    pub use crate::element::cached;
}

/// Running out of memory without a crash.
pub mod reserve {
    pub use crate::reserve::{ReserveAllocator, check, collect, exhausted};
}

/// The `SWATH_*` variables, and how their sizes and times are written.
pub mod settings {
    pub use crate::instance::settings::{Settings, bytes, seconds};
}

/// Spawning, ports and names.
pub mod dynamic {
    pub use crate::dynamic::{
        Program, Spawned, accept, close_port, connect, disconnect, join, look_up_name, open_port,
        publish_name, spawn, unpublish_name,
    };
}

/// Files.
pub mod io {
    pub use crate::io::access::Access;
    pub use crate::io::conversion::{Conversion, Converter, Data, Representation};
    pub use crate::io::mode::{AccessMode, Direction};
    pub use crate::io::open_file::OpenFile;
    pub use crate::io::pointers::{Position, Whence};
    pub use crate::io::storage::delete;
    pub use crate::io::view::ViewTypes;
}

/// Settings and counters, for tools.
pub mod tool {
    pub use crate::tool::Category;
    pub use crate::tool::control::{CONTROLS, Control, Scope};
    pub use crate::tool::performance::{Class, Meter, Variable};
}

/// Windows.
pub mod window {
    pub use crate::window::Stage;
    pub use crate::window::access::{Access, Target};
    pub use crate::window::creation::Arguments;
    pub use crate::window::lock::LockKind;
    pub use crate::window::raw_window::{Flavor, Part, RawWindow};
}

/// Making communicators.
pub mod create {
    pub use crate::communicator::creation::{
        among, cartesian, cartesian_rank, duplicate, from_group, split, split_by_host,
        start_duplicate, subgrid, without_parent,
    };
    pub use crate::communicator::graph::{
        Adjacent, Edges, adjacent_graph, distributed_graph, graph, graph_rank,
    };
    pub use crate::communicator::inter::{between_groups, connect, intercommunicator, merge};
}

/// The completion routines, on the caller's own arrays.
pub mod completion {
    pub use crate::completion::{
        Any, Completion, ErrorSummary, Listed, Mode, Requests, SharedQueue, all, any, cancel,
        free_and_poll, one, some, start_all, wait_for,
    };
}

pub use crate::collective::{
    Blocks, Buffer, Collective, CollectiveContext, HostMap, LOCAL_ROOT, Operands, Sides, THIS_ROOT,
    TracedStep,
};
pub use crate::communicator::topology::{Graph, Shape, Topology};
pub use crate::element::Field;
