//! Control variables, which are all strings.

use std::ffi::{CStr, c_int};

use swath::Result;
use swath::raw::tool::{CONTROLS, Control, Scope};

use super::{Optional, give_index, nth, put, put_text};
use crate::Datatype;
use crate::boundary::{Address, Handle, Object, Out, TextOut, coded, null, object};
use crate::constants::*;

/// The room of each value, which may be a path.
const ROOM: c_int = 4096;

pub(crate) struct Cvar(&'static Control);

object!(Cvar as u64, 0x7d, "a control variable", MPI_T_ERR_INVALID_HANDLE, MPI_T_CVAR_HANDLE_NULL);

pub(crate) fn t_cvar_get_num(count: Out<c_int>) -> Result<()> {
    count.give(CONTROLS.len() as c_int)
}

pub(crate) fn t_cvar_get_index(name: &[u8], index: Out<c_int>) -> Result<()> {
    give_index(CONTROLS.iter().position(|it| it.name.as_bytes() == name), name, index)
}

pub(crate) fn t_cvar_get_info(
    index: c_int,
    name: Option<TextOut>,
    name_room: Optional<c_int>,
    verbosity: Optional<c_int>,
    datatype: Optional<Handle<Datatype>>,
    enumeration: Optional<u64>,
    description: Option<TextOut>,
    description_room: Optional<c_int>,
    binding: Optional<c_int>,
    scope: Optional<c_int>,
) -> Result<()> {
    let control = nth(CONTROLS, index)?;
    put_text(name, name_room, control.name);
    put_text(description, description_room, control.description);
    put(verbosity, MPI_T_VERBOSITY_USER_BASIC);
    put(datatype, MPI_CHAR);
    put(enumeration, MPI_T_ENUM_NULL);
    put(binding, MPI_T_BIND_NO_OBJECT);
    let code = match control.scope {
        Scope::ReadOnly => MPI_T_SCOPE_READONLY,
        Scope::Local => MPI_T_SCOPE_LOCAL,
        Scope::AllEqual => MPI_T_SCOPE_ALL_EQ,
    };
    put(scope, code);
    Ok(())
}

pub(crate) fn t_cvar_handle_alloc(
    index: c_int,
    _: Address,
    handle: Out<Handle<Cvar>>,
    count: Out<c_int>,
) -> Result<()> {
    handle.set(Cvar::table().insert(Cvar(nth(CONTROLS, index)?))?);
    count.give(ROOM)
}

pub(crate) fn t_cvar_handle_free(handle: Out<Handle<Cvar>>) -> Result<()> {
    handle.get().get("handle")?;
    handle.give(handle.get().release())
}

pub(crate) fn t_cvar_read(control: &Cvar, value: TextOut) -> Result<()> {
    value.write(control.0.read(), ROOM);
    Ok(())
}

pub(crate) fn t_cvar_write(Cvar(control): &Cvar, value: Address) -> Result<()> {
    let name = control.name;
    if control.scope == Scope::ReadOnly {
        return Err(coded(MPI_T_ERR_CVAR_SET_NEVER, format!("{name} is read-only")));
    }
    if value == Address::NULL {
        return Err(null("buf"));
    }
    // SAFETY: the standard has the caller pass a string for a variable of `MPI_CHAR`.
    match control.write(&unsafe { CStr::from_ptr(value.0.cast()) }.to_string_lossy()) {
        Ok(true) => Ok(()),
        Ok(false) => Err(coded(MPI_T_ERR_CVAR_SET_NOT_NOW, format!("{name} is read at start-up"))),
        Err(error) => Err(error.with_foreign_code(MPI_T_ERR_INVALID)),
    }
}
