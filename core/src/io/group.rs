//! The ranks that have a file open, and the small agreements among them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::slice;
use std::sync::OnceLock;

use swath_progress::Channel;

use crate::communicator::creation::duplicate;
use crate::element::Element;
use crate::error::{Error, ErrorClass, Result};
use crate::handler::ErrorHandler;
use crate::instance::runtime::Runtime;
use crate::{Communicator, Reduction};

/// The classes that one rank can pass on to the others. Any other arrives as the first.
const CLASSES: &[ErrorClass] = {
    use ErrorClass::*;
    &[
        Other,
        Access,
        AccessMode,
        Argument,
        BadFile,
        Conversion,
        FileExists,
        FileInUse,
        Io,
        NoMemory,
        NoSpace,
        NoSuchFile,
        Quota,
        ReadOnly,
        Type,
        Unsupported,
    ]
};

pub(super) fn lost_elsewhere() -> Error {
    Error::new(ErrorClass::PeerLost, "another rank has lost a peer")
}

pub(super) struct FileGroup {
    /// The file's own, or for one rank a communicator that is never used for a message.
    pub(super) communicator: Communicator,
    ranks_by_host: OnceLock<Vec<Vec<usize>>>,
}

impl FileGroup {
    /// Collective.
    pub(super) fn new(parent: &Communicator) -> Result<Self> {
        parent.check_intra()?;
        let mut communicator = parent.clone();
        if parent.size() > 1 {
            communicator = duplicate(parent)?;
            communicator.set_error_handler(ErrorHandler::Return);
        }
        Ok(Self { communicator, ranks_by_host: OnceLock::new() })
    }

    pub(super) fn rank(&self) -> usize {
        self.communicator.rank()
    }

    pub(super) fn size(&self) -> usize {
        self.communicator.size()
    }

    /// Rank 0 does what must be done only once.
    pub(super) fn is_leader(&self) -> bool {
        self.rank() == 0
    }

    fn hosts(&self) -> impl Iterator<Item = u32> {
        self.communicator.channel().members.iter().map(|rank| Runtime::get().cluster.host_of(rank))
    }

    pub(super) fn spans_hosts(&self) -> bool {
        let mut hosts = self.hosts();
        let first = hosts.next();
        hosts.any(|host| Some(host) != first)
    }

    pub(super) fn ranks_by_host(&self) -> &[Vec<usize>] {
        self.ranks_by_host.get_or_init(|| {
            let mut hosts = BTreeMap::<_, Vec<_>>::new();
            self.hosts()
                .enumerate()
                .for_each(|(rank, host)| hosts.entry(host).or_default().push(rank));
            // Each job numbers the hosts in its own way.
            let mut hosts = Vec::from_iter(hosts.into_values());
            hosts.sort_unstable();
            hosts
        })
    }

    /// A channel for a collective's own messages: once any member is lost, all of them fail.
    pub(super) fn exchange_channel(&self) -> Result<Channel> {
        let (own, mut hasher) = (self.communicator.channel(), DefaultHasher::new());
        (own.context, "two-phase").hash(&mut hasher);
        let context = own.context.derive(hasher.finish()).for_collectives();
        Ok(own.engine.channel(context, own.members.clone(), own.rank, own.owner.clone())?)
    }

    fn reduce(&self, values: &mut [u64], reduction: &Reduction<u64>) -> Result<()> {
        if self.size() == 1 { Ok(()) } else { self.communicator.all_reduce(values, reduction) }
    }

    pub(super) fn any(&self, holds: bool) -> Result<bool> {
        let mut any = [holds.into()];
        self.reduce(&mut any, &Reduction::max()).map(|()| any[0] != 0)
    }

    /// The sum of the lower ranks' values, and the sum of all.
    pub(super) fn sums(&self, value: u64) -> Result<(u64, u64)> {
        let (mut through_own, mut all) = ([value], [value]);
        if self.size() > 1 {
            self.communicator.scan(&mut through_own, &Reduction::sum())?;
        }
        self.reduce(&mut all, &Reduction::sum())?;
        Ok((through_own[0].wrapping_sub(value), all[0]))
    }

    /// The leader's value.
    pub(super) fn broadcast<T: Element>(&self, mut value: T) -> Result<T> {
        if self.size() > 1 {
            self.communicator.broadcast(slice::from_mut(&mut value), 0)?;
        }
        Ok(value)
    }

    /// Waits for all ranks, and fails unless they give the same `value` for the argument `name`.
    pub(super) fn check_same(&self, name: &str, value: u64) -> Result<()> {
        let mut extremes = [value, !value];
        self.reduce(&mut extremes, &Reduction::max())?;
        match extremes[0] == !extremes[1] {
            true => Ok(()),
            false => Err(Error::new(ErrorClass::NotSame, format!("the ranks differ in {name}"))),
        }
    }

    /// Waits for all ranks. If any has failed, the others get the error of the lowest such rank.
    pub(super) fn agree<T>(&self, result: Result<T>) -> Result<T> {
        // A rank that has lost a peer could not take part in passing on its words, so it has none.
        const LOSS: u64 = 0;
        let mut failed = [match &result {
            Ok(_) => u64::MAX,
            Err(error) if error.class() == ErrorClass::PeerLost => LOSS,
            Err(_) => self.rank() as u64 + 1,
        }];
        let agreed = self.reduce(&mut failed, &Reduction::min());
        if agreed.is_err() || failed[0] == u64::MAX || self.size() == 1 {
            return result.and_then(|value| agreed.map(|()| value));
        }
        let (Ok(error) | Err(error)) = match failed[0] {
            LOSS => Ok(lost_elsewhere()),
            next => self.error_of(next as usize - 1, result.as_ref().err()),
        };
        result.and(Err(error))
    }

    fn error_of(&self, rank: usize, own: Option<&Error>) -> Result<Error> {
        let mut text = own.map(Error::to_string).unwrap_or_default().into_bytes();
        let class = CLASSES.iter().position(|&class| Some(class) == own.map(Error::class));
        let code = own.and_then(Error::foreign_code).unwrap_or(0);
        let mut head = [class.unwrap_or(0) as i32, code, text.len() as i32];
        self.communicator.broadcast(&mut head, rank)?;
        let [class, code, length] = head;
        text.resize(length as usize, 0);
        self.communicator.broadcast(&mut text, rank)?;
        let cause = format!("on rank {rank}: {}", String::from_utf8_lossy(&text));
        let error = Error::new(CLASSES[class as usize], cause);
        Ok(if code == 0 { error } else { error.with_foreign_code(code) })
    }

    /// Has the leader `act`, and gives every rank its value or its error.
    pub(super) fn lead<T: Element + Default>(&self, act: impl FnOnce() -> Result<T>) -> Result<T> {
        self.broadcast(self.agree(self.is_leader().then(act).transpose())?.unwrap_or_default())
    }
}
