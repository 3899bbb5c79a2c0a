//! Which calls lock the bytes that they touch.
//!
//! A sieved write reads a range, changes parts of it and writes all of it back. That would undo
//! another write to its holes, so wherever anyone sieves, every write takes a lock. Elsewhere none
//! does, since a lock on a cluster's file system costs a round trip.
//!
//! Other groups may have the file open too. So a group that sieves holds a shared lock on one
//! marker, a byte beyond all data, and a group that writes without locks holds another. It takes its
//! own marker before it looks at the other, and does neither of the two things if that is held.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{MutexGuard, PoisonError};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_UNLCK, F_WRLCK, c_int};

use super::group::FileGroup;
use super::mode::Direction;
use super::storage::{CACHE_LINE, Storage, grown};
use crate::error::Result;

/// All data lies below this offset, and the bytes above it are only ever locked.
pub(super) const OFFSET_LIMIT: u64 = i64::MAX as u64 - (1 << 33);
const SIEVING_MARKER: u64 = OFFSET_LIMIT;
const UNLOCKED_MARKER: u64 = OFFSET_LIMIT + 1;
const FIRST_PROBE: u64 = OFFSET_LIMIT + 2;

const NFS: u32 = 0x6969;
/// ext4, XFS, Btrfs, tmpfs, overlay, ZFS and GPFS, by `statfs`: whoever sees a file sees its locks.
const WITH_GLOBAL_LOCKS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0x4750_4653];

/// Returns the kind of lock that the kernel leaves in its argument.
fn control(storage: &Storage, command: c_int, kind: c_int, range: Range<u64>) -> io::Result<c_int> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: (range.end - range.start) as _,
        l_pid: 0,
    };
    // SAFETY: these commands take a pointer to one `flock`.
    while unsafe { libc::fcntl(storage.file.as_raw_fd(), command, &raw mut lock) } != 0 {
        let cause = io::Error::last_os_error();
        if cause.kind() != io::ErrorKind::Interrupted {
            return Err(cause);
        }
    }
    Ok(lock.l_type.into())
}

fn try_lock(storage: &Storage, kind: c_int, byte: u64) -> bool {
    control(storage, F_OFD_SETLK, kind, byte..byte + 1).is_ok()
}

fn is_held(storage: &Storage, byte: u64) -> io::Result<bool> {
    Ok(control(storage, F_OFD_GETLK, F_WRLCK, byte..byte + 1)? != F_UNLCK)
}

/// A lock on some bytes, which lasts until it drops.
pub(super) struct Lock<'a> {
    storage: &'a Storage,
    range: Range<u64>,
    _threads: MutexGuard<'a, ()>,
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // A failure leaves the lock until the file is closed, and a sync reports lost data.
        let _ = control(self.storage, F_OFD_SETLK, F_UNLCK, self.range.clone());
    }
}

/// What a group has found out about a file's locks, and how it uses them now.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Locking {
    /// The ranks can write the file, and each sees the locks of the others.
    pub(super) works: bool,
    /// Those of a group on another host might go unseen, so this one never sieves.
    may_be_local: bool,
    /// The marker that the group holds.
    marker: Option<u64>,
    /// NFS brings a host's cache up to date only when that host takes or drops a lock.
    is_nfs: bool,
    locks_reads: bool,
    locks_writes: bool,
    pub(super) sieves: bool,
}

impl Locking {
    /// Collective. Some mounts grant every lock but keep it to their host, so rank 0 takes one
    /// and the others look for it.
    pub(super) fn new(storage: &Storage, group: &FileGroup, is_writable: bool) -> Result<Self> {
        let kind = rustix::fs::fstatfs(&storage.file).map_or(0, |it| it.f_type as u32);
        let unknown = Self { is_nfs: kind == NFS, ..Self::default() };
        if !is_writable {
            return Ok(unknown);
        }
        let random = FIRST_PROBE + (RandomState::new().hash_one(()) >> 32);
        let is_taken = group.is_leader() && try_lock(storage, F_WRLCK, random);
        let byte = group.broadcast(random)?;
        let is_seen = is_taken || (!group.is_leader() && is_held(storage, byte).unwrap_or(false));
        let works = !group.any(!is_seen)?;
        if is_taken {
            try_lock(storage, F_UNLCK, byte);
        }
        let may_be_local = !WITH_GLOBAL_LOCKS.contains(&kind) && !group.spans_hosts();
        // Even a lock that stays on its host stops NFS from widening a write to a whole page.
        let locks = unknown.is_nfs
            && (works
                || (try_lock(storage, F_WRLCK, random) && try_lock(storage, F_UNLCK, random)));
        Self { works, may_be_local, locks_reads: locks, locks_writes: locks, ..unknown }
            .choose(storage, group, false)
    }

    /// Collective, once no rank has an access under way. Sieves if any rank has `wanted` that.
    pub(super) fn choose(self, storage: &Storage, group: &FileGroup, wanted: bool) -> Result<Self> {
        if !self.works {
            return Ok(self);
        }
        let sieves = group.any(wanted && !self.may_be_local)?;
        let (own, other) = if sieves {
            (SIEVING_MARKER, UNLOCKED_MARKER)
        } else {
            (UNLOCKED_MARKER, SIEVING_MARKER)
        };
        if self.marker == Some(own) {
            return Ok(self);
        }
        // Every rank holds the marker, since any of them may be the last to close the file.
        if self.marker.is_some() {
            try_lock(storage, F_UNLCK, other);
            group.agree(Ok(()))?;
        }
        let claim = || {
            let is_free =
                try_lock(storage, F_RDLCK, own) && is_held(storage, other).is_ok_and(|it| !it);
            if !is_free {
                try_lock(storage, F_UNLCK, own);
            }
            is_free
        };
        let is_granted = group.broadcast(u8::from(group.is_leader() && claim()))? != 0;
        if is_granted {
            try_lock(storage, F_RDLCK, own);
        }
        Ok(Self {
            marker: is_granted.then_some(own),
            locks_writes: sieves || !is_granted || self.is_nfs,
            sieves: sieves && is_granted && storage.is_readable,
            ..self
        })
    }

    /// Makes this host forget what it has cached of a file on NFS.
    pub(super) fn revalidate(self, storage: &Storage) {
        if self.is_nfs && try_lock(storage, F_RDLCK, FIRST_PROBE) {
            try_lock(storage, F_UNLCK, FIRST_PROBE);
        }
    }
}

/// A local file system copies a write under a lock on the whole file. A rank that loads its bytes
/// first does the slow half of that copy while another holds the lock (row write-all/65536).
fn load_into_cache(bytes: &[u8]) {
    /// This much stays in a core's own cache.
    const MOST: usize = 256 << 10;
    for byte in bytes[..bytes.len().min(MOST)].iter().step_by(CACHE_LINE) {
        // SAFETY: a reference can be read. The read is volatile, so that it is made.
        unsafe { std::ptr::read_volatile(byte) };
    }
}

/// A file whose every call takes the lock that it needs.
#[derive(Clone, Copy)]
pub(super) struct Guarded<'a> {
    pub(super) storage: &'a Storage,
    pub(super) locking: Locking,
    /// Other ranks are making calls at the same time.
    pub(super) is_contended: bool,
}

impl<'a> Guarded<'a> {
    /// Locks all the bytes of an atomic access, and gives the file for the calls within them.
    pub(super) fn atomically(
        self,
        direction: Direction,
        range: Range<u64>,
    ) -> Result<(Option<Lock<'a>>, Self)> {
        let within = Locking { locks_reads: false, locks_writes: false, ..self.locking };
        Ok((self.lock_if(self.locking.works, direction, range)?, Self { locking: within, ..self }))
    }

    fn lock_if(
        self,
        is_needed: bool,
        direction: Direction,
        range: Range<u64>,
    ) -> Result<Option<Lock<'a>>> {
        if !is_needed || range.is_empty() {
            return Ok(None);
        }
        let Self { storage, .. } = self;
        let threads = storage.locking.lock().unwrap_or_else(PoisonError::into_inner);
        let kind = if direction == Direction::Read { F_RDLCK } else { F_WRLCK };
        control(storage, F_OFD_SETLKW, kind, range.clone())
            .map_err(|cause| storage.cannot(format_args!("lock bytes {range:?} of"), cause))?;
        Ok(Some(Lock { storage, range, _threads: threads }))
    }

    fn lock(self, direction: Direction, at: u64, length: usize) -> Result<Option<Lock<'a>>> {
        let Locking { locks_reads, locks_writes, .. } = self.locking;
        let is_needed = if direction == Direction::Read { locks_reads } else { locks_writes };
        self.lock_if(is_needed, direction, at..at + length as u64)
    }

    pub(super) fn read(self, at: u64, into: &mut [u8]) -> Result<usize> {
        let _lock = self.lock(Direction::Read, at, into.len())?;
        self.storage.read(at, into)
    }

    pub(super) fn write(self, at: u64, from: &[u8], written: &mut usize) -> Result<()> {
        if self.is_contended {
            load_into_cache(from);
        }
        let _lock = self.lock(Direction::Write, at, from.len())?;
        self.storage.write(at, from, written)
    }

    /// A sieved write: reads `range` into `buffer`, lets `change` fill parts of it, and writes it back.
    pub(super) fn modify(
        self,
        range: Range<u64>,
        buffer: &mut Vec<u8>,
        change: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        debug_assert!(self.locking.sieves);
        let bytes = grown(buffer, range.start, (range.end - range.start) as usize)?;
        let _lock = self.lock(Direction::Write, range.start, bytes.len())?;
        let found = self.storage.read(range.start, bytes)?;
        bytes[found..].fill(0);
        change(bytes);
        self.storage.write(range.start, bytes, &mut 0)
    }
}
