//! What a job is told when it passes over an RDMA device, or when its ranks choose differently.

use crate::{job, pass, ranks};

#[test]
fn a_job_that_takes_tcp_beside_an_rdma_device_warns_once() {
    let ranks = ranks(2).env("SWATH_TRANSPORT", "ofi").env("FI_PROVIDER", "tcp");
    let output = job(ranks.env("SWATH_DEVICE", "lo"), |world| pass(world, &mut [0; 8], 0)).0;
    let warnings: Vec<_> = output.lines().filter(|line| line.contains("uses TCP")).collect();
    assert!(matches!(warnings[..], [warning] if warning.contains("rxe0")), "{output}");
}

#[test]
fn ranks_whose_hosts_offer_different_providers_stop_and_name_both() {
    let outcome = ranks(2).env("SWATH_TRANSPORT", "ofi").launch_outcome(|| {
        if std::env::var("PMI_RANK").unwrap() == "1" {
            // SAFETY: the process's other thread only waits for this test.
            unsafe {
                std::env::set_var("FI_PROVIDER", "tcp");
                std::env::set_var("SWATH_DEVICE", "lo");
            }
        }
        swath::init().unwrap();
        println!("started");
    });
    let output = outcome.output;
    assert!(outcome.status == 101 && !output.contains("started"), "{output}");
    for words in ["ranks differ: rank 1 found ofi/tcp", "rank 0 found ofi/verbs", "FI_PROVIDER"] {
        assert!(output.contains(words), "{output}");
    }
}

#[test]
fn a_rank_that_lacks_the_device_stops_the_job_and_names_it() {
    let outcome = ranks(2).launch_outcome(|| {
        if std::env::var("PMI_RANK").unwrap() == "1" {
            // SAFETY: the process's other thread only waits for this test.
            unsafe { std::env::set_var("SWATH_DEVICE", "rxe9") };
        }
        swath::init().unwrap();
        println!("started");
    });
    let output = outcome.output;
    assert!(outcome.status == 101 && !output.contains("started"), "{output}");
    assert!(output.contains("verbs cannot be used") && output.contains("rxe9"), "{output}");
}
