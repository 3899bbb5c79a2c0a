//! The `SWATH_*` variables: their mistakes, their effects and their reports.

use std::collections::HashSet;
use std::fs;

use swath::Communicator;
use swath::testing::Ranks;

use crate::jobs::{Flag, LARGE, SMALL, assert_says, numbers, over_shm, over_tcp, pause};

const NO_LIBRARY: &str = "/nowhere/libfabric.so";

fn send_both_sizes(world: &Communicator) {
    for length in [SMALL, LARGE] {
        let mut data = numbers(length);
        match world.rank() {
            0 => world.send(&data, 1, 0).unwrap(),
            _ => assert_eq!(world.receive(&mut data, 0, 0).unwrap().count::<u64>(), Some(length)),
        }
    }
}

#[test]
fn a_bad_value_fails_the_start_and_names_what_is_allowed() {
    for (name, value, allowed) in [
        ("SWATH_TRANSPORT", "smh", "auto, shm, ofi or verbs"),
        ("SWATH_PROGRESS", "threads", "manual or thread"),
        ("SWATH_EAGER_BUDGET", "16", "a size from 64 KiB"),
        ("SWATH_EAGER_BUDGET", "plenty", "a size from 64 KiB"),
        ("SWATH_REGISTRATION_CACHE", "1G", "on or off"),
        ("SWATH_REGISTRATION_THRESHOLD", "-4k", "a size, or off"),
        ("SWATH_TRAFFIC_CLASS", "gold", "from 0 to 255"),
        ("SWATH_STATS", "2", "1 or 0"),
        ("SWATH_WATCHDOG", "-1", "seconds"),
        ("SWATH_WATCHDOG", "soon", "seconds"),
    ] {
        let outcome = Ranks::new(2).env(name, value).outcome(|_| {});
        assert!(![0, 124].contains(&outcome.status), "{outcome:?}");
        assert_says(&outcome, &[name, value, allowed]);
    }
}

#[test]
fn values_work_in_any_case_and_with_spaces_and_a_misspelt_name_is_pointed_out() {
    let job = Ranks::new(2).env("SWATH_TRANSPORT", " SHM ").env("SWATH_PROGRESS", "Thread");
    let job = job.env("SWATH_WATCHDOG", "2 min").env("SWATH_STATS", "").env("SWATH_STAST", "1");
    let outcome = job.outcome(send_both_sizes);
    assert_eq!((outcome.status, outcome.output.lines().count()), (0, 1), "{outcome:?}");
    assert_says(&outcome, &["SWATH_STAST is not a setting", "SWATH_STATS is one"]);
}

#[test]
fn an_unknown_variable_is_pointed_out_once_in_a_job() {
    let job = Ranks::new(3).env("SWATH_BUFFERS", "9").env("SWATH_CC", "clang");
    let outcome = job.outcome(|world| world.barrier().unwrap());
    assert_eq!((outcome.status, outcome.output.lines().count()), (0, 1), "{outcome:?}");
    assert_says(&outcome, &["SWATH_BUFFERS is not a setting"]);
}

#[test]
fn a_missing_transport_is_an_error_that_lists_what_is_there() {
    for (name, value) in [("SWATH_LIBFABRIC", NO_LIBRARY), ("FI_PROVIDER", "nonesuch")] {
        let outcome = over_tcp().env(name, value).outcome(|_| {});
        assert!(![0, 124].contains(&outcome.status), "{outcome:?}");
        assert_says(&outcome, &[value, "shm"]);
    }
}

#[test]
fn shared_memory_needs_no_libfabric() {
    for transport in ["auto", "shm"] {
        let job = Ranks::new(2).env("SWATH_TRANSPORT", transport);
        job.env("SWATH_LIBFABRIC", NO_LIBRARY).run(send_both_sizes);
    }
}

/// The addresses, in the kernel's hexadecimal, at which this process listens for TCP.
fn listening_addresses() -> Vec<String> {
    let links = fs::read_dir("/proc/self/fd").unwrap().flat_map(|it| fs::read_link(it?.path()));
    let own: HashSet<_> = links.map(|link| link.display().to_string()).collect();
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
    let address = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_listener = fields[3] == "0A" && own.contains(&format!("socket:[{}]", fields[9]));
        is_listener.then(|| fields[1].split(':').next().unwrap().to_owned())
    };
    tables.iter().flatten().flat_map(|table| table.lines().filter_map(address)).collect()
}

#[test]
fn a_tcp_job_on_one_host_listens_on_loopback_only() {
    over_tcp().run(|world| {
        send_both_sizes(&world.duplicate().unwrap());
        let loopback = ["0100007F", "00000000000000000000000001000000"];
        let addresses = listening_addresses();
        assert!(!addresses.is_empty());
        assert!(addresses.iter().all(|it| loopback.contains(&it.as_str())), "{addresses:?}");
    });
}

#[test]
fn a_job_without_rdma_does_not_watch_its_memory() {
    for job in [over_shm(), over_tcp()] {
        job.run(|world| {
            send_both_sizes(world);
            let tasks = fs::read_dir("/proc/self/task").unwrap();
            let mut names = tasks.flat_map(|it| fs::read_to_string(it?.path().join("comm")));
            assert!(names.all(|name| name != "swath-mappings\n"));
        });
    }
}

#[test]
fn ranks_that_only_wait_for_an_exchange_attach_only_past_a_mebibyte() {
    let outcome = over_shm().env("SWATH_STATS", "yes").outcome(|world| {
        for length in [1 << 17, (1 << 17) + 1] {
            let (peer, mut received) = (1 - world.rank(), vec![0; length]);
            world.send_receive((&numbers(length), peer, 0), (&mut received, peer, 0)).unwrap();
            assert!(received == numbers(length));
        }
    });
    assert_says(&outcome, &["shm_rendezvous_bytes=1048576 ", "shm_attach_bytes=1048584 "]);
}

#[test]
fn statistics_count_each_message_on_its_route() {
    let outcome = over_shm().env("SWATH_STATS", "yes").outcome(send_both_sizes);
    let eager = "shm_eager_bytes=32 shm_eager_messages=1 ";
    assert_says(&outcome, &["rank 0", "rank 1", eager, "shm_rendezvous_bytes=800000"]);
    let outcome = over_tcp().env("SWATH_STATS", "1").outcome(send_both_sizes);
    assert_says(&outcome, &["network_eager_bytes=32 ", "dropped_frames=0"]);
    assert!(!outcome.output.contains(eager));
}

#[test]
fn the_watchdog_shows_a_wrong_tag_once_and_lets_the_job_go_on() {
    let outcome = over_shm().env("SWATH_WATCHDOG", "200ms").outcome(|world| {
        let flag = Flag::of_job();
        if world.rank() == 0 {
            world.probe(1, 41).unwrap();
            flag.raise();
            world.receive(&mut [0u64; SMALL], 1, 14).unwrap();
        } else {
            world.send(&numbers(SMALL), 0, 41).unwrap();
            flag.sleep_until_raised();
            pause(1500);
            world.send(&numbers(SMALL), 0, 14).unwrap();
        }
    });
    assert_eq!(outcome.status, 0, "{}", outcome.output);
    assert_eq!(outcome.output.matches("tag 14").count(), 1, "{}", outcome.output);
    assert_says(&outcome, &["32 bytes from rank 1", "tag 41", "communicator world"]);
}

#[test]
fn a_send_that_stays_short_of_credit_says_so_once_and_names_the_setting() {
    over_shm().env("SWATH_EAGER_BUDGET", "64k").run(|world| {
        let launcher = std::os::unix::process::parent_id();
        let log = format!("{}/credit-{launcher}", env!("CARGO_TARGET_TMPDIR"));
        if world.rank() == 0 {
            let file = std::fs::File::create(&log).unwrap();
            // SAFETY: both descriptors are open, and standard error stays so.
            assert_eq!(unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&file), 2) }, 2);
            world.barrier().unwrap();
            return (0..200).for_each(|_| world.send(&[0u8; 1000], 1, 0).unwrap());
        }
        world.barrier().unwrap();
        let warnings_after_polling = |_| {
            assert_eq!(world.try_probe(0, 1), Ok(None));
            pause(10);
            std::fs::read_to_string(&log).unwrap().matches("SWATH_EAGER_BUDGET").count()
        };
        let mut counts = (0..).map(warnings_after_polling).skip_while(|&count| count == 0);
        assert_eq!(counts.nth(40), Some(1), "some ticks later");
        std::fs::remove_file(&log).unwrap();
        (0..200).for_each(|_| _ = world.receive(&mut [0u8; 1000], 0, 0).unwrap());
    });
}
