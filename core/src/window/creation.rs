//! Making a window. The ranks exchange their arguments, and those of each host map one segment.
//!
//! A host's first member makes an anonymous file, which the others open through `/proc`. Where
//! that fails, each rank keeps a segment of its own, and messages do the rest.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{MembarrierCommand, membarrier};

use super::exposed::Exposed;
use super::hints::Hints;
use super::links::Links;
use super::member::Member;
use super::raw_window::{Flavor, RawWindow};
use super::segment::{Entry, Geometry, Segment};
use super::server::Server;
use super::wire::encode_key;
use crate::communicator::creation::duplicate;
use crate::error::{Error, ErrorClass, Result};
use crate::handler::{ErrorHandler, Reporter};
use crate::info::Info;
use crate::instance::runtime::Runtime;
use crate::{Communicator, Reduction};

/// What one rank asks for.
#[derive(Debug, Clone, Copy)]
pub struct Arguments {
    /// Null, unless the window is created on the program's memory.
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

/// What one rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    address: u64,
    size: u64,
    /// Zero if the rank's arguments are bad.
    unit: u64,
    alignment: u64,
    allows_gaps: u64,
    has_membarrier: u64,
    /// From a first member: its process and descriptor, and the file's device and inode.
    file: [u64; 4],
}

/// A host's segment, and where each member's part lies if it is allocated there.
struct Host {
    /// The members' ranks in the window, in ascending order.
    members: Vec<usize>,
    offsets: Vec<usize>,
    segment: Segment,
}

impl RawWindow {
    /// Collective. A rank whose caller has found an error passes it, and all ranks fail.
    ///
    /// # Safety
    /// The memory of a created window may be read and written until the window is freed.
    pub unsafe fn new(
        parent: &Communicator,
        flavor: Flavor,
        arguments: Result<Arguments>,
        hints: Option<&Info>,
    ) -> Result<Self> {
        parent.check_intra()?;
        let (communicator, hints) = (duplicate(parent)?, Hints::new(hints));
        communicator.set_error_handler(ErrorHandler::Return);
        let members = members_of(&communicator, flavor);
        let is_first = members.len() > 1 && members[0] == communicator.rank();
        let file = is_first.then(|| memfd_create("swath-window", MemfdFlags::CLOEXEC).ok());
        let file = file.flatten().map(File::from);
        let cards = exchange_cards(&communicator, arguments, &hints, file.as_ref())?;
        let host = share(&communicator, flavor, &cards, members)?;
        // SAFETY: the caller's promise.
        let window = unsafe { Self::assemble(communicator, flavor, &cards, host, hints) }?;
        let started = if window.is_served { window.server.start() } else { Ok(()) };
        // The ranks wait here for the table too.
        agree(&window.communicator, started.and_then(|()| window.serve_in_background()))?;
        Ok(window)
    }

    /// # Safety
    /// As for [`RawWindow::new`].
    unsafe fn assemble(
        communicator: Communicator,
        flavor: Flavor,
        cards: &[Card],
        Host { members, offsets, segment }: Host,
        hints: Hints,
    ) -> Result<Self> {
        let entry = |rank: usize| {
            let (Card { address, size, unit, .. }, member) =
                (cards[rank], members.binary_search(&rank).ok());
            let offset = member.filter(|_| flavor.is_allocated()).map(|it| offsets[it] as u64);
            let member = member.map_or(Entry::ELSEWHERE, |it| it as u64);
            Entry { size, unit, place: offset.unwrap_or(address), key: Entry::NO_KEY, member }
        };
        let own = entry(communicator.rank());
        let position = own.member().expect("a rank is on its own host");
        // SAFETY: the server keeps the segment, and the caller vouches for the program's memory.
        let exposed = unsafe {
            match flavor {
                Flavor::Dynamic => Exposed::default(),
                Flavor::Created => {
                    let base = std::ptr::with_exposed_provenance_mut(own.place as usize);
                    Exposed::whole(base, own.size as usize)
                }
                _ => Exposed::whole(segment.at(own.place), own.size as usize),
            }
        };
        let (parent, mut hasher) = (communicator.channel(), DefaultHasher::new());
        (parent.context, "window").hash(&mut hasher);
        let reporter = Reporter::new("window", "", ErrorHandler::Return);
        let context = parent.context.derive(hasher.finish());
        let channel =
            parent.engine.channel(context, parent.members.clone(), parent.rank, reporter)?;
        let has_membarrier = members.iter().all(|&rank| cards[rank].has_membarrier != 0);
        let member =
            Member { segment: segment.into(), position, engine: channel.engine, has_membarrier };
        let window = Self {
            is_served: cards.len() > if flavor.is_allocated() { members.len() } else { 1 },
            server: Server::new(channel.clone(), member.clone(), exposed),
            links: Links::new(channel.clone()),
            epochs: Default::default(),
            syncs: 0.into(),
            short_copies: 0.into(),
            closing: duplicate(&communicator)?,
            is_lingering: false.into(),
            communicator,
            channel,
            flavor,
            member,
            hints,
        };
        if flavor == Flavor::Created && members.len() > 1 {
            // SAFETY: the caller's promise, and the server revokes this with the rest.
            unsafe { window.channel.expose_on_host(own.place..own.place.saturating_add(own.size)) };
        }
        let is_spread = members.len() < cards.len() && flavor != Flavor::Dynamic;
        let keys = if is_spread { window.exchange_keys()? } else { Vec::new() };
        let with_key = |rank| match (entry(rank), keys.get(rank)) {
            (entry, Some(&[place, key])) if !window.channel.shares_memory_with(rank as u32) => {
                Entry { place, key, ..entry }
            }
            (entry, _) => entry,
        };
        if position == 0 {
            // SAFETY: the other members read it only after the collective that follows.
            unsafe { window.member.segment.fill_table((0..cards.len()).map(with_key)) };
        }
        Ok(window)
    }

    /// Collective. Every rank's address and key for RDMA.
    fn exchange_keys(&self) -> Result<Vec<[u64; 2]>> {
        let own = encode_key(self.server.register());
        let mut keys = vec![own; self.communicator.size()];
        self.communicator.all_gather(&[own], &mut keys).map(|()| keys)
    }
}

/// The ranks that should share this one's segment. `SWATH_TRANSPORT` can put the network between
/// the ranks of a host, but a shared window has to be shared.
fn members_of(communicator: &Communicator, flavor: Flavor) -> Vec<usize> {
    let (channel, cluster) = (communicator.channel(), Runtime::get().cluster);
    let is_member = |rank| {
        channel.shares_memory_with(rank)
            || flavor == Flavor::Shared && cluster.shares_host_with(channel.members.job_rank(rank))
    };
    (0..communicator.size()).filter(|&rank| is_member(rank as u32)).collect()
}

fn exchange_cards(
    communicator: &Communicator,
    arguments: Result<Arguments>,
    hints: &Hints,
    file: Option<&File>,
) -> Result<Vec<Card>> {
    let describe = |file: &File| {
        let found = file.metadata().ok()?;
        Some([std::process::id().into(), file.as_raw_fd() as u64, found.dev(), found.ino()])
    };
    let own = arguments.as_ref().map_or(Card::zeroed(), |arguments| Card {
        address: arguments.base.expose_provenance() as u64,
        size: arguments.size as u64,
        unit: arguments.unit as u64,
        alignment: hints.alignment.unwrap_or(0) as u64,
        allows_gaps: hints.allows_gaps().into(),
        has_membarrier: membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok().into(),
        file: file.and_then(describe).unwrap_or_default(),
    });
    let mut cards = vec![own; communicator.size()];
    communicator
        .all_gather::<u64>(bytemuck::cast_slice(&[own]), bytemuck::cast_slice_mut(&mut cards))?;
    arguments?;
    match cards.iter().position(|card| card.unit == 0) {
        Some(rank) => {
            Err(Error::new(ErrorClass::Argument, format!("rank {rank} gave a bad argument")))
        }
        None => Ok(cards),
    }
}

/// Collective. Maps the segment of `members`, or else one for this rank alone.
fn share(
    communicator: &Communicator,
    flavor: Flavor,
    cards: &[Card],
    members: Vec<usize>,
) -> Result<Host> {
    let is_partial = flavor == Flavor::Shared && members.len() < cards.len();
    let host = if is_partial { Ok(None) } else { Host::map(communicator, flavor, cards, members) };
    let is_shared = agree(communicator, host.as_ref().map(Option::is_some).map_err(Error::clone))?;
    if communicator.all_reduce_one(u8::from(is_shared), &Reduction::min())? == 1 {
        return Ok(host?.expect("every rank has one"));
    }
    if flavor == Flavor::Shared {
        let cause = "the ranks cannot share memory: they must be on one host, see each other in \
                     /proc, and have room under `ulimit -f` and `ulimit -n`";
        return Err(Error::new(ErrorClass::WindowShared, cause));
    }
    drop(host);
    let alone = Host::map(communicator, flavor, cards, vec![communicator.rank()]);
    Ok(agree(communicator, alone)?.expect("one member needs no file"))
}

/// Collective. If any rank has failed, all do. What fails here is a lack of memory or threads.
fn agree<T>(communicator: &Communicator, result: Result<T>) -> Result<T> {
    let own = if result.is_err() { communicator.rank() } else { usize::MAX };
    let failed = communicator.all_reduce_one(own, &Reduction::min());
    let (value, failed) = (result?, failed?);
    let cause = || format!("rank {failed} lacks the resources for its part of the window");
    if failed == usize::MAX { Ok(value) } else { Err(Error::new(ErrorClass::NoMemory, cause())) }
}

impl Host {
    /// `None` if the members' file cannot be used.
    fn map(
        communicator: &Communicator,
        flavor: Flavor,
        cards: &[Card],
        members: Vec<usize>,
    ) -> Result<Option<Self>> {
        let own = || members.iter().map(|&rank| &cards[rank]);
        let alignment =
            own().map(|it| it.alignment as usize).fold(rustix::param::page_size(), usize::max);
        // A part on pages of its own comes from the memory nearest to whoever touches it first.
        let is_packed = flavor == Flavor::Shared && own().any(|card| card.allows_gaps == 0);
        let (mut end, mut offsets) = (Geometry::new(cards.len(), members.len()).end(), Vec::new());
        for card in own().filter(|_| flavor.is_allocated()) {
            if offsets.is_empty() || !is_packed {
                end = end.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
            }
            offsets.push(end);
            end = end.saturating_add(card.size as usize);
        }
        check_memory(end)?;
        let file = (members.len() > 1).then(|| open(cards[members[0]].file, end));
        if matches!(file, Some(None)) {
            return Ok(None);
        }
        let job_rank = |&rank: &usize| communicator.channel().members.job_rank(rank as u32);
        let job_ranks: Box<[_]> = members.iter().map(job_rank).collect();
        communicator.channel().engine.watch(&job_ranks); // any may be lost while it holds a lock
        let segment =
            Segment::map(file.flatten().as_ref(), (end, alignment), cards.len(), job_ranks)?;
        Ok(Some(Self { members, offsets, segment }))
    }
}

/// The kernel maps any length, and would end the process only when it used the pages.
fn check_memory(length: usize) -> Result<()> {
    let host = rustix::system::sysinfo();
    let total = (host.totalram + host.totalswap) as usize * host.mem_unit as usize;
    if length > total {
        let cause = format!("the window needs {length} bytes on a host that has {total}");
        return Err(Error::new(ErrorClass::NoMemory, cause));
    }
    Ok(())
}

/// Every member sets the length, so that none has to wait for the first.
fn open([process, descriptor, device, inode]: [u64; 4], length: usize) -> Option<File> {
    // In another container, the same path names another process's file.
    let path = format!("/proc/{process}/fd/{descriptor}");
    fs::metadata(&path).ok().filter(|found| (found.dev(), found.ino()) == (device, inode))?;
    // Passing this limit would raise SIGXFSZ.
    (length as u64 <= getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)).then_some(())?;
    let file = File::options().read(true).write(true).open(&path).ok()?;
    file.set_len(length as u64).ok().map(|()| file)
}
