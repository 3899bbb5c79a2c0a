//! Zeroed memory that costs nothing until it is touched.

use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use crate::Error;

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Asks for huge pages for the whole pages of `memory`. It is only a hint.
pub fn prefer_huge_pages<T>(memory: *const [T]) {
    let start = memory.cast::<u8>();
    let skipped = start.align_offset(rustix::param::page_size());
    if let Some(length) = (memory.len() * size_of::<T>()).checked_sub(skipped) {
        let start = start.wrapping_add(skipped).cast_mut().cast();
        // SAFETY: the kernel checks the range, and the advice changes no contents.
        let _ = unsafe { madvise(start, length, Advice::LinuxHugepage) };
    }
}

/// A clause to follow a failure that the address-space limit may have caused. Empty without one.
pub(crate) fn address_limit_note() -> String {
    getrlimit(Resource::As).current.map_or_else(String::new, |bytes| {
        format!("; the address-space limit (`ulimit -v`) is {} KiB", bytes >> 10)
    })
}

/// A page-aligned mapping, which is unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    base: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to the process, and this type hands out only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn private(length: usize) -> Result<Self, Error> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        Self::adopt(unsafe { mmap_anonymous(null_mut(), length, ACCESS, flags) }, length)
    }

    pub fn shared(file: BorrowedFd<'_>, offset: u64, length: usize) -> Result<Self, Error> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let mapped = unsafe { mmap(null_mut(), length, ACCESS, MapFlags::SHARED, file, offset) };
        Self::adopt(mapped, length)
    }

    fn adopt(mapped: rustix::io::Result<*mut libc::c_void>, length: usize) -> Result<Self, Error> {
        let base = mapped.map_err(|cause| {
            Error::new(format!("cannot map {length} bytes: {cause}{}", address_limit_note()))
        })?;
        Ok(Self { base: NonNull::new(base.cast()).expect("mmap never returns null"), length })
    }

    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that we made, and its users hold `self`.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.length) };
    }
}
