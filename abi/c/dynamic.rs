//! Spawning, ports and names. What the standard calls significant only at the root is looked at
//! only there.

use std::ffi::{c_char, c_int};
use std::os::fd::BorrowedFd;

use swath::raw;
use swath::raw::dynamic::{self, Program, Spawned};
use swath::{ErrorClass, Result};

use crate::boundary::{Array, FromC, Handle, Out, TextOut, fail, natural};
use crate::communicator::free_after;
use crate::constants::*;
use crate::{Comm, Info};

type New = Out<Handle<Comm>>;

pub(crate) fn comm_disconnect(comm: New) -> Result<()> {
    free_after(comm, dynamic::disconnect)
}

fn rank(root: c_int) -> Result<usize> {
    natural(root, "root", ErrorClass::Root)
}

fn text<'a>(start: *const c_char, name: &'static str) -> Result<&'a [u8]> {
    // SAFETY: it is a string among the arguments of the call in progress, or null.
    unsafe { FromC::from_c(start, name) }
}

fn hints<'a>(info: Handle<Info>) -> Result<Option<&'a raw::Info>> {
    // SAFETY: it is among the arguments of the call in progress.
    unsafe { Option::<&Info>::from_c(info, "info") }.map(|info| info.map(|it| &it.0))
}

fn program<'a>(
    command: *const c_char,
    list: *mut *mut c_char,
    ranks: c_int,
    info: Handle<Info>,
) -> Result<Program<'a>> {
    // SAFETY: the list is null, or ends with a null.
    let at = |index| (!list.is_null()).then(|| unsafe { *list.add(index) });
    let arguments = (0..).map_while(at).take_while(|argument| !argument.is_null());
    Ok(Program {
        command: text(command, "command")?,
        arguments: arguments.map(|argument| text(argument, "argv")).collect::<Result<_>>()?,
        ranks: natural(ranks, "maxprocs", ErrorClass::Argument)? as u32,
        hints: hints(info)?,
    })
}

fn give_children(spawned: Spawned, parent: &Comm, new: New, codes: Array<c_int>) -> Result<()> {
    if !codes.as_ptr().is_null() {
        let code = |has_started| if has_started { MPI_SUCCESS } else { MPI_ERR_SPAWN };
        let of_program = |[asked, started]: [u32; 2]| (0..asked).map(move |it| code(it < started));
        codes.write(spawned.counts.into_iter().flat_map(of_program))?;
    }
    new.give(parent.child(spawned.children?)?)
}

pub(crate) fn comm_spawn(
    command: Array<c_char>,
    arguments: Array<*mut c_char>,
    ranks: c_int,
    info: Handle<Info>,
    root: c_int,
    comm: &Comm,
    new: New,
    codes: Array<c_int>,
) -> Result<()> {
    let programs = || Ok(vec![program(command.as_ptr(), arguments.as_ptr(), ranks, info)?]);
    give_children(dynamic::spawn(&comm.core, rank(root)?, programs)?, comm, new, codes)
}

pub(crate) fn comm_spawn_multiple(
    count: c_int,
    commands: Array<*mut c_char>,
    lists: Array<*mut *mut c_char>,
    ranks: Array<c_int>,
    infos: Array<Handle<Info>>,
    root: c_int,
    comm: &Comm,
    new: New,
    codes: Array<c_int>,
) -> Result<()> {
    let programs = || {
        let count = natural(count, "count", ErrorClass::Argument)?;
        let (commands, ranks, infos) =
            (commands.read(count)?, ranks.read(count)?, infos.read(count)?);
        let lists = if lists.as_ptr().is_null() { &[] } else { lists.read(count)? };
        let list = |index| lists.get(index).copied().unwrap_or(std::ptr::null_mut());
        (0..count).map(|it| program(commands[it], list(it), ranks[it], infos[it])).collect()
    };
    give_children(dynamic::spawn(&comm.core, rank(root)?, programs)?, comm, new, codes)
}

pub(crate) fn open_port(_: Option<&Info>, name: TextOut) -> Result<()> {
    name.write(dynamic::open_port()?, MPI_MAX_PORT_NAME);
    Ok(())
}

pub(crate) fn close_port(name: &[u8]) -> Result<()> {
    dynamic::close_port(name)
}

pub(crate) fn comm_accept(
    name: Array<c_char>,
    info: Handle<Info>,
    root: c_int,
    comm: &Comm,
    new: New,
) -> Result<()> {
    let name = || hints(info).and(text(name.as_ptr(), "port_name"));
    new.give(comm.child(dynamic::accept(&comm.core, rank(root)?, name)?)?)
}

pub(crate) fn comm_connect(
    name: Array<c_char>,
    info: Handle<Info>,
    root: c_int,
    comm: &Comm,
    new: New,
) -> Result<()> {
    let target = || Ok((text(name.as_ptr(), "port_name")?, hints(info)?));
    new.give(comm.child(dynamic::connect(&comm.core, rank(root)?, target)?)?)
}

pub(crate) fn comm_join(socket: c_int, new: New) -> Result<()> {
    natural(socket, "fd", ErrorClass::Argument)?;
    // SAFETY: it is not negative, and a descriptor that is closed only fails the first query.
    let (socket, alone) = (unsafe { BorrowedFd::borrow_raw(socket) }, MPI_COMM_SELF.get("comm")?);
    new.give(alone.child(dynamic::join(&alone.core, socket)?)?)
}

pub(crate) fn publish_name(service: &[u8], _: Option<&Info>, port: &[u8]) -> Result<()> {
    if port.len() >= MPI_MAX_PORT_NAME as usize {
        return fail(ErrorClass::Port, "the port's name is longer than MPI_MAX_PORT_NAME allows");
    }
    dynamic::publish_name(service, port)
}

pub(crate) fn lookup_name(service: &[u8], _: Option<&Info>, port: TextOut) -> Result<()> {
    port.write(dynamic::look_up_name(service)?, MPI_MAX_PORT_NAME);
    Ok(())
}

pub(crate) fn unpublish_name(service: &[u8], _: Option<&Info>, port: &[u8]) -> Result<()> {
    dynamic::unpublish_name(service, port)
}
