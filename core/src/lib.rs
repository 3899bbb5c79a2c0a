//! Message passing for HPC clusters.
