//! Buffered sends, and the buffers that are attached for them. A send takes its communicator's
//! buffer, or else its session's, or else that of the process.

mod buffer;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use swath_progress::{Channel, Handle, Kind, Operation, PROC_NULL, Region};

use self::buffer::Buffer;
pub use self::buffer::cancel;
use super::message::check;
use crate::completion::{refused, wait_for};
use crate::handler::{Reporter, SessionId};
use crate::instance::runtime::Runtime;
use crate::{Error, ErrorClass, Result};

/// What the program attached, which a detach gives back.
#[derive(Clone, Copy)]
pub struct Attachment {
    pub address: usize,
    /// `None` for automatic buffering, which has no limit.
    pub size: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Process,
    Session(SessionId),
    /// The address of its channel's owner.
    Communicator(usize),
}

type Attached = BTreeMap<Key, (Attachment, Arc<Buffer>)>;

fn attached() -> MutexGuard<'static, Attached> {
    static ATTACHED: Mutex<Attached> = Mutex::new(BTreeMap::new());
    ATTACHED.lock().expect("not poisoned")
}

/// What a buffer is attached to.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    key: Key,
    /// Its handler gets the errors of flushes.
    channel: &'a Channel,
}

impl<'a> Owner<'a> {
    pub fn process(world: &'a Channel) -> Self {
        Self { key: Key::Process, channel: world }
    }

    pub(crate) fn session(id: SessionId, channel: &'a Channel) -> Self {
        Self { key: Key::Session(id), channel }
    }

    pub fn communicator(channel: &'a Channel) -> Self {
        Self { key: Key::Communicator(Arc::as_ptr(&channel.owner).addr()), channel }
    }

    pub fn attach(self, attachment: Attachment) -> Result<()> {
        let mut attached = attached();
        if attached.contains_key(&self.key) {
            return Err(Error::new(ErrorClass::Buffer, "a buffer is attached already"));
        }
        let buffer = Buffer::new(self.channel.engine, attachment.size.unwrap_or(usize::MAX));
        attached.insert(self.key, (attachment, buffer));
        Ok(())
    }

    /// A request that finishes once the messages that are in the buffer now have left. It fails
    /// if a message has failed that no earlier flush has reported.
    pub fn start_flush(self) -> Result<Handle> {
        let buffer = attached().get(&self.key).map(|(_, buffer)| buffer.clone());
        buffer.unwrap_or_else(|| Buffer::new(self.channel.engine, 0)).start_flush(self.channel)
    }

    pub fn flush(self) -> Result<()> {
        // SAFETY: the request is a new one.
        unsafe { wait_for(self.channel, self.start_flush()?) }.into_result().map(drop)
    }

    /// Flushes, and detaches the buffer even if that fails.
    pub fn detach(self) -> (Option<Attachment>, Result<()>) {
        let flushed = self.flush();
        (self.forget(), flushed)
    }

    /// Detaches without waiting, for an owner that is being freed. Its messages go on.
    pub fn forget(self) -> Option<Attachment> {
        attached().remove(&self.key).map(|(attachment, _)| attachment)
    }
}

fn send_copy(
    channel: &Channel,
    (data, to, tag): (&Region, i32, i32),
    request: Option<Handle>,
) -> Result<()> {
    request.into_iter().for_each(buffer::forget_request);
    if to == PROC_NULL {
        return Ok(());
    }
    let attached = attached();
    let of_session = || attached.get(&Key::Session(*Reporter::of(channel).session.get()?));
    let own = attached.get(&Owner::communicator(channel).key);
    let found = own.or_else(of_session).or_else(|| attached.get(&Key::Process));
    let unattached = || Error::new(ErrorClass::Buffer, "no buffer is attached");
    let buffer = found.ok_or_else(unattached)?.1.clone();
    drop(attached);
    buffer.send(channel, (data, to, tag), request)
}

/// Bsend.
pub fn send(channel: &Channel, data: &Region, to: i32, tag: i32) -> Result<()> {
    check(channel, Kind::Send, to, tag)?;
    send_copy(channel, (data, to, tag), None)
}

/// Ibsend. Its request finishes as soon as the copy has been made.
pub fn start(channel: &Channel, data: &Region, to: i32, tag: i32) -> Result<Handle> {
    check(channel, Kind::Send, to, tag)?;
    let request = channel.start(Kind::BufferedSend, Region::EMPTY, to, tag).map_err(refused)?;
    // SAFETY: the request was made just above.
    let discard = |_: &_| _ = unsafe { wait_for(channel, request) };
    send_copy(channel, (data, to, tag), Some(request)).inspect_err(discard).map(|()| request)
}

/// Sends the message of a persistent buffered send that is about to be started.
pub fn restart(request: Handle, operation: &Operation) -> Result<()> {
    let Operation { channel, region, peer, tag } = operation;
    send_copy(&Runtime::get().engine.channel_of(channel), (region, *peer, *tag), Some(request))
}
