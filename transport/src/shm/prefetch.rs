//! Hints that overlap the cache misses of a burst. Elsewhere than on x86-64 and Arm they do nothing.

macro_rules! hint {
    ($name:ident, $x86:literal, $arm:literal) => {
        #[inline(always)]
        pub fn $name<T>(_line: *const T) {
            // SAFETY: a prefetch has no effect that a program can see.
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!($x86, in(reg) _line, options(nostack, readonly, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!($arm, in(reg) _line, options(nostack, readonly, preserves_flags));
            }
        }
    };
}

hint!(for_reading, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
hint!(for_writing, "prefetchw [{}]", "prfm pstl1keep, [{}]");
