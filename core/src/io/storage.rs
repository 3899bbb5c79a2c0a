//! One process's descriptor of a file. Its calls go on after a signal or a short transfer, and
//! their errors name the path.

use std::fmt::Display;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::sync::{Mutex, OnceLock};
use std::{fs, io};

use super::mode::AccessMode;
use crate::error::{Error, ErrorClass, Result};

pub(super) const CACHE_LINE: usize = 64;

pub(super) struct Storage {
    pub(super) file: fs::File,
    pub(super) path: PathBuf,
    /// Whether the descriptor can read, which sieving needs even in a write-only file.
    pub(super) is_readable: bool,
    /// Held with every lock on the file, since those do not exclude this process's own threads.
    pub(super) locking: Mutex<()>,
    is_dirty: AtomicBool,
    /// The kernel reports lost data only once, but no later sync may acknowledge it.
    sync_failure: OnceLock<Error>,
}

/// An error that happened while trying to `act` on `path`.
pub(super) fn cannot(act: impl Display, path: &Path, cause: impl Into<Error>) -> Error {
    let cause = cause.into();
    let error = Error::new(cause.class(), format!("cannot {act} {}: {cause}", path.display()));
    cause.foreign_code().into_iter().fold(error, Error::with_foreign_code)
}

pub fn delete(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| cannot("delete", path, cause))
}

/// Room in `buffer` for the file's `length` bytes from `at`. It starts at the same place in a cache
/// line as they do, because the kernel's copy can otherwise take eight times as long (row read-all).
/// The same arguments give the same room again.
pub(super) fn grown(buffer: &mut Vec<u8>, at: u64, length: usize) -> Result<&mut [u8]> {
    if let Some(more) = length.saturating_add(CACHE_LINE).checked_sub(buffer.len()) {
        buffer.try_reserve_exact(more).map_err(|_| {
            Error::new(
                ErrorClass::NoMemory,
                format!("no memory for a file buffer of {length} bytes"),
            )
        })?;
        buffer.resize(buffer.len() + more, 0);
    }
    let start = (at as usize).wrapping_sub(buffer.as_ptr().addr()) % CACHE_LINE;
    Ok(&mut buffer[start..][..length])
}

impl Storage {
    pub(super) fn new(file: fs::File, path: &Path, is_readable: bool) -> Self {
        Self {
            file,
            path: path.into(),
            is_readable,
            locking: Mutex::new(()),
            is_dirty: false.into(),
            sync_failure: OnceLock::new(),
        }
    }

    /// Opens the file, and creates it with `permissions` if `mode` says so. Tells whether it did.
    pub(super) fn create(path: &Path, mode: AccessMode, permissions: u32) -> Result<(Self, bool)> {
        let mut options = fs::File::options();
        options.mode(permissions).create(mode.has(AccessMode::CREATE));
        match Self::open_with(options.clone().create_new(mode.has(AccessMode::CREATE)), path, mode)
        {
            Err(error)
                if error.class() == ErrorClass::FileExists && !mode.has(AccessMode::EXCLUSIVE) =>
            {
                Ok((Self::open_with(&mut options, path, mode)?, false))
            }
            opened => Ok((opened?, mode.has(AccessMode::CREATE))),
        }
    }

    pub(super) fn open(path: &Path, mode: AccessMode) -> Result<Self> {
        Self::open_with(&mut fs::File::options(), path, mode)
    }

    fn open_with(options: &mut fs::OpenOptions, path: &Path, mode: AccessMode) -> Result<Self> {
        let mut open = |reads| {
            let file = options.read(reads).write(mode.is_writable()).open(path)?;
            match file.metadata()?.is_dir() {
                true => Err(io::Error::from_raw_os_error(libc::EISDIR)),
                false => Ok(Self::new(file, path, reads)),
            }
        };
        let is_denied = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
        let opened = match open(true) {
            Err(cause) if is_denied(&cause) && mode.has(AccessMode::WRITE_ONLY) => open(false),
            opened => opened,
        };
        opened.map_err(|cause| cannot("open", path, cause))
    }

    pub(super) fn cannot(&self, act: impl Display, cause: impl Into<Error>) -> Error {
        cannot(act, &self.path, cause)
    }

    /// Returns how many bytes it read, which are fewer only at the end of the file.
    pub(super) fn read(&self, at: u64, into: &mut [u8]) -> Result<usize> {
        let (mut done, length) = (0, into.len());
        while done < length {
            match self.file.read_at(&mut into[done..], at + done as u64) {
                Ok(0) => break,
                Ok(bytes) => done += bytes,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => {
                    return Err(
                        self.cannot(format_args!("read {length} bytes at offset {at} of"), cause)
                    );
                }
            }
        }
        Ok(done)
    }

    /// Adds to `written` the bytes that it wrote, even if it then fails.
    pub(super) fn write(&self, at: u64, from: &[u8], written: &mut usize) -> Result<()> {
        let (mut done, length) = (0, from.len());
        let result = loop {
            match self.file.write_at(&from[done..], at + done as u64) {
                Ok(0) if done < length => break Err(io::ErrorKind::WriteZero.into()),
                Ok(bytes) => done += bytes,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => break Err(cause),
            }
            if done == length {
                break Ok(());
            }
        };
        *written += done;
        self.is_dirty.store(true, Release);
        result.map_err(|cause: io::Error| {
            self.cannot(format_args!("write {length} bytes at offset {at} of"), cause)
        })
    }

    pub(super) fn size(&self) -> Result<u64> {
        Ok(self.metadata()?.len())
    }

    /// The file system's preferred length of a call. Lustre gives its stripe, and GPFS its block.
    pub(super) fn block_size(&self) -> Result<u64> {
        Ok(self.metadata()?.blksize())
    }

    fn metadata(&self) -> Result<fs::Metadata> {
        self.file.metadata().map_err(|cause| self.cannot("measure", cause))
    }

    pub(super) fn set_size(&self, size: u64) -> Result<()> {
        let resized = self.file.set_len(size);
        self.is_dirty.store(true, Release);
        resized.map_err(|cause| self.cannot("resize", cause))
    }

    /// Where the file system cannot reserve space, the C library writes to each block.
    pub(super) fn preallocate(&self, size: u64) -> Result<()> {
        let mut code = if size == 0 { 0 } else { libc::EINTR };
        while code == libc::EINTR {
            // SAFETY: the call touches no memory.
            code = unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) };
        }
        self.is_dirty.store(true, Release);
        match code {
            0 => Ok(()),
            _ => Err(self.cannot("preallocate", io::Error::from_raw_os_error(code))),
        }
    }

    /// Writes back what this process has changed since the last time.
    pub(super) fn sync(&self) -> Result<()> {
        // A device has nothing to write back, and calls that invalid.
        if self.is_dirty.swap(false, AcqRel)
            && let Err(cause) = self.file.sync_all()
            && cause.kind() != io::ErrorKind::InvalidInput
        {
            self.sync_failure.get_or_init(|| self.cannot("sync", cause));
        }
        self.sync_failure.get().cloned().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_placed_as_its_bytes_are_in_the_file_and_can_be_found_again() {
        let mut buffer = Vec::new();
        for (at, length) in [(0, 1 << 20), (24, 1 << 20), (63, 0), (5 << 40 | 1, 3 << 20), (7, 9)] {
            let room = grown(&mut buffer, at, length).unwrap().as_ptr_range();
            assert_eq!(room.start.addr() % CACHE_LINE, at as usize % CACHE_LINE);
            assert_eq!(room.end.addr() - room.start.addr(), length);
            assert_eq!(grown(&mut buffer, at, length).unwrap().as_ptr_range(), room);
        }
        assert_eq!(grown(&mut buffer, 0, usize::MAX).unwrap_err().class(), ErrorClass::NoMemory);
    }
}
