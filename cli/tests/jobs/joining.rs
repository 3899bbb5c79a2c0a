//! A rank's side of the launcher. These also run under other launchers.

use std::env;
use std::process::Command;
use std::time::Duration;

use swath::testing::Ranks;
use swath_launch::Job;

#[test]
fn every_rank_reads_every_value_whatever_its_length() {
    Ranks::new(4).launch(|| {
        let value = |rank, length| (0..length).map(|at| (at + rank) as u8).collect::<Vec<_>>();
        let mut job = Job::join().unwrap();
        assert_eq!(job.size(), 4);
        for lengths in [[0, 1, 384], [385, 768, 1024]] {
            for length in lengths {
                job.put(&format!("of-{length}"), &value(job.rank(), length)).unwrap();
            }
            job.fence().unwrap();
            for (rank, length) in (0..4).flat_map(|rank| lengths.map(|length| (rank, length))) {
                assert_eq!(job.get(rank, &format!("of-{length}")).unwrap(), value(rank, length));
            }
        }
        assert!(!job.news().launcher_lost);
        job.fence().unwrap();
        job.finish().unwrap();
    });
}

#[test]
fn an_abort_ends_every_rank_and_gives_its_status() {
    let outcome = Ranks::new(4).launch_outcome(|| {
        let mut job = Job::join().unwrap();
        job.fence().unwrap();
        if job.rank() == 3 {
            job.abort(42);
        }
        std::thread::sleep(Duration::from_secs(600));
    });
    // Slurm answers an abort by killing every task, and may report that.
    let killed = outcome.status == 137 && outcome.output.contains("srun:");
    assert!(outcome.status == 42 || killed, "{outcome:?}");
}

#[test]
fn a_child_of_a_rank_is_a_job_of_its_own() {
    Ranks::new(2).launch(|| {
        let mut job = Job::join().unwrap();
        if env::var_os("IS_CHILD").is_some() {
            assert_eq!((job.rank(), job.size()), (0, 1));
        } else {
            assert_eq!(job.size(), 2);
            let mut child = Command::new(env::current_exe().unwrap());
            assert!(
                child.args(env::args().skip(1)).env("IS_CHILD", "").status().unwrap().success()
            );
            job.fence().unwrap();
        }
        job.finish().unwrap();
    });
}

#[test]
fn ranks_share_a_host_number_exactly_when_they_share_a_host() {
    Ranks::new(4).launch(|| {
        let mut job = Job::join().unwrap();
        let host = env::var("SLURMD_NODENAME").unwrap_or_else(|_| swath_launch::host_name());
        job.put("host", host.as_bytes()).unwrap();
        job.fence().unwrap();
        let here: Vec<_> =
            (0..4).filter(|&rank| job.get(rank, "host").unwrap() == host.as_bytes()).collect();
        assert_eq!(job.local_ranks(), here);
        job.fence().unwrap();
        job.finish().unwrap();
    });
}
