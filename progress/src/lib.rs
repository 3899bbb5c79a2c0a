//! The request table, matching, protocols and lanes. Internal to Swath: nothing here is stable.
