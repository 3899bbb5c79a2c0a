//! Windows: making and freeing them, and what they carry. In a collective call, a bad argument goes
//! to core, so that no other rank is left waiting.

pub(crate) mod access;
pub(crate) mod synchronization;

use std::ffi::c_int;
use std::sync::Arc;

use swath::raw::Reporter;
use swath::raw::window::{Arguments, Flavor, Part, RawWindow};
use swath::{ErrorClass, Result};

use crate::attributes::{self, Attributes, Carrier};
use crate::boundary::{
    Address, Bits, Handle, Name, Out, TextOut, WideOut, coded, from_c, natural, object,
};
use crate::constants::*;
use crate::handlers::{Handled, HandlerSlot, adopt};
use crate::{Comm, Group, Info, group};

pub(crate) struct Win {
    pub(crate) core: RawWindow,
    handler: HandlerSlot,
    name: Name,
    attributes: Attributes,
    /// The values of the predefined attributes. The program gets pointers to all but the first.
    base: Address,
    size: i64,
    unit: c_int,
    flavor: c_int,
}

object!(Win as Bits, 0x79, "a window", MPI_ERR_WIN, MPI_WIN_NULL);

type New = Out<Handle<Win>>;

impl Handled for Win {
    fn reporter(&self) -> Arc<Reporter> {
        self.core.reporter()
    }

    fn slot(&self) -> &HandlerSlot {
        &self.handler
    }
}

impl Carrier for Win {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn predefined(&self, key: c_int) -> Option<Address> {
        static MODEL: c_int = MPI_WIN_UNIFIED;
        match key {
            MPI_WIN_BASE => Some(self.base),
            MPI_WIN_SIZE => Some(Address::of(&self.size)),
            MPI_WIN_DISP_UNIT => Some(Address::of(&self.unit)),
            MPI_WIN_CREATE_FLAVOR => Some(Address::of(&self.flavor)),
            MPI_WIN_MODEL => Some(Address::of(&MODEL)),
            _ => None,
        }
    }
}

/// A rank of a window. `None` is `MPI_PROC_NULL`.
pub(crate) struct Rank(Option<usize>);

from_c!(c_int => Rank, |rank, name| {
    (rank != MPI_PROC_NULL).then(|| natural(rank, name, ErrorClass::Rank)).transpose().map(Self)
});

/// The length of the program's memory at `base`.
fn length_at(base: Option<Address>, size: i64) -> Result<usize> {
    if size > 0 && base.is_some_and(Address::is_special) {
        return Err(coded(MPI_ERR_BASE, "base is a null pointer, but size is not zero"));
    }
    let negative = |_| coded(MPI_ERR_SIZE, format!("size is {size}, and must not be negative"));
    size.try_into().map_err(negative)
}

fn arguments(base: Option<Address>, size: i64, unit: i64) -> Result<Arguments> {
    let size = length_at(base, size)?;
    if unit <= 0 {
        return Err(coded(MPI_ERR_DISP, format!("disp_unit is {unit}, and must be positive")));
    }
    Ok(Arguments { base: base.unwrap_or(Address::NULL).0, size, unit: unit as usize })
}

/// Returns the base of this rank's part.
fn make(
    comm: &Comm,
    flavor: Flavor,
    arguments: Result<Arguments>,
    hints: Option<&Info>,
    new: New,
) -> Result<Address> {
    // SAFETY: the program leaves its memory to the window until it frees that.
    let core = unsafe { RawWindow::new(&comm.core, flavor, arguments, hints.map(|it| &it.0)) }?;
    let Part { base, size, unit } = core.part(core.rank())?;
    let (base, size) = (base.map_or(Address::NULL, Address), size as i64);
    let unit = unit.try_into().unwrap_or(MPI_UNDEFINED);
    let flavor = match flavor {
        Flavor::Created => MPI_WIN_FLAVOR_CREATE,
        Flavor::Allocated => MPI_WIN_FLAVOR_ALLOCATE,
        Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
        Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
    };
    let (handler, name, attributes) = Default::default();
    let window = Win { core, handler, name, attributes, base, size, unit, flavor };
    // A window inherits no handler.
    new.set(adopt(window, &Some(MPI_ERRORS_ARE_FATAL.hold("errhandler")?).into())?);
    Ok(base)
}

pub(crate) fn win_create(
    base: Address,
    size: i64,
    unit: i64,
    hints: Option<&Info>,
    comm: &Comm,
    new: New,
) -> Result<()> {
    make(comm, Flavor::Created, arguments(Some(base), size, unit), hints, new).map(drop)
}

pub(crate) const SHARED: Flavor = Flavor::Shared;
pub(crate) const ALLOCATED: Flavor = Flavor::Allocated;

pub(crate) fn allocate(
    size: i64,
    unit: i64,
    hints: Option<&Info>,
    comm: &Comm,
    base: Out<Address>,
    new: New,
    flavor: Flavor,
) -> Result<()> {
    base.give(make(comm, flavor, arguments(None, size, unit), hints, new)?)
}

pub(crate) fn win_create_dynamic(hints: Option<&Info>, comm: &Comm, new: New) -> Result<()> {
    make(comm, Flavor::Dynamic, arguments(None, 0, 1), hints, new).map(drop)
}

pub(crate) fn win_attach(window: &Win, base: Address, size: i64) -> Result<()> {
    // SAFETY: the program leaves the memory to the window until it detaches it.
    unsafe { window.core.attach(base.0, length_at(Some(base), size)?) }
}

pub(crate) fn win_detach(window: &Win, base: Address) -> Result<()> {
    window.core.detach(base.0)
}

pub(crate) fn win_shared_query(
    window: &Win,
    Rank(rank): Rank,
    size: Out<i64>,
    unit: WideOut,
    base: Out<Address>,
) -> Result<()> {
    let part = window.core.shared_part(rank)?;
    size.set(part.size as i64);
    base.set(part.base.map_or(Address::NULL, Address));
    unit.give(Some(part.unit))
}

/// The window stays if an epoch is open or a callback fails. It goes even if a rank is lost.
pub(crate) fn win_free(window: New) -> Result<()> {
    let held = window.get().hold("win")?;
    held.core.check_idle()?;
    attributes::clear(held.handle)?;
    let freed = held.core.free();
    window.set(held.handle.release());
    freed
}

pub(crate) fn win_get_group(window: &Win, group: Out<Handle<Group>>) -> Result<()> {
    group::give(window.core.group(), group)
}

pub(crate) fn win_set_info(window: &Win, hints: Option<&Info>) -> Result<()> {
    window.core.set_hints(hints.map(|it| &it.0))
}

pub(crate) fn win_get_info(window: &Win, info: Out<Handle<Info>>) -> Result<()> {
    Info(window.core.hints()).give(info)
}

pub(crate) fn win_set_name(window: &Win, name: &[u8]) -> Result<()> {
    window.name.set(name);
    window.core.reporter().set_name(&String::from_utf8_lossy(name));
    Ok(())
}

pub(crate) fn win_get_name(window: Option<&Win>, name: TextOut, length: Out<c_int>) -> Result<()> {
    Name::give(window.map(|window| &window.name), "MPI_WIN_NULL", name, length)
}
