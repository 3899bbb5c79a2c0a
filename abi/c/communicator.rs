//! Communicators.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::{Arc, LazyLock, Mutex};

use swath::raw::{CommunicatorHints, Reporter, Runtime, Started, create};
use swath::{Communicator, ErrorClass, ErrorHandler, Result};

use crate::attributes::{self, Attributes, Carrier};
use crate::boundary::{
    Address, Bits, Handle, Name, Object, Out, Shared, TextOut, fail, lock, natural, object,
};
use crate::constants::*;
use crate::error_codes::LAST_USED;
use crate::handlers::{self, Handled, HandlerSlot, adopt};
use crate::{Errhandler, Group, Info, Request, buffers, group};

pub(crate) struct Comm {
    pub(crate) core: Communicator,
    handler: HandlerSlot,
    name: Name,
    attributes: Attributes,
    hints: CommunicatorHints,
    group: Shared<Group>,
    pub(crate) remote_group: Shared<Group>,
}

object!(Comm as Bits, 0x75, "a communicator", MPI_ERR_COMM, MPI_COMM_NULL);

type New = Out<Handle<Comm>>;

/// Few programs ask, and the answer takes the launcher or a look at the CPUs.
static UNIVERSE_SIZE: LazyLock<AtomicI32> = LazyLock::new(|| {
    AtomicI32::new(Runtime::get().cluster.universe_size().try_into().unwrap_or(c_int::MAX))
});
static APPNUM: LazyLock<AtomicI32> =
    LazyLock::new(|| AtomicI32::new(Runtime::get().cluster.appnum() as c_int));
/// What `MPI_Comm_get_parent` has given, until the program frees it.
static PARENT: Mutex<Option<Handle<Comm>>> = Mutex::new(None);

pub(crate) fn define(started: &Started) -> Result<()> {
    for (handle, core, name) in [
        (MPI_COMM_WORLD, &started.world, "MPI_COMM_WORLD"),
        (MPI_COMM_SELF, &started.alone, "MPI_COMM_SELF"),
    ] {
        Comm::table().define(handle, Comm::of_start_up(core.clone(), name)?);
    }
    Ok(())
}

impl Comm {
    pub(crate) fn new(core: Communicator) -> Self {
        let (handler, name, attributes, hints, group, remote_group) = Default::default();
        Self { core, handler, name, attributes, hints, group, remote_group }
    }

    fn of_start_up(core: Communicator, name: &str) -> Result<Self> {
        let comm = Self::new(core);
        *lock(&comm.handler) = Some(MPI_ERRORS_ARE_FATAL.hold("errhandler")?);
        comm_set_name(&comm, name.as_bytes()).map(|()| comm)
    }

    /// The handle of a communicator that was made from this one, if this process is in it.
    pub(crate) fn child(&self, core: impl Into<Option<Communicator>>) -> Result<Handle<Self>> {
        core.into().map_or(Ok(MPI_COMM_NULL), |core| adopt(Self::new(core), &self.handler))
    }

    /// The handle of a communicator that has no parent. `make` gets the handler to make it with.
    pub(crate) fn parentless(
        tag: &[u8],
        hints: Option<&Info>,
        handler: Handle<Errhandler>,
        make: impl FnOnce(ErrorHandler) -> Result<Option<Communicator>>,
    ) -> Result<Handle<Self>> {
        let handler = handlers::given::<Self>(handler)?;
        if tag.len() > MPI_MAX_STRINGTAG_LEN as usize {
            let cause = format!("stringtag is longer than {MPI_MAX_STRINGTAG_LEN} characters");
            return fail(ErrorClass::Argument, cause);
        }
        let Some(comm) = make(ErrorHandler::Return)?.map(Self::new) else {
            return Ok(MPI_COMM_NULL);
        };
        comm.hints.update(hints.map(|it| &it.0));
        adopt(comm, &handler)
    }
}

impl Handled for Comm {
    fn reporter(&self) -> Arc<Reporter> {
        self.core.reporter().clone()
    }

    fn slot(&self) -> &HandlerSlot {
        &self.handler
    }
}

impl Carrier for Comm {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn predefined(&self, key: c_int) -> Option<Address> {
        static TAG_LIMIT: AtomicI32 = AtomicI32::new(i32::MAX);
        static EVERY_RANK: AtomicI32 = AtomicI32::new(MPI_ANY_SOURCE);
        static NO_RANK: AtomicI32 = AtomicI32::new(MPI_PROC_NULL);
        static ZERO: AtomicI32 = AtomicI32::new(0);
        let cell = match key {
            MPI_TAG_UB => Some(&TAG_LIMIT),
            MPI_IO => Some(&EVERY_RANK),
            MPI_HOST => Some(&NO_RANK),
            MPI_WTIME_IS_GLOBAL => Some(&ZERO),
            MPI_APPNUM => Some(&*APPNUM),
            MPI_UNIVERSE_SIZE => Some(&*UNIVERSE_SIZE),
            MPI_LASTUSEDCODE => Some(&LAST_USED),
            _ => None,
        };
        cell.map(Address::of)
    }
}

pub(crate) fn comm_size(comm: &Comm, size: Out<c_int>) -> Result<()> {
    size.give(comm.core.size() as c_int)
}

pub(crate) fn comm_rank(comm: &Comm, rank: Out<c_int>) -> Result<()> {
    rank.give(comm.core.rank() as c_int)
}

pub(crate) fn comm_group(comm: &Comm, group: Out<Handle<Group>>) -> Result<()> {
    group.give(comm.group.handle(|| Group(comm.core.group()))?)
}

pub(crate) fn comm_compare(left: &Comm, right: &Comm, result: Out<c_int>) -> Result<()> {
    result.give(group::similarity(left.core.compare(&right.core)))
}

fn duplicate(of: Handle<Comm>, core: Communicator, hints: Option<&Info>, new: New) -> Result<()> {
    let copy = of.get("comm")?.child(core)?;
    copy.get("newcomm")?.hints.update(hints.map(|it| &it.0));
    new.give(attributes::inherit(of, copy)?)
}

pub(crate) fn comm_dup(comm: Handle<Comm>, new: New) -> Result<()> {
    comm_dup_with_info(comm, None, new)
}

pub(crate) fn comm_dup_with_info(comm: Handle<Comm>, hints: Option<&Info>, new: New) -> Result<()> {
    duplicate(comm, create::duplicate(&comm.get("comm")?.core)?, hints, new)
}

pub(crate) fn comm_idup(comm: Handle<Comm>, new: New, request: Out<Handle<Request>>) -> Result<()> {
    comm_idup_with_info(comm, None, new, request)
}

pub(crate) fn comm_idup_with_info(
    comm: Handle<Comm>,
    hints: Option<&Info>,
    new: New,
    request: Out<Handle<Request>>,
) -> Result<()> {
    let (core, started) = create::start_duplicate(&comm.get("comm")?.core)?;
    request.issue(started)?;
    duplicate(comm, core, hints, new)
}

pub(crate) fn comm_create(comm: &Comm, group: &Group, new: New) -> Result<()> {
    new.give(comm.child(create::from_group(&comm.core, &group.0)?)?)
}

pub(crate) fn comm_create_group(comm: &Comm, group: &Group, tag: c_int, new: New) -> Result<()> {
    let tag = natural(tag, "tag", ErrorClass::Tag)?;
    new.give(comm.child(create::among(&comm.core, &group.0, tag as _)?)?)
}

pub(crate) fn comm_create_from_group(
    group: &Group,
    tag: &[u8],
    hints: Option<&Info>,
    handler: Handle<Errhandler>,
    new: New,
) -> Result<()> {
    let make = |handler| create::without_parent(&group.0, tag, handler);
    new.give(Comm::parentless(tag, hints, handler, make)?)
}

pub(crate) fn comm_split(comm: &Comm, colour: c_int, key: i64, new: New) -> Result<()> {
    let colour = match colour {
        MPI_UNDEFINED => None,
        _ => Some(natural(colour, "color", ErrorClass::Argument)? as i64),
    };
    new.give(comm.child(create::split(&comm.core, colour, key)?)?)
}

pub(crate) fn comm_split_type(
    comm: &Comm,
    kind: c_int,
    key: i64,
    hints: Option<&Info>,
    new: New,
) -> Result<()> {
    if kind == MPI_COMM_TYPE_RESOURCE_GUIDED
        && let Some(set) = hints.and_then(|hints| hints.get(b"mpi_pset_name"))
    {
        return new.give(comm.child(swath::raw::split_by_process_set(&comm.core, &set, key)?)?);
    }
    let resource = hints.and_then(|hints| hints.get(b"mpi_hw_resource_type"));
    let takes_part = match kind {
        MPI_COMM_TYPE_SHARED => true,
        MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
            resource.is_some_and(|resource| resource == b"mpi_shared_memory")
        }
        MPI_COMM_TYPE_HW_UNGUIDED | MPI_UNDEFINED => false,
        _ => return fail(ErrorClass::Argument, format!("{kind} is not a split type")),
    };
    new.give(comm.child(create::split_by_host(&comm.core, takes_part, key)?)?)
}

pub(crate) fn comm_get_parent(out: New) -> Result<()> {
    let mut parent = lock(&PARENT);
    if let Some(core) = swath::raw::take_parent() {
        core.set_error_handler(swath::ErrorHandler::Fatal); // a session may have started the job
        *parent = Some(Comm::table().insert(Comm::of_start_up(core, "MPI_COMM_PARENT")?)?);
    }
    out.give(parent.unwrap_or(MPI_COMM_NULL))
}

pub(crate) fn comm_free(comm: New) -> Result<()> {
    free_after(comm, |_| Ok(()))
}

/// `last_use` runs once the attributes are gone, which may have held duplicates.
pub(crate) fn free_after(comm: New, last_use: fn(&Communicator) -> Result<()>) -> Result<()> {
    let handle = comm.get();
    let held = handle.freeable("comm").and_then(|_| handle.hold("comm"))?;
    attributes::clear(handle)?;
    last_use(&held.core)?;
    buffers::forget(&held);
    lock(&PARENT).take_if(|parent| *parent == handle);
    comm.give(handle.release())
}

pub(crate) fn comm_set_name(comm: &Comm, name: &[u8]) -> Result<()> {
    comm.name.set(name);
    comm.core.set_name(&String::from_utf8_lossy(name));
    Ok(())
}

pub(crate) fn comm_get_name(comm: Option<&Comm>, name: TextOut, length: Out<c_int>) -> Result<()> {
    Name::give(comm.map(|comm| &comm.name), "MPI_COMM_NULL", name, length)
}

pub(crate) fn comm_set_info(comm: &Comm, hints: Option<&Info>) -> Result<()> {
    comm.hints.update(hints.map(|it| &it.0));
    Ok(())
}

pub(crate) fn comm_get_info(comm: &Comm, info: Out<Handle<Info>>) -> Result<()> {
    Info(comm.hints.in_use()).give(info)
}
