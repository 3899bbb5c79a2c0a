//! What the C interface and the `swath` command build on. Nothing here is stable.
