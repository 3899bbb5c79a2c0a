//! Messages that wait for a receive. Each is filed under its envelope. The first receive of a
//! wildcard class files them under that class's patterns too, until none is left.

use slab::Slab;

use super::queues::{Links, Nodes, Queues};
use super::{CLASSES, Envelope, FIRST_COUNT};

#[derive(Debug)]
struct Waiting<M> {
    envelope: Envelope,
    arrival: u64,
    links: [Links; CLASSES],
    message: M,
}

#[derive(Debug)]
pub struct Unexpected<M> {
    waiting: Slab<Waiting<M>>,
    /// A wildcard class's index is either empty or complete.
    indexes: [Queues; CLASSES],
    next_arrival: u64,
    /// For building an index, which steady traffic does again and again.
    scratch: Vec<u32>,
}

struct InClass<'a, M>(&'a Slab<Waiting<M>>, usize);

impl<M> Nodes for InClass<'_, M> {
    #[inline(always)]
    fn key(&self, node: u32) -> Envelope {
        self.0[node as usize].envelope.widened(self.1)
    }

    #[inline(always)]
    fn links(&self, node: u32) -> &Links {
        &self.0[node as usize].links[self.1]
    }
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self {
            waiting: Slab::new(),
            indexes: Default::default(),
            next_arrival: FIRST_COUNT,
            scratch: Vec::new(),
        }
    }
}

impl<M> Unexpected<M> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    #[inline]
    pub fn add(&mut self, envelope: Envelope, message: M) {
        let arrival = self.next_arrival;
        self.next_arrival = arrival.wrapping_add(1);
        let waiting = Waiting { envelope, arrival, links: Default::default(), message };
        let node = self.waiting.insert(waiting) as u32;
        for (class, index) in self.indexes.iter_mut().enumerate() {
            if class == 0 || !index.is_empty() {
                index.push(&InClass(&self.waiting, class), envelope.widened(class), node);
            }
        }
    }

    /// The number of the oldest message that fits `pattern`.
    #[inline(always)]
    pub fn find(&mut self, pattern: Envelope) -> Option<u32> {
        if self.is_empty() {
            return None;
        }
        let class = pattern.class();
        if self.indexes[class].is_empty() {
            self.build_index(class);
        }
        self.indexes[class].oldest(&InClass(&self.waiting, class), pattern)
    }

    #[cold]
    fn build_index(&mut self, class: usize) {
        let nodes = InClass(&self.waiting, class);
        let mut order = std::mem::take(&mut self.scratch);
        self.list_by_arrival(&mut order);
        for node in order.drain(..) {
            self.indexes[class].push(&nodes, nodes.key(node), node);
        }
        self.scratch = order;
    }

    /// Every message's number, oldest first.
    pub fn by_arrival(&self) -> Vec<u32> {
        let mut nodes = Vec::new();
        self.list_by_arrival(&mut nodes);
        nodes
    }

    fn list_by_arrival(&self, nodes: &mut Vec<u32>) {
        // Stopping at the last message spares the room that a past flood left in the slab.
        nodes.extend(self.waiting.iter().take(self.len()).map(|(node, _)| node as u32));
        let age = |&node: &u32| self.next_arrival.wrapping_sub(self.waiting[node as usize].arrival);
        nodes.sort_unstable_by_key(|node| std::cmp::Reverse(age(node)));
    }

    /// The number of the oldest message with exactly this envelope that `is_it`.
    pub fn search(&self, envelope: Envelope, is_it: impl Fn(&M) -> bool) -> Option<u32> {
        let nodes = InClass(&self.waiting, 0);
        self.indexes[0].queue(&nodes, envelope).find(|&node| is_it(self.get(node).1))
    }

    #[inline]
    pub fn get(&self, node: u32) -> (Envelope, &M) {
        let waiting = &self.waiting[node as usize];
        (waiting.envelope, &waiting.message)
    }

    #[inline]
    pub fn remove(&mut self, node: u32) -> (Envelope, M) {
        for (class, index) in self.indexes.iter_mut().enumerate() {
            if !index.is_empty() {
                index.remove(&InClass(&self.waiting, class), node);
            }
        }
        let waiting = self.waiting.remove(node as usize);
        if self.is_empty() {
            self.waiting.clear(); // so that the next messages lie at its start, in order
        }
        (waiting.envelope, waiting.message)
    }
}
