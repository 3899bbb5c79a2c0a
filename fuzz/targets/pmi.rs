//! The PMI parsers take any bytes, and how a stream is cut into reads changes nothing.
#![no_main]

use swath_launch::pmi::{Parser, parse_mapping};

fn messages(bytes: &[u8], read_size: usize) -> Vec<String> {
    let (mut parser, mut seen) = (Parser::default(), Vec::new());
    for read in bytes.chunks(read_size) {
        parser.feed(read);
        while let Ok(Some(message)) = parser.next_message() {
            let (rank, hosts) = (message.number::<u32>("rank"), message.field("value").map(hosts));
            let (command, excerpt) = (message.command(), message.excerpt());
            seen.push(format!("{command} {} {rank:?} {hosts:?} {excerpt}", message.succeeded()));
        }
    }
    seen
}

fn hosts(text: &str) -> Option<Vec<u32>> {
    parse_mapping(text, 9).inspect(|hosts| assert_eq!(hosts.len(), 9))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(messages(bytes, 3), messages(bytes, usize::MAX));
    hosts(&format!("(vector,({}))", String::from_utf8_lossy(bytes)));
});
