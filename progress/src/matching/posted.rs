//! Receives that wait for a message. Each is filed under its own pattern, and a message looks up
//! the patterns that it fits, in the wildcard classes that are in use.

use std::cell::Cell;

use super::queues::{Links, Nodes, Queues};
use super::{CLASSES, Envelope, FIRST_COUNT, precedes};
use crate::table::Table;

/// Where posted receives are stored.
pub trait Receives: Nodes {
    /// The receive's place in line, which the matcher sets.
    fn place(&self, node: u32) -> &Cell<u64>;
}

#[derive(Debug)]
pub struct Posted {
    /// A receive that was posted when no other was, and so is the oldest. It skips the hashing.
    first: Option<(Envelope, u32)>,
    queues: Queues,
    /// How many hashed receives each class has.
    counts: [u32; CLASSES],
    /// One bit for each class whose count is not zero.
    classes: u8,
    next_place: u64,
}

impl Default for Posted {
    fn default() -> Self {
        let queues = Queues::default();
        Self { first: None, queues, counts: [0; CLASSES], classes: 0, next_place: FIRST_COUNT }
    }
}

impl Posted {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.classes == 0
    }

    /// `pattern` is the node's key.
    #[inline(always)]
    pub fn post(&mut self, nodes: &impl Receives, pattern: Envelope, node: u32) {
        if self.is_empty() {
            self.first = Some((pattern, node));
            return;
        }
        nodes.place(node).set(self.next_place);
        self.next_place = self.next_place.wrapping_add(1);
        self.counts[pattern.class()] += 1;
        self.classes |= 1 << pattern.class();
        self.queues.push(nodes, pattern, node);
    }

    /// Removes the oldest receive that `message` fits.
    #[inline(always)]
    pub fn take(&mut self, nodes: &impl Receives, message: Envelope) -> Option<u32> {
        if let Some((_, node)) = self.first.take_if(|(pattern, _)| pattern.accepts(message)) {
            return Some(node);
        }
        let class = match self.classes {
            0 => return None,
            one if one.is_power_of_two() => one.trailing_zeros() as usize % CLASSES,
            _ => self.class_of_oldest(nodes, message)?,
        };
        let node = self.queues.pop(nodes, message.widened(class))?;
        self.count_out(class);
        Some(node)
    }

    #[inline(never)]
    fn class_of_oldest(&self, nodes: &impl Receives, message: Envelope) -> Option<usize> {
        let oldest = |class| self.queues.oldest(nodes, message.widened(class));
        (0..CLASSES)
            .filter(|&class| self.counts[class] > 0)
            .filter_map(|class| Some((nodes.place(oldest(class)?).get(), class)))
            .reduce(|best, other| if precedes(other.0, best.0) { other } else { best })
            .map(|(_, class)| class)
    }

    #[inline(always)]
    fn count_out(&mut self, class: usize) {
        self.counts[class] -= 1;
        self.classes &= !(u8::from(self.counts[class] == 0) << class);
    }

    /// Whether so many receives are posted that a match misses the cache.
    #[inline(always)]
    pub fn is_deep(&self) -> bool {
        self.queues.keys() > 4096
    }

    /// The receive that `message` probably matches. Only while [`Posted::is_deep`].
    pub fn guess(&self, message: Envelope) -> Option<u32> {
        self.queues.first_candidate(message.widened(self.classes.trailing_zeros() as usize))
    }

    /// Removes a receive that is posted.
    pub fn remove(&mut self, nodes: &impl Receives, node: u32) {
        if self.first.take_if(|(_, first)| *first == node).is_none() {
            self.count_out(nodes.key(node).class());
            self.queues.remove(nodes, node);
        }
    }

    pub fn all(&self, nodes: &impl Receives) -> Vec<u32> {
        self.first.iter().map(|&(_, node)| node).chain(self.queues.all(nodes)).collect()
    }
}

impl Nodes for Table {
    #[inline(always)]
    fn key(&self, node: u32) -> Envelope {
        let operation = self.operation_at(node);
        Envelope { context: operation.channel.context, source: operation.peer, tag: operation.tag }
    }

    #[inline(always)]
    fn links(&self, node: u32) -> &Links {
        &self.slot(node).links
    }
}

impl Receives for Table {
    #[inline(always)]
    fn place(&self, node: u32) -> &Cell<u64> {
        &self.slot(node).number
    }
}
