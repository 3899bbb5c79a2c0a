//! A rank's side of the launcher. These also run under other launchers.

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
    assert_eq!(outcome.status, 42, "{}", outcome.output);
}

#[test]
fn one_test_runs_jobs_in_turn_and_sees_each_outcome() {
    for status in [3, 0, 5] {
        let outcome = Ranks::new(2).launch_outcome(|| {
            println!("leaving with {status}");
            std::process::exit(status);
        });
        assert_eq!(outcome.status, status);
        assert!(outcome.output.contains(&format!("leaving with {status}")), "{}", outcome.output);
    }
}
