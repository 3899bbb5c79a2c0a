use swath::testing::Ranks;
use swath::{ErrorClass, Reduction, Window};

use crate::{jobs, on_ranks};

#[test]
fn a_lost_rank_fails_its_operations_and_gives_up_its_lock() {
    for job in jobs(3) {
        let outcome = job.keep_going().outcome(|world| {
            let survivors = world.split((world.rank() != 2).then_some(0), 0).unwrap();
            let window = Window::<u32>::allocate(world, 1).unwrap();
            let Some(survivors) = survivors else {
                // SAFETY: raising a signal touches no memory.
                let die = |()| unsafe { libc::raise(libc::SIGKILL) };
                panic!("{:?}", window.lock(0, |_| world.barrier().map(die)));
            };
            world.barrier().ok();
            window.lock(0, |epoch| epoch.accumulate(&[1], &Reduction::sum(), 0, 0)).unwrap();
            let until_it_fails = window.lock_all(|epoch| {
                std::iter::repeat_with(|| epoch.load(2, 0)).try_for_each(|it| it.map(drop))
            });
            assert_eq!(until_it_fails.unwrap_err().class(), ErrorClass::PeerLost);
            assert_eq!(window.lock(2, |_| Ok(())).unwrap_err().class(), ErrorClass::PeerLost);
            survivors.barrier().unwrap();
            assert_eq!(window.lock_shared(0, |epoch| epoch.load(0, 0)), Ok(2));
            survivors.barrier().unwrap();
            // A free that has failed leaves the other survivor its access.
            if world.rank() == 1 {
                survivors.barrier().unwrap();
                assert_eq!(window.lock(0, |epoch| epoch.load(0, 0)), Ok(2));
            }
            assert_eq!(window.free().unwrap_err().class(), ErrorClass::PeerLost);
            (world.rank()..2).for_each(|_| survivors.barrier().unwrap());
            println!("survived");
        });
        assert_eq!(outcome.output.matches("survived").count(), 2, "{}", outcome.output);
    }
}

#[test]
fn the_first_flush_after_a_loss_fails_however_busy_the_origin_has_been() {
    let outcome = Ranks::new(2).keep_going().outcome(|world| {
        let window = Window::<u32>::allocate(world, 1).unwrap();
        let result = window.lock_shared(1, |epoch| {
            (0..1001).for_each(|value| epoch.put(&[value], 1, 0).and(epoch.flush()).unwrap());
            world.barrier().ok();
            if world.rank() == 1 {
                // SAFETY: raising a signal touches no memory.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            std::thread::sleep(std::time::Duration::from_secs(2));
            epoch.put(&[0], 1, 0).and(epoch.flush())
        });
        println!("{:?}", result.unwrap_err().class());
    });
    assert!(outcome.output.contains("PeerLost"), "{}", outcome.output);
}

#[test]
fn operations_on_a_rank_that_has_finalized_fail() {
    on_ranks(2, |world| {
        let window = Window::<u32>::allocate(world, 1).unwrap();
        if world.rank() == 1 {
            let mut attempts = std::iter::repeat_with(|| window.lock(0, |epoch| epoch.load(0, 0)));
            assert_eq!(attempts.find_map(Result::err).unwrap().class(), ErrorClass::PeerLost);
        }
    });
}
