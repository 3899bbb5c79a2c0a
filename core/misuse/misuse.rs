//! Each case must fail with the errors beside it. After a compiler changes their wording,
//! `TRYBUILD=overwrite` writes them anew.

#[test]
fn safe_code_cannot_touch_a_buffer_in_flight_or_receive_an_invalid_value() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
