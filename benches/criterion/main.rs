//! Criterion benchmarks of the engine's parts, in one process. Each is run at several depths,
//! because its cost should not depend on the depth.

mod harvest;
mod matcher;
mod table;

const DEPTHS: [usize; 4] = [1, 64, 4096, 65_536];

criterion::criterion_group!(engine, table::measure, matcher::measure, harvest::measure);
criterion::criterion_main!(engine);
