//! What a ring does differently on some processors.

/// Whether a producer should take its slots back ahead of its frames. On AMD's Zen 5 that slows a
/// burst by a tenth (rows harvest and churn).
#[cfg(target_arch = "x86_64")]
pub(super) fn gains_by_claiming() -> bool {
    use std::sync::LazyLock;

    // Asked once, because in a virtual machine the question goes to the host.
    static SIGNATURE: LazyLock<u32> = LazyLock::new(|| std::arch::x86_64::__cpuid(1).eax);
    is_before_zen_5(*SIGNATURE)
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn gains_by_claiming() -> bool {
    true
}

/// No other maker's families reach as high.
#[cfg(target_arch = "x86_64")]
fn is_before_zen_5(signature: u32) -> bool {
    const ZEN_5: u32 = 0x1a;
    let (family, extended_family) = (signature >> 8 & 0xf, signature >> 20 & 0xff);
    family + extended_family < ZEN_5
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn signatures_are_told_apart_by_family() {
        let (skylake, zen_4, zen_5) = (0x0005_0654, 0x00a1_0f11, 0x00b0_0f21);
        assert_eq!([skylake, zen_4, zen_5].map(is_before_zen_5), [true, true, false]);
    }
}
