//! The PMI-1 wire format: lines of `name=value` fields, and the map of ranks to hosts.
//! Nothing here does I/O, and no input makes it panic.

use crate::error::Error;

/// Bounds what a broken peer can make the other side buffer.
const LINE_LIMIT: usize = 64 << 10;

/// The key under which a launcher publishes its map of ranks to hosts.
pub(super) const MAPPING_KEY: &str = "PMI_process_mapping";

/// The key under which a spawned job finds its parent.
pub(super) const PARENT_KEY: &str = "swath-parent";

/// How the name of a store begins when the launcher is Swath's.
pub(super) const OWN_STORE: &str = "swath_";

/// One request or reply.
#[derive(Debug)]
pub struct Message(String);

impl Message {
    pub fn command(&self) -> &str {
        self.field("cmd").unwrap_or_default()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.field(name)?.parse().ok()
    }

    /// Launchers leave out `rc` from replies that cannot fail.
    pub fn succeeded(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }

    /// The start of the line, escaped, for an error message.
    pub fn excerpt(&self) -> String {
        format!("{:?}", self.0.chars().take(80).collect::<String>())
    }
}

/// Cuts a byte stream into messages.
#[derive(Debug, Default)]
pub struct Parser(Vec<u8>);

impl Parser {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn next_message(&mut self) -> Result<Option<Message>, Error> {
        match self.0.iter().position(|&byte| byte == b'\n') {
            Some(end) => {
                let line = String::from_utf8_lossy(&self.0[..end]).into_owned();
                self.0.drain(..=end);
                Ok(Some(Message(line)))
            }
            None if self.0.len() > LINE_LIMIT => {
                Err(Error::new(format!("a PMI line is longer than {LINE_LIMIT} bytes")))
            }
            None => Ok(None),
        }
    }
}

/// Each rank's host number, from a map such as `(vector,(0,2,4),2,[3,(4,2,1)]x5)`. A triple is a
/// first host, a number of hosts and the ranks on each, and a number is one rank's host. Brackets
/// repeat their blocks, and the whole list repeats until every rank is placed.
pub fn parse_mapping(text: &str, ranks: u32) -> Option<Vec<u32>> {
    let ranks = ranks as usize;
    let hosts = parse_blocks(text.strip_prefix("(vector,")?.strip_suffix(')')?, ranks)?;
    Some(hosts.into_iter().cycle().take(ranks).collect())
}

/// The hosts of at least one rank, and of at most `limit`.
fn parse_blocks(mut text: &str, limit: usize) -> Option<Vec<u32>> {
    let positive = |text: &str| text.parse::<u32>().ok().filter(|&number| number > 0);
    let mut hosts = Vec::new();
    loop {
        let closing = [('(', ')'), ('[', ']')].into_iter().find(|it| text.starts_with(it.0));
        let inside = closing.map_or(Some(0), |it| text.find(it.1))?;
        let end = text[inside..].find(',').map_or(text.len(), |comma| inside + comma);
        let (block, room) = (&text[..end], limit - hosts.len());
        if let Some(triple) = block.strip_prefix('(') {
            let numbers: Vec<_> = triple.strip_suffix(')')?.split(',').collect();
            let [first, count, each] = numbers[..] else { return None };
            let (first, each) = (first.parse::<u32>().ok()?, positive(each)? as usize);
            let range = first..first.checked_add(positive(count)?)?;
            hosts.extend(range.flat_map(|host| std::iter::repeat_n(host, each)).take(room));
        } else if let Some(repeat) = block.strip_prefix('[') {
            let (blocks, times) = repeat.split_once("]x").filter(|it| !it.0.contains('['))?;
            let once = parse_blocks(blocks, limit)?;
            hosts.extend((0..positive(times)?).flat_map(|_| &once).take(room));
        } else {
            hosts.extend(std::iter::once(block.parse::<u32>().ok()?).take(room));
        }
        match text.get(end + 1..) {
            Some(rest) => text = rest,
            None => return Some(hosts),
        }
    }
}

/// The eight bits of an abort's code that a shell sees, without turning a failure into success.
pub fn exit_status(code: i32) -> u8 {
    (code as u8).max((code != 0).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_repeats_until_every_rank_is_placed() {
        assert_eq!(parse_mapping("(vector,(0,2,2))", 6).unwrap(), [0, 0, 1, 1, 0, 0]);
        assert_eq!(parse_mapping("(vector,(0,1,3),(1,2,1))", 5).unwrap(), [0, 0, 0, 1, 2]);
    }

    #[test]
    fn a_mapping_may_have_the_single_ranks_and_repeats_of_newer_hydras() {
        assert_eq!(parse_mapping("(vector,(0,1,2),1)", 3).unwrap(), [0, 0, 1]);
        assert_eq!(parse_mapping("(vector,0)", 2).unwrap(), [0, 0]);
        let hosts = parse_mapping("(vector,3,[0,(1,2,1)]x2,(4,1,2))", 10).unwrap();
        assert_eq!(hosts, [3, 0, 1, 2, 0, 1, 2, 4, 4, 3]);
        assert_eq!(parse_mapping("(vector,[0,1]x4000000000)", 3).unwrap(), [0, 1, 0]);
    }

    #[test]
    fn a_mapping_that_places_no_rank_or_overflows_is_refused() {
        for text in ["", "(vector,())", "(vector,(0,0,1))", "(vector,(0,1,0))", "(vector,(0,1))"] {
            assert_eq!(parse_mapping(text, 2), None, "{text}");
        }
        for text in ["(vector,)", "(vector,0,)", "(vector,[0]x0)", "(vector,[[0]x2]x2)"] {
            assert_eq!(parse_mapping(text, 2), None, "{text}");
        }
        assert_eq!(parse_mapping("(vector,(4294967295,2,1))", 2), None);
    }

    #[test]
    fn a_message_may_arrive_in_pieces_but_not_without_end() {
        let mut parser = Parser::default();
        parser.feed(b"cmd=put keys=no ke");
        assert!(parser.next_message().unwrap().is_none());
        parser.feed(b"y=a=b\ncmd=");
        let message = parser.next_message().unwrap().unwrap();
        assert_eq!((message.command(), message.field("key")), ("put", Some("a=b")));
        parser.feed(&[b'x'; LINE_LIMIT]);
        assert!(parser.next_message().is_err());
    }
}
