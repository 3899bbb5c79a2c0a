//! The Rust API's own rules, and the loss of a rank.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use swath::testing::{Ranks, run};
use swath::{Communicator, Datatype, ErrorClass, ErrorHandler, ParallelFile};

use crate::{remove, shared_path};

/// The ranks take turns, an element each.
fn alternate<T: swath::Element>(world: &Communicator, file: &mut ParallelFile, displacement: u64) {
    let own = world.rank()..world.rank() + 1;
    file.set_view(displacement, &Datatype::<T>::element().subarray([world.size()], [own]).unwrap())
        .unwrap();
}

#[derive(Debug, Clone, Copy, Default, PartialEq, swath::Element)]
#[repr(C)]
struct Padded {
    kind: u8,
    value: u32,
}

#[test]
fn a_file_holds_no_padding() {
    run(3, |world| {
        let (path, own) = (shared_path(world), [Padded { kind: world.rank() as u8, value: !0 }; 2]);
        let mut file = ParallelFile::create(world, &path).unwrap();
        alternate::<Padded>(world, &mut file, 0);
        file.write_all(&own, 0).unwrap();
        file.sync().unwrap();
        let expected = [0, 1, 2, 0, 1, 2].map(|kind| [kind, 255, 255, 255, 255]);
        assert_eq!(std::fs::read(&path).unwrap(), expected.as_flattened());
        let mut read = file.start_read_all(vec![Padded::default(); 3], 0).unwrap();
        assert_eq!(read.wait().unwrap().count::<Padded>(), Some(2));
        assert_eq!(read.into_buffer()[..2], own);
        file.close().unwrap();
        remove(world, path);
    });
}

#[test]
fn an_access_crosses_four_gibibytes() {
    run(2, |world| {
        let (path, start) = (shared_path(world), (1 << 32) - 800);
        let mut file = ParallelFile::create(world, &path).unwrap();
        alternate::<u64>(world, &mut file, 0);
        let own = Vec::from_iter((0..100).map(|index| 2 * index + world.rank() as u64));
        file.write_all(&own, start / 16).unwrap();
        assert_eq!(file.size().unwrap(), start + 1600);
        let mut all = [0_u64; 200];
        file.set_view(start, &Datatype::<u64>::element()).unwrap();
        file.read_all(&mut all, 0).unwrap();
        assert!(all.into_iter().eq(0..200));
        remove(world, path);
    });
}

#[test]
fn tiles_may_lie_within_each_other() {
    run(2, |world| {
        let path = shared_path(world);
        let mut file = ParallelFile::create(world, &path).unwrap();
        let column = Datatype::<u8>::element().strided(2, 1, 3).unwrap().resized(1).unwrap();
        file.set_view(6 * world.rank() as u64, &column).unwrap();
        file.write_all(b"adbecf", 0).unwrap();
        file.set_view(0, &Datatype::<u8>::element().resized(0).unwrap()).unwrap();
        assert_eq!(file.write_all(b"xy", 0).unwrap_err().class(), ErrorClass::Io);
        file.close().unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"abcdefabcdef");
        remove(world, path);
    });
}

#[test]
fn errors_go_to_the_files_handler_and_name_its_path() {
    run(2, |world| {
        let missing = ParallelFile::open(world, "/no/such/file").unwrap_err();
        assert!(
            missing.class() == ErrorClass::NoSuchFile
                && missing.to_string().contains("/no/such/file")
        );
        let mut file = ParallelFile::open_or_create(world, "/dev/full").unwrap();
        let log = Arc::new(Mutex::new(Vec::new()));
        let errors = log.clone();
        file.set_error_handler(ErrorHandler::custom(move |it| {
            errors.lock().unwrap().push(it.clone())
        }));
        alternate::<u8>(world, &mut file, 0);
        let mut write = file.start_write_all(vec![1_u8; 100], 0).unwrap();
        assert!(write.wait().is_err() && file.write(&[1_u8], u64::MAX).is_err());
        let log = log.lock().unwrap();
        assert!(log.iter().map(|it| it.class()).eq([ErrorClass::NoSpace, ErrorClass::Argument]));
        assert!(log.iter().all(|it| it.to_string().contains("/dev/full")), "{log:?}");
    });
}

#[test]
fn a_rank_that_dies_during_an_exchange_holds_up_no_other() {
    let outcome = Ranks::new(4).keep_going().outcome(|world| {
        let path = shared_path(world);
        let mut file = ParallelFile::create(world, &path).unwrap();
        file.set_hint("cb_block_size", "16").unwrap();
        alternate::<u8>(world, &mut file, 0);
        let mut write = file.start_write_all(vec![1_u8; 1 << 24], 0).unwrap();
        if world.rank() == 2 {
            while file.size().unwrap() < 1000 {
                std::thread::yield_now();
            }
            std::fs::remove_file(path).unwrap();
            std::process::exit(3);
        }
        println!("{:?}", write.wait().unwrap_err().class());
    });
    assert_eq!(outcome.output.matches("PeerLost").count(), 3, "{outcome:?}");
    assert_eq!(outcome.status, 3, "{outcome:?}");
}

#[test]
fn a_file_of_one_rank_takes_no_lock_and_is_written_before_the_job_ends() {
    Ranks::new(1).launch(|| {
        let universe = swath::init().unwrap();
        let path = shared_path(universe.world());
        let file = universe
            .open_file(&path, std::fs::File::options().read(true).write(true).create(true))
            .unwrap();
        // SAFETY: the call touches no memory.
        assert_eq!(unsafe { libc::lockf(file.as_std().as_raw_fd(), libc::F_TLOCK, 0) }, 0);
        assert!(file.start_write(vec![1_u8], u64::MAX).unwrap().wait().is_err());
        (0..16).for_each(|index| drop(file.start_write(vec![1_u8; 1 << 20], index << 20).unwrap()));
        drop(universe);
        assert_eq!(std::fs::metadata(&path).unwrap().len(), 16 << 20);
        std::fs::remove_file(path).unwrap();
    });
}

/// An aggregator cannot map the rings of the ranks that it has not met, and so loses them. The ranks
/// that it has met know nothing of that, and wait for its data.
#[test]
fn a_loss_between_two_ranks_fails_a_collective_read_on_all() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    Ranks::new(8).env("SWATH_TRANSPORT", "shm").time_limit(Duration::from_secs(30)).run(|world| {
        let path = shared_path(world);
        let mut file = ParallelFile::create(world, &path).unwrap();
        file.set_hint("cb_buffer_size", "4k").and(file.set_size(1 << 20)).unwrap();
        alternate::<u64>(world, &mut file, 0);
        file.read_all(&mut [0_u64; 0], 0).unwrap();
        let (usual, mut into) = (getrlimit(Resource::As), vec![0_u64; 1 << 14]);
        if world.rank() == 4 {
            let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
            let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
            let current = Some(pages * rustix::param::page_size() as u64 + (256 << 10));
            setrlimit(Resource::As, Rlimit { current, ..usual }).unwrap();
        }
        assert_eq!(file.read_all(&mut into, 0).unwrap_err().class(), ErrorClass::PeerLost);
        setrlimit(Resource::As, usual).unwrap();
        // No rank ends before all have failed, since its end would free those that wait for it.
        let mut returned = std::fs::File::options().append(true).open(&path).unwrap();
        std::io::Write::write_all(&mut returned, &[0]).unwrap();
        while returned.metadata().unwrap().len() < (1 << 20) + 8 {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = std::fs::remove_file(path);
    });
}
