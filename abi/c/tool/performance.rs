//! Performance variables, which are all one `unsigned long long`, and their sessions.

use std::ffi::c_int;
use std::sync::Mutex;

use swath::Result;
use swath::raw::tool::{Class, Meter, Variable};

use super::{Optional, give_index, nth, put, put_text};
use crate::Datatype;
use crate::boundary::{Address, Handle, Object, Out, TextOut, coded, lock, object};
use crate::constants::*;

pub(crate) struct Pvar(Mutex<Meter>);

object!(
    Pvar as u64,
    0x7e,
    "a performance variable",
    MPI_T_ERR_INVALID_HANDLE,
    MPI_T_PVAR_HANDLE_NULL
);

#[derive(Default)]
pub(crate) struct PvarSession(Mutex<Vec<Handle<Pvar>>>);

object!(
    PvarSession as u64,
    0x7f,
    "a tool's session",
    MPI_T_ERR_INVALID_SESSION,
    MPI_T_PVAR_SESSION_NULL
);

/// `MPI_T_PVAR_ALL_HANDLES`, which has this value in both ABIs.
const ALL: Handle<Pvar> = Handle(1);

impl PvarSession {
    fn meter(&self, handle: Handle<Pvar>) -> Result<&'static Mutex<Meter>> {
        if !lock(&self.0).contains(&handle) {
            return Err(coded(
                MPI_T_ERR_INVALID_HANDLE,
                format!("{handle} is not of this session"),
            ));
        }
        Ok(&handle.get("handle")?.0)
    }

    /// The meter of a sum. Any other is refused with `code`.
    fn sum(&self, handle: Handle<Pvar>, code: c_int) -> Result<&'static Mutex<Meter>> {
        let meter = self.meter(handle)?;
        let variable = lock(meter).variable;
        let cause = || format!("{} is continuous and read-only", variable.name);
        variable.is_sum().then_some(meter).ok_or_else(|| coded(code, cause()))
    }

    /// Acts on one sum, or on all of the session's.
    fn act(&self, handle: Handle<Pvar>, code: c_int, act: impl Fn(&mut Meter)) -> Result<()> {
        if handle != ALL {
            return self.sum(handle, code).map(|meter| act(&mut lock(meter)));
        }
        let handles = lock(&self.0).clone();
        let sums = handles.into_iter().filter_map(|handle| self.sum(handle, code).ok());
        sums.for_each(|meter| act(&mut lock(meter)));
        Ok(())
    }
}

fn class_of(variable: &Variable) -> c_int {
    match variable.class {
        Class::Counter => MPI_T_PVAR_CLASS_COUNTER,
        Class::Aggregate => MPI_T_PVAR_CLASS_AGGREGATE,
        Class::Level => MPI_T_PVAR_CLASS_LEVEL,
        Class::Generic => MPI_T_PVAR_CLASS_GENERIC,
    }
}

pub(crate) fn t_pvar_get_num(count: Out<c_int>) -> Result<()> {
    count.give(Variable::all().count() as c_int)
}

pub(crate) fn t_pvar_get_index(name: &[u8], class: c_int, index: Out<c_int>) -> Result<()> {
    let is_meant = |it: Variable| it.name.as_bytes() == name && class_of(&it) == class;
    give_index(Variable::all().position(is_meant), name, index)
}

pub(crate) fn t_pvar_get_info(
    index: c_int,
    name: Option<TextOut>,
    name_room: Optional<c_int>,
    verbosity: Optional<c_int>,
    class: Optional<c_int>,
    datatype: Optional<Handle<Datatype>>,
    enumeration: Optional<u64>,
    description: Option<TextOut>,
    description_room: Optional<c_int>,
    binding: Optional<c_int>,
    is_read_only: Optional<c_int>,
    is_continuous: Optional<c_int>,
    is_atomic: Optional<c_int>,
) -> Result<()> {
    let variable = nth(Variable::all(), index)?;
    put_text(name, name_room, variable.name);
    put_text(description, description_room, variable.description);
    put(verbosity, MPI_T_VERBOSITY_USER_BASIC);
    put(class, class_of(&variable));
    put(datatype, MPI_UNSIGNED_LONG_LONG);
    put(enumeration, MPI_T_ENUM_NULL);
    put(binding, MPI_T_BIND_NO_OBJECT);
    put(is_read_only, !variable.is_sum());
    put(is_continuous, !variable.is_sum());
    put(is_atomic, variable.is_sum());
    Ok(())
}

pub(crate) fn t_pvar_session_create(session: Out<Handle<PvarSession>>) -> Result<()> {
    session.give(PvarSession::table().insert(PvarSession::default())?)
}

pub(crate) fn t_pvar_session_free(session: Out<Handle<PvarSession>>) -> Result<()> {
    lock(&session.get().get("session")?.0).drain(..).for_each(|handle| _ = handle.release());
    session.give(session.get().release())
}

pub(crate) fn t_pvar_handle_alloc(
    session: &PvarSession,
    index: c_int,
    _: Address,
    handle: Out<Handle<Pvar>>,
    count: Out<c_int>,
) -> Result<()> {
    handle.set(Pvar::table().insert(Pvar(Meter::new(nth(Variable::all(), index)?).into()))?);
    lock(&session.0).push(handle.get());
    count.give(1)
}

pub(crate) fn t_pvar_handle_free(session: &PvarSession, handle: Out<Handle<Pvar>>) -> Result<()> {
    session.meter(handle.get())?;
    lock(&session.0).retain(|&other| other != handle.get());
    handle.give(handle.get().release())
}

pub(crate) fn t_pvar_start(session: &PvarSession, handle: Handle<Pvar>) -> Result<()> {
    session.act(handle, MPI_T_ERR_PVAR_NO_STARTSTOP, Meter::start)
}

pub(crate) fn t_pvar_stop(session: &PvarSession, handle: Handle<Pvar>) -> Result<()> {
    session.act(handle, MPI_T_ERR_PVAR_NO_STARTSTOP, Meter::stop)
}

pub(crate) fn t_pvar_reset(session: &PvarSession, handle: Handle<Pvar>) -> Result<()> {
    session.act(handle, MPI_T_ERR_PVAR_NO_WRITE, |meter| _ = meter.replace(0))
}

fn value_at(buffer: Address) -> Result<Out<u64>> {
    Out::new(buffer.0.cast(), "buf")
}

pub(crate) fn t_pvar_read(
    session: &PvarSession,
    handle: Handle<Pvar>,
    buffer: Address,
) -> Result<()> {
    value_at(buffer)?.give(lock(session.meter(handle)?).read())
}

pub(crate) fn t_pvar_write(
    session: &PvarSession,
    handle: Handle<Pvar>,
    buffer: Address,
) -> Result<()> {
    lock(session.sum(handle, MPI_T_ERR_PVAR_NO_WRITE)?).replace(value_at(buffer)?.get());
    Ok(())
}

pub(crate) fn t_pvar_readreset(
    session: &PvarSession,
    handle: Handle<Pvar>,
    buffer: Address,
) -> Result<()> {
    value_at(buffer)?.give(lock(session.sum(handle, MPI_T_ERR_PVAR_NO_WRITE)?).replace(0))
}
