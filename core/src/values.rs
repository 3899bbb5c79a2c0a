//! Messages of any `serde` value.
//!
//! They travel as CBOR. That describes itself, as untagged enums and flattened fields require, and
//! gives each item at least a byte, so a short message cannot decode to very many.

use std::any::type_name;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::buffer::zeroed;
use crate::communicator::intercommunicator::Intercommunicator;
use crate::communicator::{creation, or_empty};
use crate::{Buffers, Collective, Communicator, Destination, Error, ErrorClass, ErrorHandler};
use crate::{Message, Owned, Request, Result, Source, Status, Tag};

/// Stands for the length of a value that its rank could not encode.
const NO_VALUE: usize = usize::MAX;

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
/// matches no blocking one. Every rank must await it to its end, in any order with other futures.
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
    /// A decoded value has at most one item for each byte. How large an item is depends on its type.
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
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        self,
        value: Option<T>,
        root: usize,
    ) -> Result<T> {
        self.block("Values::broadcast", async |steps| steps.broadcast(value, root).await)
    }

    /// [`Values::broadcast`] as a future.
    pub fn broadcast_async<T: Serialize + DeserializeOwned>(
        self,
        value: Option<T>,
        root: usize,
    ) -> impl Future<Output = Result<T>> + use<'a, T> {
        let begun = self.begin();
        async move {
            let result = Steps::nonblocking(begun, self.limit).await?.broadcast(value, root).await;
            self.communicator.call("Values::broadcast_async", || result)
        }
    }

    /// Collects each rank's `value` on the root, in rank order. The other ranks get `None`.
    pub fn gather<T: Serialize + DeserializeOwned>(
        self,
        value: &T,
        root: usize,
    ) -> Result<Option<Vec<T>>> {
        let all = self
            .block("Values::gather", async |steps| steps.gather(encode(value), Some(root)).await)?;
        Ok((self.communicator.as_root() == root).then_some(all))
    }

    /// [`Values::gather`] as a future.
    pub fn gather_async<T: Serialize + DeserializeOwned>(
        self,
        value: &T,
        root: usize,
    ) -> impl Future<Output = Result<Option<Vec<T>>>> + use<'a, T> {
        let all = self.start_gather("Values::gather_async", encode(value), Some(root));
        async move { all.await.map(|all| (self.communicator.as_root() == root).then_some(all)) }
    }

    /// Collects each rank's `value` on every rank, in rank order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(self, value: &T) -> Result<Vec<T>> {
        self.block("Values::all_gather", async |steps| steps.gather(encode(value), None).await)
    }

    /// [`Values::all_gather`] as a future.
    pub fn all_gather_async<T: Serialize + DeserializeOwned>(
        self,
        value: &T,
    ) -> impl Future<Output = Result<Vec<T>>> + use<'a, T> {
        self.start_gather("Values::all_gather_async", encode(value), None)
    }

    fn start_gather<T: DeserializeOwned>(
        self,
        routine: &'static str,
        own: Result<Vec<u8>>,
        root: Option<usize>,
    ) -> impl Future<Output = Result<Vec<T>>> + use<'a, T> {
        let begun = self.begin();
        async move {
            let result = Steps::nonblocking(begun, self.limit).await?.gather(own, root).await;
            self.communicator.call(routine, || result)
        }
    }

    /// The ranks start their second steps whenever they poll, so those could not share an order with
    /// other collectives. Each asynchronous call therefore has a duplicate of the communicator.
    fn begin(self) -> Result<(Communicator, Request<()>)> {
        self.communicator.call("an asynchronous collective of values", || {
            let (duplicate, made) = creation::start_duplicate(self.communicator)?;
            duplicate.set_error_handler(ErrorHandler::Return);
            // SAFETY: the request is new, and has no buffer.
            Ok((duplicate, unsafe { Request::adopt(Ok(made), ()) }?))
        })
    }

    fn block<T>(self, routine: &str, body: impl AsyncFnOnce(Steps) -> Result<T>) -> Result<T> {
        let steps =
            Steps { communicator: self.communicator.clone(), limit: self.limit, blocks: true };
        self.communicator.call(routine, || {
            match pin!(body(steps)).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => result,
                Poll::Pending => unreachable!("each step blocks"),
            }
        })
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

/// A collective of values: first the lengths, and then the bytes. It calls no error handler.
struct Steps {
    communicator: Communicator,
    limit: usize,
    blocks: bool,
}

impl Steps {
    async fn nonblocking(begun: Result<(Communicator, Request<()>)>, limit: usize) -> Result<Self> {
        let (communicator, made) = begun?;
        made.await.0.map(|_| Self { communicator, limit, blocks: false })
    }

    async fn take<B: Buffers + Owned>(&self, step: Collective<'_, B>) -> Result<B> {
        if self.blocks {
            return self.communicator.run_unreported(step);
        }
        let (result, buffers) = self.communicator.start(step)?.await;
        result.map(|_| buffers)
    }

    async fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        value: Option<T>,
        root: usize,
    ) -> Result<T> {
        let missing = || Error::new(ErrorClass::Argument, "the root has no value to broadcast");
        let is_root = self.communicator.as_root() == root;
        let own = is_root.then(|| value.as_ref().ok_or_else(missing).and_then(encode));
        let told =
            self.take(Collective::broadcast(vec![own.as_ref().map_or(0, length_of)], root)).await;
        let (bytes, fault) = or_empty(own.unwrap_or_else(|| {
            room(total(told?.into_iter().zip([root]))?, self.limit, || {
                format!("the value of rank {root}")
            })
        }));
        let bytes = self.take(Collective::broadcast(bytes, root).after(fault)).await?;
        value
            .filter(|_| is_root || root == Intercommunicator::BESIDE_ROOT)
            .map_or_else(|| decode(&bytes, root), Ok)
    }

    /// With no `root`, every rank gathers. A rank that does not gets no values.
    async fn gather<T: DeserializeOwned>(
        &self,
        own: Result<Vec<u8>>,
        root: Option<usize>,
    ) -> Result<Vec<T>> {
        let is_receiver = root.is_none_or(|root| root == self.communicator.as_root());
        let lengths = vec![0; if is_receiver { self.communicator.peers() } else { 0 }];
        let told =
            self.take(Collective::gathering((vec![length_of(&own)], lengths), None, root)).await;
        let ((own, unencoded), (lengths, untold)) = (or_empty(own), or_empty(told.map(|it| it.1)));
        let (all, fault) = or_empty(unencoded.or(untold).map_or_else(
            || room(total(lengths.iter().copied().zip(0..))?, self.limit, || "the gather".into()),
            Err,
        ));
        let (_, all) =
            self.take(Collective::gathering((own, all), Some(&lengths), root).after(fault)).await?;
        let mut rest = &all[..];
        let next =
            |(rank, &length)| decode(rest.split_off(..length).expect("they were counted"), rank);
        lengths.iter().enumerate().map(next).collect()
    }
}

fn length_of(encoded: &Result<Vec<u8>>) -> usize {
    encoded.as_ref().map_or(NO_VALUE, Vec::len)
}

/// The sum of lengths, each of which comes with its rank.
fn total(mut lengths: impl Iterator<Item = (usize, usize)>) -> Result<usize> {
    lengths.try_fold(0, |sum, (length, rank)| match length {
        NO_VALUE => Err(Error::new(
            ErrorClass::Type,
            format!("rank {rank} has no value, or cannot encode it"),
        )),
        _ => Ok(length.saturating_add(sum)),
    })
}

fn room(length: usize, limit: usize, what: impl FnOnce() -> String) -> Result<Vec<u8>> {
    if length > limit {
        let cause = format!(
            "{} has {length} bytes, but the limit is {limit}: `with_limit` raises it",
            what()
        );
        return Err(Error::new(ErrorClass::ValueTooLarge, cause));
    }
    zeroed(length)
}

fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|error| {
        let cause = match error {
            ciborium::ser::Error::Io(cause) => cause.to_string(),
            ciborium::ser::Error::Value(cause) => cause,
        };
        Error::new(ErrorClass::Type, format!("a {} cannot be encoded: {cause}", type_name::<T>()))
    })?;
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(mut bytes: &[u8], source: usize) -> Result<T> {
    use ciborium::de::Error::{Io, RecursionLimitExceeded, Semantic, Syntax};
    let cause = match ciborium::from_reader(&mut bytes) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        Ok(_) => format!("{} bytes are left over", bytes.len()),
        Err(Io(_)) => "it ends too soon".into(),
        Err(Syntax(offset)) => format!("it is not CBOR at byte {offset}"),
        Err(Semantic(_, cause)) => cause,
        Err(RecursionLimitExceeded) => "it nests more than 256 deep".into(),
    };
    let cause = format!("the value from rank {source} is no {}: {cause}", type_name::<T>());
    Err(Error::new(ErrorClass::Type, cause))
}
