//! This rank's membership of its host: joining, mapping rings, sleeping, and who has gone.
//!
//! Each member holds a lock on one byte of the shared memory's first file. The kernel drops it when
//! the process ends, and only then, so a stopped or busy rank is never taken for dead.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};
use rustix::thread::futex;

use super::cross_memory::{CrossMemory, Identity};
use super::exchange::Block;
use super::geometry::{DirectoryHead, Geometry, MEMBER_LIMIT, Member, RingHead};
use super::ring::Parts;
use super::segment::Segment;
use super::sleep_flag::{FRAME, Fences, ROOM};
use super::{LANES, WakeupSocket};
use crate::{Error, Mapping, Rank};

const PRESENT: u32 = 1;
/// How many members' locks one call tests, at a system call each. A death that one member finds is
/// recorded for all.
const CHECKED_AT_ONCE: usize = 16;

/// Why a member is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Fate {
    Left = 2,
    Died = 3,
    /// It lives, but no longer talks to this rank; see [`Host::give_up_on`].
    GaveUp = 4,
}

#[derive(Debug)]
pub struct Host {
    socket: WakeupSocket,
    /// A peer reads this to learn whether it can reach our memory.
    _name: Box<u64>,
    segment: Segment,
    directory: Mapping,
    ranks: Vec<Rank>,
    pub(super) own: usize,
    pub(super) fences: Fences,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Each end of a ring is handed out once: `(lane, peer, direction)`.
    opened: HashSet<(usize, usize, Direction)>,
    /// By lane and peer. A block stays mapped for as long as the host.
    blocks: HashMap<(usize, usize), Arc<Block>>,
    next_checked: usize,
    reported: HashSet<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    To,
    From,
}

impl Host {
    /// For the first of `ranks`, which ascend: makes the memory and sends it to the others.
    /// `others` are the names of their wakeup sockets.
    pub fn create(
        socket: WakeupSocket,
        key: u64,
        ranks: Vec<Rank>,
        others: &[u64],
    ) -> Result<Arc<Self>, Error> {
        if ranks.len() > MEMBER_LIMIT {
            return Err(Error::new(format!("more than {MEMBER_LIMIT} ranks share this host")));
        }
        let segment = Segment::create(Geometry::new(ranks.len()))?;
        let host = Self::enter(socket, segment, ranks, 0)?;
        others
            .iter()
            .try_for_each(|&name| host.socket.send_files(name, key, &host.segment.files))?;
        Ok(host)
    }

    /// For the other ranks: waits for the memory, until `may_wait` returns an error.
    pub fn join(
        socket: WakeupSocket,
        key: u64,
        ranks: Vec<Rank>,
        own: Rank,
        mut may_wait: impl FnMut() -> Result<(), Error>,
    ) -> Result<Arc<Self>, Error> {
        let own = ranks.binary_search(&own).expect("a rank is on its own host");
        let geometry = Geometry::new(ranks.len());
        loop {
            match socket.receive_files(key)? {
                Some(files) => return Self::enter(socket, Segment { files, geometry }, ranks, own),
                None => may_wait()?,
            }
        }
    }

    fn enter(
        socket: WakeupSocket,
        segment: Segment,
        ranks: Vec<Rank>,
        own: usize,
    ) -> Result<Arc<Self>, Error> {
        let directory = segment.map_directory()?;
        lock_byte(segment.files[0].as_fd(), own)
            .map_err(Error::during("cannot lock shared memory"))?;
        // SAFETY: `own` is a position in `ranks`.
        let member = unsafe { member_at(&directory, own) };
        let fences = Fences::register(&member.sleep_flag);
        let _name = Box::new(socket.name());
        member.socket.store(socket.name(), Relaxed);
        member.process.store(std::process::id(), Relaxed);
        member.name_address.store((&raw const *_name).expose_provenance() as u64, Relaxed);
        member.fate.store(PRESENT, Release); // only now may others test the lock
        let state = Mutex::default();
        Ok(Arc::new(Self { socket, _name, segment, directory, ranks, own, fences, state }))
    }

    /// The position of `rank` among the members, if it is one.
    pub fn position_of(&self, rank: Rank) -> Option<usize> {
        self.ranks.binary_search(&rank).ok()
    }

    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    pub(super) fn member(&self, position: usize) -> &Member {
        assert!(position < self.ranks.len());
        // SAFETY: checked above.
        unsafe { member_at(&self.directory, position) }
    }

    fn head(&self) -> &DirectoryHead {
        // SAFETY: the directory starts with its head, which is valid as zeros.
        unsafe { self.directory.base().cast().as_ref() }
    }

    /// Finds a ring to or from `peer`, and maps the pair's block if it is new. A ring has one
    /// producer and one consumer, so this panics if it has given out the same end before.
    pub(super) fn open_ring(
        &self,
        lane: usize,
        direction: Direction,
        peer: usize,
    ) -> Result<(Arc<Block>, NonNull<RingHead>, Parts), Error> {
        assert!(lane < LANES && peer < self.ranks.len());
        let (geometry, mut state) =
            (self.segment.geometry, self.state.lock().expect("not poisoned"));
        let block = match state.blocks.entry((lane, peer)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let memory = self.segment.map_block(geometry.block_number(lane, self.own, peer))?;
                // SAFETY: `map_block` maps `block_bytes`.
                let block = unsafe { Block::new(memory, geometry, (self.own < peer).into()) };
                place.insert(Arc::new(block)).clone()
            }
        };
        assert!(state.opened.insert((lane, peer, direction)), "a ring's end is opened once");
        let head = self.ring_head(&block, direction, peer);
        // SAFETY: the block holds the whole ring.
        Ok((block, head, unsafe { geometry.ring_parts(head) }))
    }

    fn ring_head(&self, block: &Block, direction: Direction, peer: usize) -> NonNull<RingHead> {
        // The ring from the lower position to the higher comes second.
        let is_second = if direction == Direction::To { self.own < peer } else { peer < self.own };
        let offset = usize::from(is_second) * self.segment.geometry.ring_bytes();
        // SAFETY: a block starts with two rings.
        unsafe { block.memory.base().add(offset).cast() }
    }

    /// Access to the memory of `peer`, which has joined, through the pair's `block`.
    ///
    /// # Safety
    /// The host outlives the result.
    pub(super) unsafe fn cross_memory(&self, block: &Block, peer: usize) -> CrossMemory {
        let member = self.member(peer);
        let (process, address) =
            (member.process.load(Relaxed) as _, member.name_address.load(Relaxed));
        let identity = Identity { process, address, secret: member.socket.load(Relaxed) };
        // SAFETY: the host keeps the block mapped.
        unsafe {
            let pieces =
                |direction| NonNull::from(&self.ring_head(block, direction, peer).as_ref().pieces);
            CrossMemory::new(identity, [Direction::From, Direction::To].map(pieces))
        }
    }

    /// Wakes `member` if it sleeps until `event`, which the caller has just caused.
    #[cold]
    pub(super) fn wake(&self, member: &Member, event: u32) {
        if member.sleep_flag.take(event) {
            self.socket.wake(member.socket.load(Relaxed));
        }
    }

    /// Asks to be woken by a frame and, if `for_room`, by a peer reading its ring. The caller
    /// polls once more, and may then sleep on [`Host::descriptor`].
    pub fn set_sleep_flag(&self, for_room: bool) {
        let events = if for_room { FRAME | ROOM } else { FRAME };
        self.member(self.own).sleep_flag.set(events, self.fences);
    }

    pub fn clear_sleep_flag(&self) {
        self.member(self.own).sleep_flag.clear();
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Makes [`Host::descriptor`] readable.
    pub fn wake_self(&self) {
        self.socket.wake(self.socket.name());
    }

    pub fn drain_wakeups(&self) {
        self.socket.drain();
    }

    /// Tells the others that this rank has finalized. Its frames stay readable.
    pub fn leave(&self) {
        self.record_fate(self.own, Fate::Left);
    }

    /// Tells `rank`, if it is a member, that this rank treats it as lost. It would otherwise wait
    /// for ever on a ring that nobody reads.
    pub fn give_up_on(&self, rank: Rank) {
        if let Some(position) = self.position_of(rank) {
            self.member(position).given_up_by[self.own / 64]
                .fetch_or(1 << (self.own % 64), Release);
            fence(SeqCst); // before our buffers are reused; see `Sender::is_given_up`
        }
    }

    pub(super) fn is_given_up_by(&self, position: usize) -> bool {
        self.member(self.own).given_up_by[position / 64].load(Acquire) >> (position % 64) & 1 != 0
    }

    fn record_fate(&self, position: usize, fate: Fate) {
        let recorded = &self.member(position).fate;
        if recorded.compare_exchange(PRESENT, fate as u32, AcqRel, Relaxed).is_ok() {
            let departures = &self.head().departures;
            // The release is acquired by `departures` and `await_empty`.
            if departures.fetch_add(1, Release) as usize + 1 == self.ranks.len() {
                let _ = futex::wake(departures, futex::Flags::empty(), i32::MAX as u32);
            }
        }
    }

    /// Whether every member has ended. If not, sleeps until then, for at most `limit`.
    pub fn await_empty(&self, limit: Duration) -> bool {
        let (departures, limit) = (&self.head().departures, limit.try_into().unwrap_or_default());
        let is_all = |count: u32| count as usize == self.ranks.len();
        let seen = departures.load(Acquire);
        if !is_all(seen) {
            let _ = futex::wait(departures, futex::Flags::empty(), seen, Some(&limit));
        }
        is_all(departures.load(Acquire))
    }

    /// The members that have gone since the last call. Call it a few times a second.
    pub fn departures(&self) -> Vec<(Rank, Fate)> {
        let mut state = self.state.lock().expect("not poisoned");
        let members = self.ranks.len();
        for _ in 0..CHECKED_AT_ONCE.min(members) {
            state.next_checked = (state.next_checked + 1) % members;
            let position = (self.own + state.next_checked) % members;
            let present = self.member(position).fate.load(Acquire) == PRESENT;
            if present && position != self.own && self.is_unlocked(position) {
                self.record_fate(position, Fate::Died);
            }
        }
        let given_up_by = &self.member(self.own).given_up_by;
        let is_any_gone = self.head().departures.load(Acquire) != 0
            || given_up_by.iter().any(|word| word.load(Relaxed) != 0);
        let fate_of = |position: usize| {
            // Read first, so that we cannot miss a give-up that came before the member left.
            let recorded = self.member(position).fate.load(Acquire);
            if self.is_given_up_by(position) {
                return Some(Fate::GaveUp);
            }
            [Fate::Left, Fate::Died].into_iter().find(|&fate| fate as u32 == recorded)
        };
        (0..if is_any_gone { members } else { 0 })
            .filter_map(|position| Some((position, fate_of(position)?)))
            .filter(|&(position, _)| state.reported.insert(position))
            .map(|(position, fate)| (self.ranks[position], fate))
            .collect()
    }

    /// Whether `rank` is another member that has neither left nor died. This takes a system call.
    pub fn is_running(&self, rank: Rank) -> bool {
        self.position_of(rank).is_some_and(|position| {
            self.member(position).fate.load(Acquire) == PRESENT && !self.is_unlocked(position)
        })
    }

    pub(super) fn is_unlocked(&self, position: usize) -> bool {
        let byte = Flock {
            start: position as u64,
            length: 1,
            pid: None,
            typ: FlockType::WriteLock,
            offset_type: FlockOffsetType::Set,
        };
        matches!(fcntl_getlk(&self.segment.files[0], &byte), Ok(None))
    }
}

/// # Safety
/// The directory has a member at `position`.
unsafe fn member_at(directory: &Mapping, position: usize) -> &Member {
    // SAFETY: members follow the head, and are atomics that are valid as zeros.
    unsafe {
        directory.base().cast::<DirectoryHead>().add(1).cast::<Member>().add(position).as_ref()
    }
}

/// This is a POSIX record lock, because a forked child would keep any other kind alive.
fn lock_byte(file: BorrowedFd<'_>, position: usize) -> std::io::Result<()> {
    let lock = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: position as _,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open and `lock` outlives the call.
    match unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&file), libc::F_SETLK, &lock) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
