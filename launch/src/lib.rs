//! Starts ranks, and joins a job under any launcher. Internal to Swath: nothing here is stable.
