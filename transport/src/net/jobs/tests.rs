use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::*;
use crate::net::{Attempt, Events, Network};
use crate::{Error, Rank};

#[derive(Default)]
struct Log {
    packets: Vec<Vec<u8>>,
    failed: Vec<Rank>,
}

impl Events for Log {
    fn packet(&mut self, packet: &[u8]) {
        self.packets.push(packet.into());
    }

    fn read_ended(&mut self, _: u32, _: Result<(), Error>) {}

    fn peer_failed(&mut self, peer: Rank, _: Error) {
        self.failed.push(peer);
    }
}

/// The one rank of the job that has `key`.
fn job(key: u64) -> (Arc<PeerTable>, Box<dyn Network>) {
    let table = Arc::new(PeerTable::new(key, 0, 1, None));
    (table.clone(), Endpoint::open(table).unwrap().beside(None))
}

fn learn(table: &PeerTable, other: &PeerTable) -> Rank {
    let peer = table.number(other.own()).unwrap();
    table.learn(peer, other.own_contact(0).unwrap());
    peer
}

fn until(mut is_over: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_over() {
        assert!(began.elapsed() < Duration::from_secs(20));
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[test]
fn packets_arrive_whole_and_before_the_end_of_their_sender_even_if_both_dial() {
    let ((first, mut sender), (second, mut receiver)) = (job(1), job(2));
    let (to, from) = (learn(&first, &second), learn(&second, &first));
    sender.introduce(to, &[]).unwrap();
    receiver.introduce(from, &[]).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let sent = Vec::from_iter((0..100).map(|it| vec![it; random.usize(1..=sender.packet_limit())]));
    let (mut log, mut unsent) = (Log::default(), sent.iter().peekable());
    until(|| {
        let mut send = |it: &&Vec<u8>| sender.send(to, &it[..1], &it[1..]) == Ok(Attempt::Accepted);
        while unsent.next_if(&mut send).is_some() {}
        sender.poll(&mut Log::default());
        receiver.poll(&mut log);
        unsent.peek().is_none() && sender.is_drained()
    });
    drop(sender);
    until(|| {
        receiver.poll(&mut log);
        !log.failed.is_empty()
    });
    assert!(log.packets == sent && log.failed[0] == from);
}

#[test]
fn a_caller_without_the_secret_delivers_nothing() {
    let ((first, mut sender), (second, mut receiver)) = (job(1), job(2));
    let (to, mut contact) = (first.number(second.own()).unwrap(), second.own_contact(0).unwrap());
    contact.address = with_wrong_secret(contact.address);
    first.learn(to, contact);
    sender.introduce(to, &[]).unwrap();
    assert_eq!(sender.send(to, b"packet", &[]), Ok(Attempt::Busy));
    let (mut refused, mut log) = (Log::default(), Log::default());
    until(|| {
        receiver.poll(&mut log);
        sender.poll(&mut refused);
        refused.failed == [to]
    });
    assert!(log.packets.is_empty() && log.failed.is_empty());
    assert!(receiver.counters().contains(&("dropped_job_connections", 1)));
}

#[test]
fn a_listener_without_the_secret_gets_no_packet() {
    let ((first, mut sender), (second, ended)) = (job(1), job(2));
    let (to, name) = (learn(&first, &second), second.own_contact(0).unwrap().address.unix());
    drop(ended);
    let name = SocketAddr::from_abstract_name(name.abstract_name().unwrap()).unwrap();
    // A child that another test has forked may hold the name for a moment.
    let mut stranger = None;
    until(|| UnixListener::bind_addr(&name).map(|it| stranger = Some(it)).is_ok());
    sender.introduce(to, &[]).unwrap();
    let (mut call, _) = stranger.unwrap().accept().unwrap();
    assert_eq!(sender.send(to, b"packet", &[]), Ok(Attempt::Busy));
    let mut hello = [0; 4 + size_of::<connection::Hello>()];
    call.read_exact(&mut hello).and_then(|()| call.write_all(&hello)).unwrap();
    let mut log = Log::default();
    until(|| {
        sender.poll(&mut log);
        _ = sender.send(to, b"packet", &[]).unwrap();
        log.failed == [to]
    });
    assert_eq!(call.read(&mut hello).unwrap(), 0);
}

fn with_wrong_secret(address: Address) -> Address {
    let mut name = address.to_string();
    let wrong = if name.pop() == Some('0') { '1' } else { '0' };
    format!("{name}{wrong}").parse().unwrap()
}

#[test]
fn a_port_passes_over_a_wrong_secret_and_a_caller_that_gave_up_and_then_swaps_long_messages() {
    let began = Instant::now();
    let progress = move || match began.elapsed() < Duration::from_secs(20) {
        true => Ok(Duration::from_millis(1)),
        false => Err(Error::new("too late")),
    };
    let (port, long) = (Port::open().unwrap(), Duration::from_secs(20));
    let connect = |address, limit| Stream::connect(&address, limit, None, &mut { progress });
    let address = port.address().to_string().parse().unwrap();
    let impatient = connect(address, Duration::from_millis(5)).err().unwrap();
    assert!(impatient.to_string().contains("did not accept"), "{impatient}");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(connect(with_wrong_secret(address), long).is_err());
            let other = connect(address, long).unwrap().swap(&[1; 1 << 20], &mut { progress });
            assert!(other.unwrap() == [2; 1 << 19]);
        });
        let stream = port.accept(&mut { progress }).unwrap();
        assert!(stream.swap(&[2; 1 << 19], &mut { progress }).unwrap() == [1; 1 << 20]);
    });
    drop(port);
    assert!(connect(address, long).err().unwrap().to_string().contains("no such port"));
}
