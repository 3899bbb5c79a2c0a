//! The counters of `SWATH_STATS` as performance variables. One that this job's transport lacks is 0.

use super::Category;
use crate::instance::runtime::Runtime;

/// How a counter changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// It grows by one with each event.
    Counter,
    /// It grows by an amount with each event.
    Aggregate,
    /// It tells how much is in use now.
    Level,
    /// It is a figure of the whole run.
    Generic,
}

#[derive(Debug, Clone, Copy)]
pub struct Variable {
    pub name: &'static str,
    pub description: &'static str,
    pub class: Class,
    pub category: Category,
}

use Class::{Aggregate, Counter, Generic, Level};

/// A name, a class and a description.
type Row = (&'static str, Class, &'static str);

#[rustfmt::skip]
const TABLE: &[(Category, &[Row])] = &[
    (Category::MESSAGES, &[
        ("shm_eager_messages", Counter, "Eager messages in shared memory"),
        ("shm_eager_bytes", Aggregate, "Bytes of eager messages in shared memory"),
        ("shm_rendezvous_messages", Counter, "Rendezvous messages copied through shared memory"),
        ("shm_rendezvous_bytes", Aggregate, "Bytes of rendezvous messages copied through shared memory"),
        ("shm_attach_messages", Counter, "Messages moved by cross-memory attach"),
        ("shm_attach_bytes", Aggregate, "Bytes moved by cross-memory attach"),
        ("network_eager_messages", Counter, "Eager messages on the network"),
        ("network_eager_bytes", Aggregate, "Bytes of eager messages on the network"),
        ("network_rendezvous_messages", Counter, "Rendezvous messages copied through packets"),
        ("network_rendezvous_bytes", Aggregate, "Bytes of rendezvous messages copied through packets"),
        ("network_rdma_messages", Counter, "Messages moved by RDMA"),
        ("network_rdma_bytes", Aggregate, "Bytes of messages moved by RDMA"),
        ("copied_bytes", Aggregate, "Bytes that were copied through a ring or a packet"),
        ("unexpected_peak", Generic, "The most messages that have waited for a receive"),
        ("credit_lent_bytes", Level, "Eager credit that is lent to senders"),
        ("dropped_frames", Counter, "Malformed frames"),
    ]),
    (Category::WINDOWS, &[
        ("window_rdma_accesses", Counter, "Puts and gets by RDMA"),
        ("window_rdma_bytes", Aggregate, "Bytes of puts and gets by RDMA"),
        ("window_rdma_bounced_bytes", Aggregate, "Bytes of those that passed through a registered buffer"),
        ("window_attach_accesses", Counter, "Puts and gets on another process's own memory within the host"),
        ("window_attach_bytes", Aggregate, "Bytes of those"),
        ("window_delegated_bytes", Aggregate, "Bytes of those that their target copied"),
    ]),
    (Category::REGISTRATION, &[
        ("registrations", Counter, "Registrations of the program's memory"),
        ("registrations_single_use", Counter, "Registrations for one transfer"),
        ("registrations_reused", Counter, "Transfers that found a registration kept"),
        ("registrations_invalidated", Counter, "Kept registrations whose memory changed"),
        ("registrations_evicted", Counter, "Kept registrations that ended to make room"),
        ("registrations_declined", Counter, "Buffers that were copied and not registered"),
        ("registrations_failed", Counter, "Buffers that the device or a limit refused"),
        ("registrations_unpinned", Counter, "libfabric: registrations that pin no memory"),
        ("buffer_bytes", Level, "verbs: registered packet buffers"),
    ]),
    (Category::NETWORK, &[
        ("network_polls", Counter, "Polls of the network"),
        ("completions", Counter, "Completions that those found"),
        ("probes", Counter, "Empty transfers that test an idle connection"),
        ("dropped_connections", Counter, "Connections from outside the job"),
        ("short_of_endpoints", Generic, "1 if the NIC has refused a lane its endpoint"),
        ("sends", Counter, "libfabric: packets sent"),
        ("sends_inline", Counter, "libfabric: packets injected"),
        ("receives", Counter, "libfabric: packets received"),
        ("refusals", Counter, "libfabric: calls that had to be tried again"),
        ("polls_with_completions", Counter, "libfabric: polls that found something"),
        ("error_completions", Counter, "libfabric: completions with an error"),
        ("reads", Counter, "libfabric: RDMA reads"),
        ("read_bytes", Aggregate, "libfabric: bytes of RDMA reads"),
        ("writes", Counter, "libfabric: RDMA writes"),
        ("write_bytes", Aggregate, "libfabric: bytes of RDMA writes"),
        ("work_requests", Counter, "verbs: work requests on connections"),
        ("signalled_work_requests", Counter, "verbs: work requests that ask for a completion"),
        ("doorbells", Counter, "verbs: calls that post work"),
        ("inline_sends", Counter, "verbs: packets sent inline"),
        ("buffered_sends", Counter, "verbs: packets sent from a buffer"),
        ("credit_notes", Counter, "verbs: sends that only return credit"),
        ("rdma_reads", Counter, "verbs: RDMA reads"),
        ("rdma_read_bytes", Aggregate, "verbs: bytes of RDMA reads"),
        ("rdma_writes", Counter, "verbs: RDMA writes"),
        ("rdma_write_bytes", Aggregate, "verbs: bytes of RDMA writes"),
        ("fruitful_polls", Counter, "verbs: polls that found something"),
        ("connections", Counter, "verbs: queue pairs made"),
        ("connections_overcommitted", Counter, "verbs: queue pairs that brought no receive buffers"),
        ("send_queue_entries", Level, "verbs: the length of all send queues"),
        ("hellos", Counter, "verbs: handshake datagrams sent"),
        ("stray_packets", Counter, "verbs: packets dropped as not the job's"),
    ]),
];

impl Variable {
    /// In the order of their indices.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().flat_map(|&(category, rows)| {
            rows.iter().map(move |&(name, class, description)| Self {
                name,
                description,
                class,
                category,
            })
        })
    }

    /// Whether a [`Meter`] can start, stop and set it.
    pub fn is_sum(&self) -> bool {
        matches!(self.class, Counter | Aggregate)
    }

    /// A sum goes on from one start-up of the process to the next.
    fn now(&self) -> u64 {
        let runtimes = std::iter::successors(Runtime::started(), |it| it.earlier);
        let counted = runtimes.take(if self.is_sum() { usize::MAX } else { 1 });
        counted.filter_map(|runtime| runtime.counters().remove(self.name)).sum()
    }
}

/// One tool's view of a variable. A sum counts from 0, and only while the meter is started.
pub struct Meter {
    pub variable: Variable,
    /// Up to the last start, stop or write.
    counted: u64,
    /// What the variable was then, unless the meter is stopped.
    base: Option<u64>,
}

impl Meter {
    pub fn new(variable: Variable) -> Self {
        Self { variable, counted: 0, base: (!variable.is_sum()).then_some(0) }
    }

    fn value_at(&self, now: u64) -> u64 {
        self.counted.wrapping_add(self.base.map_or(0, |base| now.saturating_sub(base)))
    }

    pub fn read(&self) -> u64 {
        self.value_at(self.variable.now())
    }

    pub fn start(&mut self) {
        self.base.get_or_insert_with(|| self.variable.now());
    }

    pub fn stop(&mut self) {
        (self.counted, self.base) = (self.read(), None);
    }

    /// Returns the old value. No event falls between the two.
    pub fn replace(&mut self, value: u64) -> u64 {
        let now = self.variable.now();
        let old = self.value_at(now);
        (self.counted, self.base) = (value, self.base.map(|_| now));
        old
    }
}
