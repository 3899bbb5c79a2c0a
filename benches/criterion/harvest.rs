//! Harvesting: a rank sends to one of its own pending receives, finds it, and starts it again.

use criterion::{BenchmarkId, Criterion};
use swath::RequestSet;

use crate::matcher::scattered;

pub(crate) fn measure(criterion: &mut Criterion) {
    let (swath, mut group) = (swath::init().unwrap(), criterion.benchmark_group("harvest"));
    let world = swath.world();
    let post = |buffer, tag: usize| world.start_receive(buffer, 0, tag as u32).unwrap();
    for depth in crate::DEPTHS {
        let mut next = scattered(depth);
        let mut send = || world.send(&[0_u64], 0, next() as u32).unwrap();

        let (mut set, mut completed) = (RequestSet::new(), Vec::new());
        (0..depth).for_each(|tag| set.insert(tag, post(vec![0_u64], tag)).unwrap());
        group.bench_function(BenchmarkId::new("set", depth), |bencher| {
            bencher.iter(|| {
                send();
                set.wait_some(&mut completed).unwrap();
                let (tag, request) = completed.pop().unwrap();
                set.insert(tag, post(request.into_buffer(), tag)).unwrap();
            });
        });
        drop(set);

        let prepare = |tag| world.persistent_receive(vec![0_u64], 0, tag as u32).unwrap();
        let (mut requests, mut indices) = (Vec::from_iter((0..depth).map(prepare)), Vec::new());
        swath::start_all(&mut requests).unwrap();
        group.bench_function(BenchmarkId::new("slice", depth), |bencher| {
            bencher.iter(|| {
                send();
                swath::wait_some(&mut requests, &mut indices).unwrap();
                requests[indices[0]].start().unwrap();
            });
        });
    }
}
