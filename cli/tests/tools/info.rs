use crate::{assert_mentions, swath};

#[test]
fn info_lists_every_transport_and_the_choice() {
    let printed = swath(&[], &["info"]);
    assert!(printed.succeeded);
    let phrases = ["shm    usable", "ofi    usable", "tcp", "127.0.0.1", "\nverbs ", "a host: shm"];
    assert_mentions(&printed.out, &phrases);
}

#[test]
fn info_follows_the_settings_and_gives_the_reason() {
    let printed = swath(&["SWATH_TRANSPORT= OFI", "FI_PROVIDER=tcp"], &["info"]);
    assert_mentions(&printed.out, &["a host: ofi/tcp", "on lo, because SWATH_TRANSPORT is ofi"]);
}

#[test]
fn info_says_why_a_transport_is_unusable() {
    let printed = swath(&["SWATH_LIBFABRIC=/nowhere/libfabric.so"], &["info"]);
    assert!(printed.succeeded);
    assert_mentions(&printed.out, &["ofi    unusable", "/nowhere/libfabric.so", "a host: shm"]);
}

#[test]
fn info_refuses_a_mistyped_transport() {
    let printed = swath(&["SWATH_TRANSPORT=infiniband"], &["info"]);
    assert!(!printed.succeeded);
    assert_mentions(&printed.errors, &["SWATH_TRANSPORT", "infiniband", "auto, shm, ofi or verbs"]);
}
