//! Whether a name is this host's. It is judged by what this host knows of itself, and no name server
//! or other host is asked.

use std::fs;
use std::net::IpAddr;

use super::host_name;

/// This host's names, in lower case, and its addresses.
pub struct ThisHost {
    names: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl ThisHost {
    pub fn describe() -> Self {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let addresses = interfaces.iter().map(if_addrs::Interface::ip).collect();
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self::new(&host_name(), addresses, &read("/etc/hosts"), &read("/etc/resolv.conf"))
    }

    fn new(name: &str, addresses: Vec<IpAddr>, hosts: &str, resolver: &str) -> Self {
        let short = name.split('.').next().unwrap_or(name);
        let names =
            [name, short, "localhost", "localhost.localdomain"].map(str::to_lowercase).into();
        let mut host = Self { names, addresses };
        for line in hosts.lines().chain(resolver.lines()) {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("search" | "domain") => {
                    host.names
                        .extend(words.map(|domain| format!("{short}.{domain}").to_lowercase()));
                }
                Some(address) if host.has_address(address) => {
                    host.names.extend(words.map(str::to_lowercase))
                }
                _ => {}
            }
        }
        host
    }

    fn has_address(&self, text: &str) -> bool {
        text.parse().is_ok_and(|it: IpAddr| it.is_loopback() || self.addresses.contains(&it))
    }

    /// `name` is in lower case.
    pub fn is_named(&self, name: &str) -> bool {
        self.has_address(name) || self.names.iter().any(|own| own == name.trim_end_matches('.'))
    }

    /// Splits `name:4`. An IPv6 address needs brackets before a number of slots.
    pub fn split_slots(word: &str) -> (&str, Option<&str>) {
        let is_address = word.parse::<IpAddr>().is_ok() || word.ends_with(']');
        let split = word.rsplit_once(':').filter(|_| !is_address);
        let (name, slots) = split.map_or((word, None), |(name, slots)| (name, Some(slots)));
        (name.trim_matches(['[', ']']), slots)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_knows_its_own_names_and_no_others() {
        let hosts = "192.0.2.1 Head head-ib # node9\n192.0.2.2 node2\n127.0.1.1 laptop\n";
        let resolver = "nameserver 192.0.2.1\nsearch lab.example\n";
        let host = ThisHost::new("Node1", vec!["192.0.2.1".parse().unwrap()], hosts, resolver);
        for own in ["node1", "node1.lab.example.", "head", "head-ib", "laptop", "192.0.2.1", "::1"]
        {
            assert!(host.is_named(own), "{own}");
        }
        for other in ["node2", "node9", "node10", "node1.other.example", "192.0.2.2", ""] {
            assert!(!host.is_named(other), "{other}");
        }
    }
}
