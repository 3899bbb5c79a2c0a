//! Jobs under the launchers that clusters have.

use std::env;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Signal, getppid, kill_process};
use swath::{Any, ErrorClass, ErrorHandler};

use crate::{SWATH, TWO_HOSTS, exchange, exchange_with_all, signal_self, under};

const PLUGINS: [&str; 2] = ["pmi2", "pmix"];

fn slurm(plugin: &str) -> String {
    format!("../ci/in-slurm srun --mpi={plugin} --nodes=2 --ntasks-per-node=2")
}

fn open_mpi() -> String {
    format!("{} --allow-run-as-root --oversubscribe", env::var("OPEN_MPI").unwrap())
}

#[test]
fn ranks_exchange_messages_under_every_launcher() {
    for launcher in [slurm("pmi2"), slurm("pmix"), open_mpi(), TWO_HOSTS.into()] {
        under(&launcher, 4).run(|world| {
            assert_eq!(world.size(), 4);
            exchange_with_all(world);
        });
    }
}

#[test]
fn a_launcher_with_neither_protocol_is_refused_with_the_flag_to_pass() {
    let outcome = under(&slurm("none"), 4).outcome(|_| {});
    assert_ne!(outcome.status, 0);
    assert!(outcome.output.contains("pass --mpi=pmix or --mpi=pmi2"), "{}", outcome.output);
}

#[test]
fn a_rank_that_cannot_start_ends_a_job_under_slurm() {
    for plugin in PLUGINS {
        let outcome = under(&slurm(plugin), 4).launch_outcome(|| {
            if env::var("SLURM_PROCID").unwrap() == "3" {
                // SAFETY: the harness's other thread only waits for this one.
                unsafe { env::set_var("SWATH_DEVICE", "absent0") };
            }
            swath::init().unwrap();
        });
        assert!(![0, 124].contains(&outcome.status), "{outcome:?}");
        assert!(outcome.output.contains("rank 3 cannot start"), "{}", outcome.output);
    }
}

#[test]
fn a_killed_rank_ends_a_job_under_slurm_though_no_request_names_it() {
    let outcome = under(&slurm("pmi2"), 4).outcome(|world| {
        world.set_error_handler(ErrorHandler::Fatal);
        if world.rank() == 2 {
            sleep(Duration::from_secs(1));
            signal_self(Signal::KILL);
        }
        world.receive(&mut [0u8][..], Any, 0).unwrap();
    });
    assert_eq!(outcome.status, 137, "{}", outcome.output);
    assert!(outcome.output.contains("rank 2 is lost: it ended without"), "{}", outcome.output);
}

#[test]
fn ranks_whose_errors_return_outlive_a_peer_under_slurm() {
    let outcome = under(&slurm("pmi2"), 4).outcome(|world| {
        if world.rank() == 2 {
            signal_self(Signal::KILL);
        }
        assert_eq!(exchange(world, 2, 2, 3).unwrap_err().class(), ErrorClass::PeerLost);
        let living = [0, 1, 3];
        let at = living.iter().position(|&rank| rank == world.rank()).unwrap();
        exchange(world, living[(at + 1) % 3], living[(at + 2) % 3], 3).unwrap();
        println!("survived");
    });
    assert_eq!(outcome.output.matches("survived").count(), 3, "{}", outcome.output);
}

#[test]
fn ranks_that_lose_their_launcher_end() {
    let hydra = env::var("HYDRA").unwrap();
    for launcher in [format!("{SWATH} run"), hydra, open_mpi()] {
        let outcome = under(&launcher, 2).outcome(|world| {
            println!("process {}", std::process::id());
            // A rank that nothing kills for its launcher has to notice the loss itself.
            rustix::process::set_parent_process_death_signal(None).unwrap();
            let _ = rustix::process::setpgid(None, None);
            exchange_with_all(world);
            if world.rank() == 0 {
                sleep(Duration::from_secs(1));
                kill_process(getppid().unwrap(), Signal::KILL).unwrap();
            }
            world.receive(&mut [0u8][..], Any, 9).unwrap();
        });
        let ranks: Vec<_> =
            outcome.output.lines().filter_map(|it| it.strip_prefix("process ")).collect();
        assert_eq!(ranks.len(), 2, "{}", outcome.output);
        for process in ranks {
            let wait = format!("while readlink /proc/{process}/exe; do sleep 0.1; done");
            let ended = Command::new("timeout").args(["20", "sh", "-c", &wait]).output().unwrap();
            assert!(ended.status.success(), "a rank outlived {launcher}");
        }
    }
}
