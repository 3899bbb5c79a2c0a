//! Lifelines over loopback. Cut links need network namespaces, and are tested with whole jobs.

use std::io::Write;
use std::thread::sleep;

use super::*;

fn open(rank: u32, key: u64) -> Lifelines {
    Lifelines::open(rank, key, true, None, Duration::from_secs(2)).unwrap()
}

fn pair() -> (Lifelines, Lifelines) {
    let (mut watcher, peer) = (open(0, 7), open(1, 7));
    watcher.watch(1, &peer.address()).unwrap();
    (watcher, peer)
}

fn first_departure(watcher: &mut Lifelines, checks: u32) -> Option<Departure> {
    (0..checks).find_map(|_| {
        sleep(Duration::from_millis(10));
        watcher.check().pop()
    })
}

fn connect(to: &Lifelines) -> TcpStream {
    TcpStream::connect((to.address.ip, to.address.port)).unwrap()
}

#[test]
fn an_end_is_clean_only_with_a_goodbye_whether_or_not_the_peer_had_accepted() {
    for (accepted, clean) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut watcher, mut peer) = pair();
        if accepted {
            peer.check();
        }
        assert_eq!(first_departure(&mut watcher, 3), None);
        if clean {
            peer.leave()
        } else {
            drop(peer)
        }
        let departure = first_departure(&mut watcher, 500).unwrap();
        assert_eq!((departure.rank, departure.clean), (1, clean));
        assert!(departure.cause.ends_with(&crate::host_name()));
        assert_eq!(first_departure(&mut watcher, 3), None);
    }
}

#[test]
fn only_the_watcher_that_was_given_up_hears_of_it_whether_or_not_it_had_been_accepted() {
    for accepted in [false, true] {
        let ((mut watcher, mut peer), mut other) = (pair(), open(2, 7));
        other.watch(1, &peer.address()).unwrap();
        let mut departures = Vec::new();
        for turn in 0..20 {
            if turn == if accepted { 10 } else { 0 } {
                assert_eq!(peer.watchers.len(), if accepted { 2 } else { 0 });
                peer.give_up_on(0);
            }
            peer.check();
            departures.extend(first_departure(&mut watcher, 1));
            assert_eq!(other.check(), []);
        }
        let [Departure { rank: 1, clean: false, cause }] = &departures[..] else {
            panic!("{departures:?}")
        };
        assert!(cause.contains("cannot reach this rank"), "{cause}");
    }
}

#[test]
fn a_peer_that_ended_before_first_contact_counts_as_finished() {
    let (mut watcher, address) = (open(0, 7), open(1, 7).address());
    watcher.watch(1, &address).unwrap();
    assert!(first_departure(&mut watcher, 500).unwrap().clean);
}

#[test]
fn a_stopped_peer_with_a_full_backlog_is_not_lost() {
    let (mut watcher, mut peer) = (open(0, 7), open(1, 7));
    rustix::net::listen(&peer.listener, 0).unwrap();
    let _filler = connect(&peer);
    watcher.watch(1, &peer.address()).unwrap();
    assert_eq!(first_departure(&mut watcher, 400), None);
    for _ in 0..300 {
        peer.check();
        assert_eq!(first_departure(&mut watcher, 1), None);
    }
    assert_eq!(peer.watchers.len(), 1);
}

#[test]
fn strangers_are_dropped_and_cannot_push_a_watcher_out_for_good() {
    let (mut watcher, mut peer) = pair();
    connect(&peer).write_all(b"GET / HTTP/1.1\r\n").unwrap();
    let _silent: Vec<_> = (0..UNPROVEN_LIMIT + 5).map(|_| connect(&peer)).collect();
    for _ in 0..10 {
        peer.check();
        assert_eq!(first_departure(&mut watcher, 1), None);
    }
    assert_eq!((peer.strays(), peer.watchers.len()), (1, 1));
    assert!(peer.unproven.len() <= UNPROVEN_LIMIT);
}
