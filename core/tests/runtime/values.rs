//! Messages of `serde` values, blocking and as futures.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use swath::testing::Ranks;
use swath::{Any, ErrorClass, ErrorHandler};

use crate::allocation::LONGEST;
use crate::futures::block_on;
use crate::jobs::{on_each_link, over_shm, over_tcp, pause};

/// Its attributes need a format that describes itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Task {
    #[serde(skip_serializing_if = "Option::is_none", default)]
    parent: Option<Box<Task>>,
    #[serde(flatten)]
    settings: BTreeMap<String, Setting>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Setting {
    Number(f64),
    Text(String),
}

fn task(rank: usize, length: usize) -> Task {
    let text = ("text".into(), Setting::Text("é".repeat(rank * length)));
    let parent =
        Task { parent: None, settings: [("rank".into(), Setting::Number(rank as f64))].into() };
    Task { parent: Some(parent.into()), settings: [text].into() }
}

#[derive(Debug, Deserialize)]
struct Unencodable(bool);

impl Serialize for Unencodable {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 {
            Err(serde::ser::Error::custom("on purpose"))
        } else {
            serializer.serialize_bool(false)
        }
    }
}

fn sendable<F: Future + Send>(future: F) -> F {
    future
}

#[test]
fn values_are_sent_and_received_blocking_and_as_futures() {
    on_each_link(
        |world| {
            for length in [1, 100_000] {
                let (first, status) = world.values().receive::<Task>(Any, Any).unwrap();
                assert!(
                    (first, status.source(), status.tag()) == (task(1, length), Some(1), Some(3))
                );
                let later = block_on(sendable(world.values().receive_async::<Task>(1, 4)));
                assert!(later.unwrap().0 == task(2, length));
            }
        },
        |world| {
            for length in [1, 100_000] {
                world.values().send(&task(1, length), 0, 3).unwrap();
                pause(10);
                block_on(sendable(world.values().send_async(&task(2, length), 0, 4))).unwrap();
            }
        },
    );
}

#[test]
fn collectives_of_values_may_be_awaited_in_any_order_or_dropped() {
    for job in [Ranks::new(1), Ranks::new(4), over_tcp()] {
        job.run(|world| {
            let (values, rank, root) = (world.values(), world.rank(), world.size() - 1);
            for length in [1, 30_000] {
                let (own, all) =
                    (task(rank, length), Vec::from_iter((0..=root).map(|it| task(it, length))));
                let told = sendable(values.broadcast_async(Some(own.clone()), root));
                let gathered = sendable(values.gather_async(&own, root));
                let shared = sendable(values.all_gather_async(&own));
                let at_root = Ok((rank == root).then(|| all.clone()));
                assert!(
                    values.broadcast((rank == root).then(|| own.clone()), root).unwrap()
                        == all[root]
                );
                assert!(
                    values.gather(&own, root) == at_root && values.all_gather(&own).unwrap() == all
                );
                if rank == 0 {
                    drop(gathered);
                    assert!(
                        block_on(told).unwrap() == all[root] && block_on(shared).unwrap() == all
                    );
                } else {
                    assert!(block_on(shared).unwrap() == all && block_on(gathered) == at_root);
                    assert!(block_on(told).unwrap() == all[root]);
                }
                world.barrier().unwrap();
            }
        });
    }
}

#[test]
fn a_value_past_the_limit_is_discarded_with_no_room_made_for_it() {
    Ranks::new(4).run(|world| {
        let (values, rank, long) =
            (world.values().with_limit(100_000), world.rank(), "x".repeat(1 << 20));
        let class = |error: swath::Error| error.class();
        if rank == 1 {
            values.send(&long, 0, 0).and(values.send("short", 0, 0)).unwrap();
        } else if rank == 0 {
            // Had it asked for the memory, the error would be `NoMemory`.
            LONGEST.set(1 << 19);
            let error = values.receive::<String>(1, 0).unwrap_err();
            LONGEST.set(usize::MAX);
            assert_eq!(error.class(), ErrorClass::ValueTooLarge);
            assert!(error.to_string().contains("rank 1 with tag 0 has 1048581 bytes"), "{error}");
            assert_eq!(values.receive::<String>(1, 0).unwrap().0, "short");
        }

        let told = values.broadcast(Some(long.clone()), 0).map(drop).map_err(class);
        assert!(rank == 0 || told == Err(ErrorClass::ValueTooLarge), "{told:?}");
        // Each fits, but all four together do not.
        let part = long[..30_000].to_owned();
        assert_eq!(values.all_gather(&part).map_err(class), Err(ErrorClass::ValueTooLarge));
        let gathered = block_on(values.gather_async(&part, 2)).map_err(class);
        assert_eq!(gathered, if rank == 2 { Err(ErrorClass::ValueTooLarge) } else { Ok(None) });
        // Only one rank has the low limit. The others fail too, or have the value.
        let told = if rank == 2 { values } else { world.values() }.broadcast(Some(long.clone()), 0);
        assert!(told.map_or(true, |told| rank != 2 && told == long));
        assert_eq!(values.all_gather(&rank), Ok(vec![0, 1, 2, 3]));
    });
}

#[test]
fn a_value_that_cannot_be_encoded_fails_each_rank_once() {
    Ranks::new(3).run(|world| {
        let (values, calls) = (world.values(), Arc::new(AtomicUsize::new(0)));
        let counter = calls.clone();
        world.set_error_handler(ErrorHandler::custom(move |_| _ = counter.fetch_add(1, Relaxed)));
        let own = Unencodable(world.rank() == 1);
        let errors = [
            values.all_gather(&own).unwrap_err(),
            block_on(values.all_gather_async(&own)).unwrap_err(),
            values.broadcast(Some(own), 1).unwrap_err(),
        ];
        let cause = if world.rank() == 1 {
            "on purpose"
        } else {
            "rank 1 has no value, or cannot encode it"
        };
        assert!(errors.iter().all(|it| it.to_string().contains(cause)), "{errors:?}");
        assert!(values.broadcast(None::<u8>, 0).is_err());
        assert_eq!(calls.load(Relaxed), 4);
    });
}

#[test]
fn bytes_that_are_no_such_value_give_an_error_that_says_why() {
    let endless = |kind: u8| [&[kind | 27, 0x0f][..], &[0xff; 7]].concat();
    let cases = [
        (vec![], "ends too soon"),
        (endless(0x80), "ends too soon"),
        ([vec![0x81, 0x81], endless(0x60)].concat(), "ends too soon"),
        ([0x9a, 0xff, 0xff, 0xff, 0xff].repeat(200), "ends too soon"),
        (vec![0x81; 100_000], "nests more than 256 deep"),
        (vec![0x80, 0], "1 bytes are left over"),
        (vec![0x1c], "not CBOR"),
        (vec![0x07], "expected array"),
    ];
    over_shm().run(|world| {
        for (bytes, cause) in &cases {
            if world.rank() == 1 {
                world.send(bytes, 0, 0).unwrap();
                continue;
            }
            // Reserving room for a length that is only claimed would abort.
            LONGEST.set(1 << 18);
            let error = world.values().receive::<Vec<Setting>>(1, 0).unwrap_err();
            LONGEST.set(usize::MAX);
            assert!(
                error.class() == ErrorClass::Type && error.to_string().contains(cause),
                "{cause}: {error}"
            );
        }
    });
}

/// It reads its text in place, as the types for addresses and times do.
#[derive(Debug, PartialEq)]
struct Length(usize);

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Measure;
        impl serde::de::Visitor<'_> for Measure {
            type Value = Length;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("text")
            }

            fn visit_str<E>(self, text: &str) -> Result<Length, E> {
                Ok(Length(text.len()))
            }
        }
        deserializer.deserialize_str(Measure)
    }
}

#[test]
fn long_text_that_is_read_in_place_and_the_widest_integers_arrive() {
    swath::testing::run(1, |world| {
        world
            .values()
            .start_send(&("x".repeat(9000), u128::MAX, i128::MIN), 0, 0)
            .unwrap()
            .detach();
        assert_eq!(
            world.values().receive(0, 0).map(|it| it.0),
            Ok((Length(9000), u128::MAX, i128::MIN))
        );
    });
}
