//! Sessions.

use std::ffi::c_int;
use std::sync::Arc;

use swath::raw::{self, Reporter};
use swath::{ErrorClass, Result};

use crate::boundary::{Bits, Handle, Out, TextOut, fail, natural, null, object};
use crate::constants::*;
use crate::handlers::{self, Handled, HandlerSlot, adopt};
use crate::{Errhandler, Group, Info, environment, group};

pub(crate) struct Session {
    pub(crate) core: raw::Session,
    handler: HandlerSlot,
}

object!(Session as Bits, 0x7c, "a session", MPI_ERR_SESSION, MPI_SESSION_NULL);

impl Handled for Session {
    fn reporter(&self) -> Arc<Reporter> {
        self.core.reporter()
    }

    fn slot(&self) -> &HandlerSlot {
        &self.handler
    }
}

pub(crate) fn session_init(
    hints: Option<&Info>,
    handler: Handle<Errhandler>,
    session: Out<Handle<Session>>,
) -> Result<()> {
    let handler = handlers::given::<Session>(handler)?;
    let core = environment::add_user(|| raw::Session::open(hints.map(|it| &it.0)))?;
    session.give(adopt(Session { core, handler: HandlerSlot::default() }, &handler)?)
}

pub(crate) fn session_finalize(session: Out<Handle<Session>>) -> Result<()> {
    let held = session.get().hold("session")?;
    session.set(session.get().release());
    environment::remove_user(|_| held.core.close())
}

pub(crate) fn session_get_info(session: &Session, info: Out<Handle<Info>>) -> Result<()> {
    Info(session.core.info()).give(info)
}

pub(crate) fn session_get_num_psets(
    _: &Session,
    _: Option<&Info>,
    count: Out<c_int>,
) -> Result<()> {
    count.give(raw::Session::PROCESS_SETS.len() as c_int)
}

pub(crate) fn session_get_nth_pset(
    _: &Session,
    _: Option<&Info>,
    index: c_int,
    room: Out<c_int>,
    name: Option<TextOut>,
) -> Result<()> {
    let sets = raw::Session::PROCESS_SETS;
    let Some(set) = sets.get(index as usize) else {
        return fail(ErrorClass::Argument, format!("n is {index}, of {} process sets", sets.len()));
    };
    if natural(room.get(), "pset_len", ErrorClass::Argument)? > 0 {
        name.ok_or_else(|| null("pset_name"))?.write(set, room.get());
    }
    room.give(set.len() as c_int + 1)
}

pub(crate) fn session_get_pset_info(
    session: &Session,
    name: &[u8],
    info: Out<Handle<Info>>,
) -> Result<()> {
    Info(session.core.process_set_info(name)?).give(info)
}

pub(crate) fn group_from_session_pset(
    session: &Session,
    name: &[u8],
    new: Out<Handle<Group>>,
) -> Result<()> {
    group::give(session.core.group(name)?, new)
}
