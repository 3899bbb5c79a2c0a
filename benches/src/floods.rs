//! Memory under load, counted from before Swath starts, shared pages included.

use std::time::{Duration, Instant};

use swath::Reduction;

use crate::meters::{MIB, Resident};
use crate::{Figure, Result};

/// Ten million blocking sends of 1 KiB, to a rank that polls but receives only after 5 s.
pub(crate) fn late_receiver() -> Result<Vec<Figure>> {
    let (resident, swath) = (Resident::now(), swath::init()?);
    let (world, began, mut message) = (swath.world(), Instant::now(), [0_u64; 128]);
    while world.rank() == 1 && began.elapsed() < Duration::from_secs(5) {
        world.try_probe(0, 1)?;
    }
    for number in 0..10_000_000 {
        if world.rank() == 0 {
            message[127] = number;
            world.send(&message, 1, 0)?;
        } else {
            world.receive(&mut message, 0, 0)?;
            assert_eq!(message[127], number);
        }
    }
    let name = format!(
        "10 million sends to a late receiver, {}'s memory",
        ["sender", "receiver"][world.rank()]
    );
    Ok(vec![Figure::at_most(name, resident.peak_growth() / MIB, 64.0, "MiB")])
}

/// Blocks of each protocol's size, often enough to go all the way round every ring.
pub(crate) fn all_to_all() -> Result<Vec<Figure>> {
    const RANKS: usize = 64;
    const LARGEST: usize = 256 << 10;
    let (mut input, mut output) = (vec![1_u8; RANKS * LARGEST], vec![1; RANKS * LARGEST]);
    std::hint::black_box((&mut input, &mut output));
    let (resident, swath) = (Resident::now(), swath::init()?);
    let world = swath.world();
    input.fill(world.rank() as u8);
    for (block, times) in [(8, 20), (4 << 10, 100), (LARGEST, 3)] {
        for _ in 0..times {
            world.all_to_all(&input[..RANKS * block], &mut output[..RANKS * block])?;
        }
        assert!(
            (0..RANKS)
                .all(|rank| output[rank * block..][..block].iter().all(|&byte| byte == rank as u8))
        );
    }
    let most = world.all_reduce_one(resident.peak_growth() / MIB, &Reduction::max())?;
    let figure = Figure::at_most("64-rank all-to-all, most memory on a rank", most, 16.0, "MiB");
    Ok((world.rank() == 0).then_some(figure).into_iter().collect())
}
