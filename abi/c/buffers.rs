//! The buffers that are attached for buffered sends: to the process, a session or a communicator.

use swath::raw::Runtime;
use swath::raw::buffered::{Attachment, Owner};
use swath::{ErrorClass, Result};

use crate::boundary::{Address, Handle, Out, WideOut, fail, natural};
use crate::{Comm, Request, Session};

pub(crate) fn process() -> Owner<'static> {
    Owner::process(Runtime::get().world_channel())
}

fn communicator(comm: &Comm) -> Owner<'_> {
    Owner::communicator(comm.core.channel())
}

pub(crate) fn forget(comm: &Comm) {
    communicator(comm).forget();
}

fn attach(owner: Owner, address: Address, size: i64) -> Result<()> {
    let size = (!address.is_automatic()).then(|| natural(size, "size", ErrorClass::Argument));
    let size = size.transpose()?;
    if size.is_some_and(|size| size > 0) && address.is_special() {
        return fail(ErrorClass::Buffer, "buffer is a null pointer");
    }
    owner.attach(Attachment { address: address.0.expose_provenance(), size })
}

/// With no buffer attached, gives a null one.
fn detach(owner: Owner, address: Out<Address>, size: WideOut) -> Result<()> {
    let (old, flushed) = owner.detach();
    address.set(Address(std::ptr::with_exposed_provenance_mut(old.map_or(0, |old| old.address))));
    flushed.and(size.give(Some(old.and_then(|old| old.size).unwrap_or(0))))
}

pub(crate) fn buffer_attach(address: Address, size: i64) -> Result<()> {
    attach(process(), address, size)
}

pub(crate) fn buffer_detach(address: Out<Address>, size: WideOut) -> Result<()> {
    detach(process(), address, size)
}

pub(crate) fn buffer_flush() -> Result<()> {
    process().flush()
}

pub(crate) fn buffer_iflush(request: Out<Handle<Request>>) -> Result<()> {
    request.issue(process().start_flush()?)
}

pub(crate) fn comm_attach_buffer(comm: &Comm, address: Address, size: i64) -> Result<()> {
    attach(communicator(comm), address, size)
}

pub(crate) fn comm_detach_buffer(comm: &Comm, address: Out<Address>, size: WideOut) -> Result<()> {
    detach(communicator(comm), address, size)
}

pub(crate) fn comm_flush_buffer(comm: &Comm) -> Result<()> {
    communicator(comm).flush()
}

pub(crate) fn comm_iflush_buffer(comm: &Comm, request: Out<Handle<Request>>) -> Result<()> {
    request.issue(communicator(comm).start_flush()?)
}

pub(crate) fn session_attach_buffer(session: &Session, address: Address, size: i64) -> Result<()> {
    attach(session.core.buffer(), address, size)
}

pub(crate) fn session_detach_buffer(
    session: &Session,
    address: Out<Address>,
    size: WideOut,
) -> Result<()> {
    detach(session.core.buffer(), address, size)
}

pub(crate) fn session_flush_buffer(session: &Session) -> Result<()> {
    session.core.buffer().flush()
}

pub(crate) fn session_iflush_buffer(
    session: &Session,
    request: Out<Handle<Request>>,
) -> Result<()> {
    request.issue(session.core.buffer().start_flush()?)
}
