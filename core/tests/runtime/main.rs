//! What a program relies on beside the messages themselves: how jobs start and end, futures,
//! panics, sleep, progress in the background, and costs. Every test runs real processes.

mod allocation;
mod background;
mod cost;
mod detached;
mod elements;
mod endings;
mod errors;
mod fabrics;
mod finalizing;
mod futures;
mod halos;
mod jobs;
mod last_rank;
mod panics;
mod resource_limits;
mod scopes;
mod settings;
mod sleep;
mod values;
