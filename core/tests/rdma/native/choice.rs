//! What a job is told when it passes over an RDMA device.

use crate::{job, pass, ranks};

#[test]
fn a_job_that_takes_tcp_beside_an_rdma_device_warns_once() {
    let ranks = ranks(2).env("SWATH_TRANSPORT", "ofi").env("FI_PROVIDER", "tcp");
    let output = job(ranks.env("SWATH_DEVICE", "lo"), |world| pass(world, &mut [0; 8], 0)).0;
    let warnings: Vec<_> = output.lines().filter(|line| line.contains("uses TCP")).collect();
    assert!(matches!(warnings[..], [warning] if warning.contains("rxe0")), "{output}");
}
