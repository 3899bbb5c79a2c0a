//! Starting and ending jobs, with real processes.

mod joining;
