//! The tables that there are.

use serde::{Serialize, Serializer};

use super::table::{Case, Unit};

/// In the order in which they are measured and printed. Those before `PairsBandwidth` are of one pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::bench) enum Kind {
    Latency,
    Bandwidth,
    Rate,
    Harvest,
    Bidirectional,
    Put,
    Get,
    Atomic,
    PairsBandwidth,
    PairsRate,
    Bisection,
    Barrier,
    Broadcast,
    AllReduce,
    AllGather,
    AllToAll,
}

impl Kind {
    pub(in crate::bench) const ALL: [Self; 16] = {
        use Kind::*;
        [
            Latency,
            Bandwidth,
            Rate,
            Harvest,
            Bidirectional,
            Put,
            Get,
            Atomic,
            PairsBandwidth,
            PairsRate,
            Bisection,
            Barrier,
            Broadcast,
            AllReduce,
            AllGather,
            AllToAll,
        ]
    };

    pub(in crate::bench) fn name(self) -> &'static str {
        self.facts().0
    }

    pub(in crate::bench) fn unit(self) -> Unit {
        self.facts().1
    }

    pub(in crate::bench) fn description(self) -> &'static str {
        self.facts().2
    }

    /// Such as "latency at 8 B".
    pub(in crate::bench) fn name_of_row(self, case: Case) -> String {
        match case {
            Case::Bytes(_) => format!("{} at {case}", self.name()),
            _ => format!("{} with {case} {}", self.name(), case.heading()),
        }
    }

    fn facts(self) -> (&'static str, Unit, &'static str) {
        use Unit::{GigabytesPerSecond as GB_S, Microseconds as US, MillionsPerSecond as M_S};
        match self {
            Self::Latency => ("latency", US, "half of a blocking round trip"),
            Self::Bandwidth => ("bandwidth", GB_S, "one way, in windows of persistent requests"),
            Self::Rate => ("rate", M_S, "one way, in windows of persistent requests"),
            Self::Harvest => (
                "harvest",
                Unit::Nanoseconds,
                "to match, harvest and repost one receive of a RequestSet",
            ),
            Self::Bidirectional => ("bidirectional", GB_S, "the sum of both directions at once"),
            Self::Put => ("put", US, "a put and a flush, on a passive target"),
            Self::Get => ("get", US, "a get from a passive target"),
            Self::Atomic => ("atomic", US, "a fetch-and-add on a passive target"),
            Self::PairsBandwidth => ("pairs_bandwidth", GB_S, "the sum of many pairs, one way"),
            Self::PairsRate => ("pairs_rate", M_S, "the sum of many pairs, one way"),
            Self::Bisection => {
                ("bisection", GB_S, "the sum of both directions between two halves of the hosts")
            }
            Self::Barrier => ("barrier", US, "on the slowest rank"),
            Self::Broadcast => ("broadcast", US, "on the slowest rank"),
            Self::AllReduce => ("allreduce", US, "a sum of doubles, on the slowest rank"),
            Self::AllGather => ("allgather", US, "a block from each rank, on the slowest rank"),
            Self::AllToAll => ("alltoall", US, "a block for each rank, on the slowest rank"),
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
