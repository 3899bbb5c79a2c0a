//! How the Rust API names peers and tags.

use swath_progress::{ANY, Channel, PROC_NULL};

use crate::Result;
use crate::p2p::message::{no_such_rank, no_such_tag};

/// The wildcard: any source, or any tag.
///
/// ```no_run
/// # let universe = swath::init()?;
/// let mut answer = 0.0;
/// let status = universe.world().receive(&mut answer, swath::Any, swath::Any)?;
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Any;

mod sealed {
    pub trait Numbered {
        fn number(self, channel: &super::Channel) -> super::Result<i32>;
    }
}

use sealed::Numbered;

/// Where a message goes: a rank, or an `Option` of one. A send to `None` completes at once.
///
/// ```no_run
/// fn pass_down(world: &swath::Communicator, token: u64) -> swath::Result<()> {
///     world.send(&token, world.rank().checked_sub(1), 0)
/// }
/// ```
pub trait Destination: Numbered {}

/// Where a message comes from: a rank, an `Option` of one, or [`Any`]. A receive from `None`
/// completes at once, with nothing.
///
/// ```no_run
/// fn await_token(world: &swath::Communicator, from: impl swath::Source) -> swath::Result<()> {
///     world.receive(&mut 0_u64, from, 0).map(drop)
/// }
/// ```
pub trait Source: Numbered {}

/// The tag that a receive asks for: a `u32`, or [`Any`].
///
/// ```no_run
/// fn has_mail(world: &swath::Communicator, tag: impl swath::Tag) -> swath::Result<bool> {
///     Ok(world.try_probe(swath::Any, tag)?.is_some())
/// }
/// ```
pub trait Tag: Numbered {}

impl Destination for usize {}
impl Destination for Option<usize> {}
impl Source for usize {}
impl Source for Option<usize> {}
impl Source for Any {}
impl Tag for u32 {}
impl Tag for Any {}

impl Numbered for usize {
    #[inline(always)]
    fn number(self, channel: &Channel) -> Result<i32> {
        self.try_into().map_err(|_| no_such_rank(channel, self))
    }
}

impl Numbered for Option<usize> {
    #[inline(always)]
    fn number(self, channel: &Channel) -> Result<i32> {
        self.map_or(Ok(PROC_NULL), |rank| rank.number(channel))
    }
}

impl Numbered for u32 {
    #[inline(always)]
    fn number(self, _: &Channel) -> Result<i32> {
        self.try_into().map_err(|_| no_such_tag(self))
    }
}

impl Numbered for Any {
    #[inline(always)]
    fn number(self, _: &Channel) -> Result<i32> {
        Ok(ANY)
    }
}

/// The engine's numbers for a peer and a tag.
#[inline(always)]
pub(crate) fn numbers(
    channel: &Channel,
    peer: impl Numbered,
    tag: impl Numbered,
) -> Result<(i32, i32)> {
    Ok((peer.number(channel)?, tag.number(channel)?))
}
