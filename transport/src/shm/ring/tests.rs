use super::*;
use crate::Mapping;

const SLOTS: usize = 32;
const DATA_BYTES: usize = 1024;

/// The memory comes last, so that it is dropped after the ends.
fn ring() -> (Producer, Consumer, Mapping) {
    ring_of(DATA_BYTES)
}

fn ring_of(data_bytes: usize) -> (Producer, Consumer, Mapping) {
    let memory = Mapping::private(size_of::<Freed>() + SLOTS * LINE + data_bytes).unwrap();
    // SAFETY: the mapping is zeros, holds the three parts, and is returned with its only two ends.
    unsafe {
        let freed = memory.base().cast::<Freed>();
        let slots = freed.add(1).cast::<Slot>();
        let (data, slot_count, data_bytes) = (slots.add(SLOTS).cast(), SLOTS as _, data_bytes as _);
        let parts = Parts { freed, slots, slot_count, data, data_bytes };
        (Producer::new(parts), Consumer::new(parts), memory)
    }
}

fn frame(number: u64, length: usize) -> (Header, Option<Vec<u8>>) {
    let payload = (0..length).map(|at| (number as usize * 31 + at) as u8).collect();
    (Header { kind: number as u8, words: [number, !number] }, Some(payload))
}

fn push(producer: &mut Producer, number: u64, length: usize) -> bool {
    let (header, payload) = frame(number, length);
    producer.push(header, length, |room| room.copy_from_slice(&payload.unwrap()))
}

fn pop(consumer: &mut Consumer) -> Option<(Header, Option<Vec<u8>>)> {
    consumer.pop_if(|header, payload| Some((header, payload.map(<[u8]>::to_vec))))
}

/// Fills the ring and takes some frames out, again and again, until `frames` have passed.
fn cycle(frames: u64, length_of: impl Fn(u64) -> usize) {
    let (mut producer, mut consumer, _memory) = ring();
    let (mut pushed, mut popped) = (0, 0);
    while popped < frames {
        while push(&mut producer, pushed, length_of(pushed)) {
            pushed += 1;
        }
        assert!((3..=SLOTS as u64).contains(&(pushed - popped)));
        for _ in 0..=popped % (pushed - popped) {
            assert_eq!(pop(&mut consumer), Some(frame(popped, length_of(popped))));
            popped += 1;
        }
        assert_eq!(consumer.has_frame(), popped < pushed);
    }
}

#[test]
fn frames_of_every_length_survive_the_end_of_the_ring() {
    (0..=DATA_BYTES / 4).for_each(|length| cycle(100, |_| length));
}

#[test]
fn frames_of_mixed_lengths_survive_the_wrap_of_the_stamps() {
    let until_wrap = u64::from(FIRST_STAMP.wrapping_neg());
    cycle(2 * until_wrap, |number| fastrand::Rng::with_seed(number).usize(..=DATA_BYTES / 4));
}

#[test]
fn a_ring_that_is_kept_empty_uses_only_its_start_and_keeps_all_its_room() {
    let (length, data_bytes) = (4096, 4 * SHORT_LAP as usize);
    for passed in 0..20 {
        let (mut producer, mut consumer, _memory) = ring_of(data_bytes);
        for number in 0..passed {
            assert!(push(&mut producer, number, length));
            assert_eq!(consumer.pop_if(|_, _| None::<()>), None);
            assert_eq!(pop(&mut consumer), Some(frame(number, length)));
            assert!(producer.at.bytes % data_bytes as u64 <= SHORT_LAP);
        }
        let held = (0..).take_while(|&number| push(&mut producer, number, length)).count();
        assert_eq!(held, data_bytes / length);
        (0..held as u64).for_each(|it| assert_eq!(pop(&mut consumer), Some(frame(it, length))));
    }
}

#[test]
fn an_impossible_length_gives_no_payload_and_spoils_no_later_frame() {
    for length in [DATA_BYTES as u32 / 4 + 1, u32::MAX >> 8] {
        let (mut producer, mut consumer, _memory) = ring();
        assert!(push(&mut producer, 0, 8) && push(&mut producer, 1, 200));
        consumer.at.slot().shape.store(length << 8, Relaxed);
        assert_eq!(pop(&mut consumer), Some((frame(0, 0).0, None)));
        assert_eq!(pop(&mut consumer), Some(frame(1, 200)));
    }
}
