//! The hints that Swath acts on. Any other key, and a value that makes no sense, is ignored.

use crate::info::Info;

/// The length of an aggregator's calls. A longer one makes fewer calls, and a shorter one stays in
/// the processor's cache between the exchange and the call (row write-all/64).
const DEFAULT_BLOCK: u64 = 1 << 20;
const LARGEST_BLOCK: u64 = 1 << 30;
/// A few ranks fill a host's link to the file system, and more only contend for it.
const AGGREGATORS_PER_HOST: usize = 4;

#[derive(Clone, Copy)]
enum Key {
    CollectiveBuffering,
    BlockSize,
    BufferSize,
    Aggregators,
    StripingUnit,
    Permissions,
    WriteSieving,
    /// Not a hint: what the file system says of itself.
    NativeBlockSize,
}

const KEYS: usize = Key::NativeBlockSize as usize + 1;
const UNSET: u64 = u64::MAX;

type Parser = fn(&str) -> Option<u64>;

const NAMES: [(&str, Key, Parser); 7] = [
    ("collective_buffering", Key::CollectiveBuffering, switch),
    ("cb_block_size", Key::BlockSize, size),
    ("cb_buffer_size", Key::BufferSize, size),
    ("cb_nodes", Key::Aggregators, |text| text.parse().ok().filter(|&count| count > 0)),
    ("striping_unit", Key::StripingUnit, size),
    ("file_perm", Key::Permissions, |text| {
        u64::from_str_radix(text, 8).ok().filter(|&it| it <= 0o7777)
    }),
    ("romio_ds_write", Key::WriteSieving, switch),
];

fn switch(text: &str) -> Option<u64> {
    match text {
        "true" | "enable" | "yes" | "on" | "1" => Some(1),
        "false" | "disable" | "no" | "off" | "0" => Some(0),
        "automatic" => Some(UNSET),
        _ => None,
    }
}

fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    let bytes = number.trim().parse::<u64>().ok()?.saturating_mul(1 << shift);
    (bytes > 0).then_some(bytes.min(LARGEST_BLOCK))
}

/// A value for each [`Key`]. They are plain words, since every rank follows the leader's.
#[derive(Debug, Clone, Copy)]
pub(super) struct Hints(pub(super) [u64; KEYS]);

impl Default for Hints {
    fn default() -> Self {
        Self([UNSET; KEYS])
    }
}

impl Hints {
    fn get(&self, key: Key) -> Option<u64> {
        Some(self.0[key as usize]).filter(|&value| value != UNSET)
    }

    pub(super) fn updated(mut self, given: Option<&Info>) -> Self {
        for (name, key, parse) in NAMES {
            let text = given.and_then(|info| info.get(name.as_bytes())).unwrap_or_default();
            if let Some(value) = parse(&String::from_utf8_lossy(&text).trim().to_lowercase()) {
                self.0[key as usize] = value;
            }
        }
        self
    }

    /// Adds what opening the file has shown. Permissions take effect only if that created it.
    pub(super) fn opened(mut self, native_block_size: u64, is_new: bool) -> Self {
        self.0[Key::NativeBlockSize as usize] = native_block_size.clamp(1, LARGEST_BLOCK);
        if !is_new {
            self.0[Key::Permissions as usize] = UNSET;
        }
        self
    }

    /// [`Hints::updated`] for an open file, whose permissions no hint changes.
    pub(super) fn changed(self, given: Option<&Info>) -> Self {
        let mut changed = self.updated(given);
        changed.0[Key::Permissions as usize] = self.0[Key::Permissions as usize];
        changed
    }

    pub(super) fn permissions(&self) -> u32 {
        self.get(Key::Permissions).unwrap_or(0o666) as u32
    }

    /// `None` leaves it to the length of the pieces.
    pub(super) fn collective_buffering(&self) -> Option<bool> {
        self.get(Key::CollectiveBuffering).map(|value| value != 0)
    }

    pub(super) fn allows_write_sieving(&self) -> bool {
        self.get(Key::WriteSieving) != Some(0)
    }

    /// The bytes that an aggregator handles at a time: whole stripes, and at least one.
    pub(super) fn block_size(&self) -> u64 {
        let given = self.get(Key::BlockSize).into_iter().chain(self.get(Key::BufferSize)).min();
        let native = self.get(Key::NativeBlockSize).filter(|_| given.is_none());
        let unit = self.get(Key::StripingUnit).or(native).unwrap_or(1);
        (given.unwrap_or(DEFAULT_BLOCK) / unit).max(1) * unit
    }

    /// The ranks that access the file for the others. They are dealt to the hosts in turn, and
    /// spaced evenly on each, so that they lie on different memory controllers.
    pub(super) fn aggregators(&self, hosts: &[Vec<usize>]) -> Vec<usize> {
        let wanted = self.get(Key::Aggregators).map(|count| count as usize);
        let most = hosts.iter().map(Vec::len).max().unwrap_or(0);
        let turns = 0..wanted.map_or(AGGREGATORS_PER_HOST, |_| most);
        let with_more_than = |turn| (0..hosts.len()).filter(move |&host| hosts[host].len() > turn);
        let dealt = turns.flat_map(|turn| with_more_than(turn).map(move |host| (host, turn)));
        let (dealt, mut counts) =
            (Vec::from_iter(dealt.take(wanted.unwrap_or(usize::MAX))), vec![0; hosts.len()]);
        dealt.iter().for_each(|&(host, _)| counts[host] += 1);
        dealt
            .iter()
            .map(|&(host, turn)| hosts[host][turn * hosts[host].len() / counts[host]])
            .collect()
    }

    /// The hints that are in effect, with the values that they have come to.
    pub(super) fn in_effect(
        &self,
        hosts: &[Vec<usize>],
    ) -> impl Iterator<Item = (&'static str, String)> {
        let has_peers = hosts.iter().flatten().nth(1).is_some();
        let aggregates = has_peers && self.collective_buffering() != Some(false);
        let value = move |key| match (key, self.get(key)) {
            (Key::CollectiveBuffering, given) => given.map(|it| (it != 0).to_string()),
            (Key::Permissions, given) => given.map(|it| format!("{it:04o}")),
            (Key::WriteSieving, given) => given.filter(|&it| it == 0).map(|_| "disable".into()),
            _ if !aggregates => None,
            // A default that a program passed back would limit the buffer that it then asks for.
            (Key::BlockSize, given) => given.map(|_| self.block_size().to_string()),
            (Key::BufferSize, given) => Some(given.unwrap_or(0).max(self.block_size()).to_string()),
            (Key::Aggregators, _) => Some(self.aggregators(hosts).len().to_string()),
            (_, given) => given.map(|it| it.to_string()),
        };
        NAMES.iter().filter_map(move |&(name, key, _)| Some((name, value(key)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hints(pairs: &[(&str, &str)]) -> Hints {
        Hints::default().updated(Some(&Info::of(pairs.iter().copied()))).opened(4 << 20, false)
    }

    #[test]
    fn a_block_is_whole_stripes_within_the_buffer() {
        assert_eq!(hints(&[]).block_size(), 4 << 20);
        assert_eq!(
            hints(&[("cb_buffer_size", " 64 KiB\r"), ("cb_block_size", "1M")]).block_size(),
            65536
        );
        assert_eq!(
            hints(&[("cb_buffer_size", "1000"), ("striping_unit", "300")]).block_size(),
            900
        );
        assert_eq!(
            hints(&[("cb_buffer_size", "0"), ("cb_block_size", "much")]).block_size(),
            4 << 20
        );
    }

    #[test]
    fn aggregators_are_spread_over_hosts_and_within_each() {
        let hosts = [Vec::from_iter(0..128), vec![128, 129], vec![130]];
        assert_eq!(hints(&[]).aggregators(&hosts), [0, 128, 130, 32, 129, 64, 96]);
        assert_eq!(hints(&[("cb_nodes", "4")]).aggregators(&hosts), [0, 128, 130, 64]);
        assert_eq!(hints(&[("cb_nodes", "999")]).aggregators(&hosts).len(), 131);
    }
}
