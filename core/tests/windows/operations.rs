use swath::{ErrorClass, Reduction, Window};

use crate::{contents, on_ranks};

#[test]
fn random_operations_agree_with_a_serial_model() {
    const SHARE: usize = 5000;
    on_ranks(3, |world| {
        let (own, size) = (world.rank(), world.size());
        let window = Window::<u32>::allocate(world, size * SHARE).unwrap();
        // Every rank draws every operation, and makes its own.
        let (mut random, mut model) =
            (fastrand::Rng::with_seed(16), vec![vec![0_u32; size * SHARE]; size]);
        let all = window.lock_all(|epoch| {
            for _ in 0..240 {
                let (origin, rank, kind) =
                    (random.usize(..size), random.usize(..size), random.u8(..6));
                let most = if kind > 2 { 1 } else { [9, SHARE - 9][random.usize(..2)] };
                let (index, count) = (origin * SHARE + random.usize(..9), random.usize(1..=most));
                let mut data = Vec::from_iter((0..count).map(|_| random.u32(..3)));
                let (words, value) = (&mut model[rank][index..][..count], data[0]);
                let before = words.to_vec();
                match kind {
                    0 | 4 => words.copy_from_slice(&data),
                    2 | 3 => words.iter_mut().zip(&data).for_each(|(word, new)| *word += new),
                    5 if words[0] == value => words[0] = 1,
                    _ => {}
                }
                match kind {
                    _ if origin != own => {}
                    0 => epoch.flush().and(epoch.put(&data, rank, index)).and(epoch.flush())?,
                    1 => {
                        epoch.flush().and(epoch.get(&mut data, rank, index))?;
                        assert!(data == before);
                    }
                    2 => epoch.accumulate(&data, &Reduction::sum(), rank, index)?,
                    3 => assert_eq!(
                        epoch.fetch_and(value, &Reduction::sum(), rank, index)?,
                        before[0]
                    ),
                    4 => assert_eq!(epoch.swap(value, rank, index)?, before[0]),
                    _ => assert_eq!(epoch.compare_and_swap(value, 1, rank, index)?, before[0]),
                }
            }
            Ok(())
        });
        all.and(world.barrier()).unwrap();
        assert!(contents(&window, own) == model[own]);
        window.free().unwrap();
    });
}

/// The owner's operations are direct, and on a network the others' are served by its second thread.
#[test]
fn mixed_atomics_on_one_wide_word_lose_nothing() {
    const ROUNDS: u128 = 40;
    /// A torn update would make the halves differ.
    const ONE: u128 = 1 << 64 | 1;
    on_ranks(4, |world| {
        let window = Window::<u128>::allocate(world, 2).unwrap();
        let all = window.lock_shared(0, |epoch| {
            for _ in 0..ROUNDS {
                epoch.accumulate(&[ONE; 2], &Reduction::sum(), 0, 0)?;
                let mut seen = epoch.fetch_and(ONE, &Reduction::sum(), 0, 0)?;
                loop {
                    assert_eq!(seen >> 64, u128::from(seen as u64));
                    let found = epoch.compare_and_swap(seen, seen + ONE, 0, 0)?;
                    if found == std::mem::replace(&mut seen, found) {
                        break;
                    }
                }
            }
            Ok(())
        });
        all.and(world.barrier()).unwrap();
        assert_eq!(contents(&window, 0), [12 * ROUNDS * ONE, 4 * ROUNDS * ONE]);
        window.free().unwrap();
    });
}

/// Single words take the processor's atomics, until the long accumulate makes them take the lock.
#[test]
fn a_long_accumulate_loses_nothing_of_the_atomics_that_it_meets() {
    const LENGTH: usize = 1000;
    on_ranks(3, |world| {
        for round in 0..6 {
            let window = Window::<u64>::allocate(world, LENGTH).unwrap();
            let all = window.lock_all(|epoch| {
                for step in 0..30 {
                    epoch.fetch_and(1, &Reduction::sum(), 0, LENGTH - 1)?;
                    epoch.fetch_and(step + 1, &Reduction::max(), 0, 0)?;
                    if (world.rank(), step) == (round % 3, 15) {
                        epoch.accumulate(&[1; LENGTH - 1], &Reduction::sum(), 0, 1)?;
                    }
                }
                Ok(())
            });
            all.and(world.barrier()).unwrap();
            let found = contents(&window, 0);
            assert_eq!([found[0], found[1], found[LENGTH - 1]], [30, 1, 91]);
            window.free().unwrap();
        }
    });
}

#[test]
fn a_get_and_a_message_complete_in_one_wait() {
    on_ranks(2, |world| {
        let (own, other) = (world.rank(), 1 - world.rank());
        let window = Window::<u64>::allocate(world, 30_000).unwrap();
        window.fence(|epoch| epoch.put(&[own as u64 + 1; 30_000], own, 0)).unwrap();
        let both = window.lock_all(|epoch| {
            let mut requests = [
                epoch.start_get(vec![0; 30_000], other, 0)?,
                world.start_receive(vec![0], other, 0)?,
            ];
            world.send(&[own as u64 + 1], other, 0)?;
            swath::wait_all(&mut requests)?;
            Ok(requests.map(|request| request.into_buffer()).concat())
        });
        assert!(both.unwrap() == [other as u64 + 1; 30_001]);
        window.free().unwrap();
    });
}

#[test]
fn bad_input_fails_and_writes_nothing() {
    on_ranks(2, |world| {
        let (other, window) = (1 - world.rank(), Window::<f64>::allocate(world, 4).unwrap());
        let classes = window.lock(other, |epoch| {
            Ok([
                epoch.put(&[1.0; 2], other, 3),
                epoch.put(&[1.0], other, usize::MAX),
                epoch.put(&[1.0], 2, 0),
                epoch.put(&[1.0], world.rank(), 0),
                epoch.accumulate(&[1.0], &Reduction::commutative(f64::max), other, 0),
                window.lock_all(|_| Ok(())),
            ]
            .map(|result| result.unwrap_err().class()))
        });
        use ErrorClass::*;
        assert_eq!(
            classes,
            Ok([WindowRange, WindowRange, Rank, WindowSync, Operation, WindowSync])
        );
        world.barrier().unwrap();
        assert_eq!(contents(&window, world.rank()), [0.0; 4]);
        let huge = Window::<f64>::allocate(world, world.rank() << 60);
        assert_eq!(huge.unwrap_err().class(), NoMemory);
        window.free().unwrap();
    });
}
