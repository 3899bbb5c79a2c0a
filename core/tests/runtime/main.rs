//! What a program relies on beside the messages themselves: how jobs start and end, futures,
//! sleep, progress in the background, and allocation. Every test runs real processes.

mod allocation;
mod background;
mod endings;
mod futures;
mod jobs;
mod scopes;
mod settings;
mod sleep;
