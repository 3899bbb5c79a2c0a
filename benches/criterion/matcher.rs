//! The matcher: one match and one new entry, at scattered places in a deep queue.

use criterion::{BenchmarkId, Criterion};
use swath_progress::matching::{Envelope, Posted, Store, Unexpected};
use swath_progress::{ANY, Context};

/// Visits every index below `depth`, a power of two, in a scattered order.
pub(crate) fn scattered(depth: usize) -> impl FnMut() -> usize {
    let mut index = 0;
    move || {
        index = (index + 7919) & (depth - 1);
        index
    }
}

pub(crate) fn measure(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("matcher");
    let context = Context::new(0, 0, 0);
    let envelope = |source, tag: usize| Envelope { context, source, tag: tag as i32 };
    for (name, source) in [("exact", 1), ("any source", ANY)] {
        for depth in crate::DEPTHS {
            let (mut store, mut next) = (Store::default(), scattered(depth));
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            for tag in 0..depth {
                let node = store.add(envelope(source, tag));
                posted.post(&store, store.pattern(node), node);
                unexpected.add(envelope(1, tag), ());
            }
            group.bench_function(BenchmarkId::new(format!("posted, {name}"), depth), |bencher| {
                bencher.iter(|| {
                    let node = posted.take(&store, envelope(1, next())).unwrap();
                    posted.post(&store, store.pattern(node), node);
                });
            });
            group.bench_function(
                BenchmarkId::new(format!("unexpected, {name}"), depth),
                |bencher| {
                    bencher.iter(|| {
                        let node = unexpected.find(envelope(source, next())).unwrap();
                        let (message, ()) = unexpected.remove(node);
                        unexpected.add(message, ());
                    });
                },
            );
        }
    }
}
