//! Counting after a probe.

use swath::{Any, Datatype, ErrorClass, Status};

use crate::pair::{Pair, conform};

#[derive(Debug, Clone, Copy, PartialEq, Default, swath::Element)]
struct Particle {
    kind: u8,
    mass: f64,
}

/// Two more than a multiple of four.
fn particles(pair: &Pair) -> Vec<Particle> {
    (0..pair.length + 2).map(|at| Particle { kind: at as u8, mass: at as f64 / 2.0 }).collect()
}

fn until<T>(look: impl FnMut() -> Option<T>) -> T {
    std::iter::repeat_with(look).flatten().next().unwrap()
}

fn check_counts(pair: &Pair, status: Status) {
    let (count, one) = (pair.length + 2, Datatype::<Particle>::element());
    assert_eq!((status.source(), status.tag()), (Some(pair.other), Some(7)));
    assert_eq!(status.count::<Particle>(), Some(count));
    assert_eq!(status.count::<u8>(), Some(9 * count));
    assert_eq!(one.buffer_size(count), Ok(16 * count), "memory needs more than the packed size");
    assert_eq!(status.count_of(&one.contiguous(4).unwrap()), None);
    assert_eq!(status.elements_of(&one.contiguous(4).unwrap()), Some(2 * count));
    assert_eq!(status.count_of(&one.strided(2, 1, 3).unwrap()), Some(count / 2));
    assert_eq!(status.count_of(&one.contiguous(0).unwrap()), None);
}

fn every_probes_status_counts_in_every_datatype(pair: &Pair) {
    let (world, sent) = (pair.world, particles(pair));
    if !pair.is_checker {
        return (0..4).for_each(|_| world.send(&sent, pair.other, 7).unwrap());
    }
    check_counts(pair, world.probe(Any, Any).unwrap());
    let mut received = vec![Particle::default(); sent.len()];
    check_counts(pair, world.receive(&mut received, Any, 7).unwrap());
    assert_eq!(received, sent);

    check_counts(pair, until(|| world.try_probe(pair.other, 7).unwrap()));
    let (ends, count) = (Datatype::element().strided(2, 1, 3).unwrap(), sent.len() / 2);
    let mut spread = vec![Particle::default(); ends.buffer_len(count).unwrap()];
    world.receive(&mut ends.over(&mut spread, count), pair.other, 7).unwrap();
    assert_eq!((spread[3], spread[1], spread.last()), (sent[1], Particle::default(), sent.last()));

    let message = world.matched_probe(Any, Any).unwrap();
    check_counts(pair, message.status());
    assert_eq!(message.receive_vec::<Particle>().unwrap(), sent);

    let message = until(|| world.try_matched_probe(Any, 7).unwrap());
    check_counts(pair, message.status());
    let mut request = message.start_receive(received).unwrap();
    check_counts(pair, request.wait().unwrap());
}

fn an_empty_message_counts_zero_of_anything(pair: &Pair) {
    pair.world.send(&[0u8; 0], pair.other, 0).unwrap();
    let nothing = Datatype::<u32>::element().contiguous(0).unwrap();
    for source in [Some(pair.other), None] {
        let status = pair.world.probe(source, 0).unwrap();
        assert_eq!(
            (status.source(), status.count::<f64>(), status.count_of(&nothing)),
            (source, Some(0), Some(0))
        );
        assert_eq!(pair.world.matched_probe(source, 0).unwrap().receive_vec::<f64>().unwrap(), []);
    }
}

fn a_matched_message_is_hidden_from_others_and_survives_a_wrong_type(pair: &Pair) {
    if !pair.is_checker {
        let mut sends =
            [1, 2, 3].map(|seed| pair.world.start_send(pair.message(seed), pair.other, 0).unwrap());
        return swath::wait_all(&mut sends).unwrap();
    }
    let first = pair.world.matched_probe(pair.other, 0).unwrap();
    drop(pair.world.matched_probe(pair.other, 0).unwrap());
    let mut third = vec![0; pair.length];
    pair.world.receive(&mut third, Any, 0).unwrap();
    assert_eq!(third, pair.message(3));

    let rejected = first.receive_vec::<[u32; 7]>().unwrap_err();
    assert_eq!(rejected.error.class(), ErrorClass::Type);
    assert_eq!(rejected.value.receive_vec::<u32>().unwrap(), pair.message(1));
}

#[test]
pub(crate) fn a_probed_message_can_be_counted_and_received() {
    conform(&[
        &every_probes_status_counts_in_every_datatype,
        &an_empty_message_counts_zero_of_anything,
        &a_matched_message_is_hidden_from_others_and_survives_a_wrong_type,
    ]);
}
