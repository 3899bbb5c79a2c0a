//! Messages of any `serde` value.

mod encoding;
mod steps;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::encoding::{decode, encode, room};
use self::steps::{Broadcast, Gather, Steps};
use crate::communicator::intercommunicator::Intercommunicator;
use crate::{
    Communicator, Destination, Error, ErrorClass, Message, Request, Result, Source, Status, Tag,
};

/// Sends and receives any `serde` value on a communicator; from [`Communicator::values`]. Needs the
/// feature `serde`.
///
/// ```
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let values = world.values().with_limit(1 << 20);
/// let title = values.broadcast((world.rank() == 0).then(|| String::from("run 7")), 0)?;
/// let lines: Vec<String> = values.all_gather(&format!("{title}, rank {}", world.rank()))?;
/// assert_eq!(lines[0], "run 7, rank 0");
/// # Ok::<(), swath::Error>(())
/// ```
///
/// The format is CBOR. Like JSON, it has one null, so `Some(None)` and `Some(())` arrive as `None`.
/// Values may nest 256 deep.
///
/// An asynchronous collective takes its place in the order of collectives when it is called, and
/// matches no blocking one. It goes on whenever the process polls, even if its future is dropped.
///
/// # Errors
/// [`ErrorClass::ValueTooLarge`] past the [limit](Values::with_limit), and [`ErrorClass::Type`] if a
/// value cannot be encoded, or what arrives is not of the type asked for.
#[derive(Debug, Clone, Copy)]
pub struct Values<'a> {
    communicator: &'a Communicator,
    limit: usize,
}

impl Communicator {
    /// The calls for `serde` values, with a limit of 64 MiB. Needs the feature `serde`.
    pub fn values(&self) -> Values<'_> {
        Values { communicator: self, limit: 64 << 20 }
    }
}

impl<'a> Values<'a> {
    /// Sets how many encoded bytes one call takes from other ranks. A gather counts all values
    /// together. Past the limit, the call allocates nothing for them, discards them, and fails.
    ///
    /// Decoding takes that much again for a moment. A decoded value has at most one item for each
    /// byte, and how large an item is depends on its type.
    #[must_use]
    pub fn with_limit(self, bytes: usize) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Sends `value`, as [`Communicator::send`] does.
    pub fn send(
        self,
        value: &(impl Serialize + ?Sized),
        to: impl Destination,
        tag: u32,
    ) -> Result<()> {
        self.communicator.send(&self.communicator.call("Values::send", || encode(value))?, to, tag)
    }

    /// Starts a [`Values::send`]. The request owns the encoded value.
    pub fn start_send(
        self,
        value: &(impl Serialize + ?Sized),
        to: impl Destination,
        tag: u32,
    ) -> Result<Request<Vec<u8>>> {
        let bytes = self.communicator.call("Values::start_send", || encode(value))?;
        Ok(self.communicator.start_send(bytes, to, tag)?)
    }

    /// [`Values::send`] as a future. Dropping it cancels the send.
    pub async fn send_async(
        self,
        value: &(impl Serialize + ?Sized),
        to: impl Destination,
        tag: u32,
    ) -> Result<()> {
        self.start_send(value, to, tag)?.await.0.map(drop)
    }

    /// Waits for a value. The status tells its source and its tag.
    pub fn receive<T: DeserializeOwned>(
        self,
        from: impl Source,
        tag: impl Tag,
    ) -> Result<(T, Status)> {
        let (message, mut bytes) = self.make_room(self.communicator.matched_probe(from, tag)?)?;
        let status = message.receive(&mut bytes)?;
        self.decode_message(&bytes, status)
    }

    /// [`Values::receive`] as a future. Dropping it discards a message that it has begun to receive.
    pub async fn receive_async<T: DeserializeOwned>(
        self,
        from: impl Source,
        tag: impl Tag,
    ) -> Result<(T, Status)> {
        let (message, bytes) =
            self.make_room(self.communicator.matched_probe_async(from, tag).await?)?;
        let (status, bytes) = message.start_receive(bytes)?.await;
        self.decode_message(&bytes, status?)
    }

    /// Gives every rank the root's `value`, which must be `Some`. The other ranks' is unused.
    ///
    /// On an intercommunicator, a rank [beside the root](Intercommunicator::BESIDE_ROOT) receives
    /// nothing, so it too must give `Some`, and gets that back.
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        self,
        value: Option<T>,
        root: usize,
    ) -> Result<T> {
        let (_, bytes) =
            self.broadcasting(&value, root).run(self.communicator, "Values::broadcast")?;
        self.communicator.call("Values::broadcast", || self.own_or_decoded(value, &bytes, root))
    }

    /// [`Values::broadcast`] as a future.
    pub fn broadcast_async<T: Serialize + DeserializeOwned>(
        self,
        value: Option<T>,
        root: usize,
    ) -> impl Future<Output = Result<T>> + use<'a, T> {
        let routine = "Values::broadcast_async";
        let started = self.broadcasting(&value, root).start(self.communicator, routine);
        async move {
            let (_, bytes) = started.await?;
            self.communicator.call(routine, || self.own_or_decoded(value, &bytes, root))
        }
    }

    /// Collects each rank's `value` on the root, in rank order. The other ranks get `None`.
    pub fn gather<T: Serialize + DeserializeOwned>(
        self,
        value: &T,
        root: usize,
    ) -> Result<Option<Vec<T>>> {
        let all = self.run_gather("Values::gather", value, Some(root))?;
        Ok((self.communicator.as_root() == root).then_some(all))
    }

    /// [`Values::gather`] as a future.
    pub fn gather_async<T: Serialize + DeserializeOwned>(
        self,
        value: &T,
        root: usize,
    ) -> impl Future<Output = Result<Option<Vec<T>>>> + use<'a, T> {
        let all = self.start_gather("Values::gather_async", value, Some(root));
        async move { all.await.map(|all| (self.communicator.as_root() == root).then_some(all)) }
    }

    /// Collects each rank's `value` on every rank, in rank order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(self, value: &T) -> Result<Vec<T>> {
        self.run_gather("Values::all_gather", value, None)
    }

    /// [`Values::all_gather`] as a future.
    pub fn all_gather_async<T: Serialize + DeserializeOwned>(
        self,
        value: &T,
    ) -> impl Future<Output = Result<Vec<T>>> + use<'a, T> {
        self.start_gather("Values::all_gather_async", value, None)
    }

    fn broadcasting(self, value: &Option<impl Serialize>, root: usize) -> Broadcast {
        let missing = || Error::new(ErrorClass::Argument, "the root has no value to broadcast");
        let is_root = self.communicator.as_root() == root;
        let own = is_root.then(|| value.as_ref().ok_or_else(missing).and_then(encode));
        Broadcast { own, root, limit: self.limit }
    }

    fn own_or_decoded<T: DeserializeOwned>(
        self,
        value: Option<T>,
        bytes: &[u8],
        root: usize,
    ) -> Result<T> {
        if ![self.communicator.as_root(), Intercommunicator::BESIDE_ROOT].contains(&root) {
            return decode(bytes, root);
        }
        let cause = "a rank beside the root receives no value, so it must give its own";
        value.ok_or_else(|| Error::new(ErrorClass::Argument, cause))
    }

    fn run_gather<T: Serialize + DeserializeOwned>(
        self,
        routine: &str,
        value: &T,
        root: Option<usize>,
    ) -> Result<Vec<T>> {
        let gather = Gather::new(self.communicator, encode(value), root, self.limit);
        let (gather, (_, all)) = gather.run(self.communicator, routine)?;
        self.communicator.call(routine, || gather.decode(&all))
    }

    fn start_gather<T: Serialize + DeserializeOwned>(
        self,
        routine: &'static str,
        value: &T,
        root: Option<usize>,
    ) -> impl Future<Output = Result<Vec<T>>> + use<'a, T> {
        let gather = Gather::new(self.communicator, encode(value), root, self.limit);
        let started = gather.start(self.communicator, routine);
        async move {
            let (gather, (_, all)) = started.await?;
            self.communicator.call(routine, || gather.decode(&all))
        }
    }

    /// If this fails, dropping the message discards it.
    fn make_room(self, message: Message) -> Result<(Message, Vec<u8>)> {
        let Status { raw_source: source, raw_tag: tag, .. } = message.status();
        let what = || format!("the value from rank {source} with tag {tag}");
        let room = || room(message.status().packed_size(), self.limit, what);
        self.communicator.call("Values::receive", room).map(|bytes| (message, bytes))
    }

    fn decode_message<T: DeserializeOwned>(
        self,
        bytes: &[u8],
        status: Status,
    ) -> Result<(T, Status)> {
        let value = self.communicator.call("Values::receive", || match status.source() {
            Some(source) => decode(bytes, source),
            None => Err(Error::new(ErrorClass::Rank, "no value can come from `None`")),
        })?;
        Ok((value, status))
    }
}
