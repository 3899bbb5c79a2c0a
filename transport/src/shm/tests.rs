//! A host whose members are all in this process. Member 0 receives.

use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{Bell, Consumer, Host, Inlets, Outlet};
use crate::{Error, Header, Rank};

const KEY: u64 = 7;
/// More than one word of a door's bits.
const MEMBERS: Rank = 70;
/// Long enough for two sweeps, after which a quiet ring is parked.
const QUIET_POLLS: usize = 10_000;

fn members() -> (Vec<Arc<Host>>, Vec<Outlet>, Inlets) {
    let (ranks, bell) = (Vec::from_iter(0..MEMBERS), || Bell::new().unwrap());
    let bells: Vec<_> = (1..MEMBERS).map(|_| bell()).collect();
    let names: Vec<_> = bells.iter().map(Bell::name).collect();
    let mut hosts = vec![Host::found(bell(), KEY, ranks.clone(), &names).unwrap()];
    let never_waits = || Err(Error::new("the memory was not handed over"));
    let join = |(rank, bell)| Host::join(bell, KEY, ranks.clone(), rank, never_waits).unwrap();
    hosts.extend((1..).zip(bells).map(join));
    let outlets = hosts.iter().map(|host| Outlet::open(host, 0, 0).unwrap()).collect();
    let inlets = Inlets::open(&hosts[0], 0);
    (hosts, outlets, inlets)
}

fn send(outlet: &mut Outlet, word: u64) -> bool {
    outlet.send(Header { kind: 1, words: [word, 0] }, 0, |_| {})
}

/// Polls as a lane does, and gives each frame's sender and word.
fn poll(inlets: &mut Inlets) -> Vec<(Rank, u64)> {
    let mut arrived = Vec::new();
    let deliver = |rank, ring: &mut Consumer| {
        while ring.pop(|header, _| arrived.push((rank, header.words[0]))).is_some() {}
    };
    if inlets.needs_poll() {
        inlets.poll(deliver).unwrap();
    }
    arrived.sort();
    arrived
}

fn is_rung(host: &Host) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(host.descriptor(), PollFlags::IN)];
    rustix::event::poll(&mut watched, Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn quiet_rings_are_parked_and_come_back_with_their_next_frame() {
    let (_hosts, mut outlets, mut inlets) = members();
    for round in 0..3 {
        assert!(outlets.iter_mut().all(|outlet| send(outlet, round)));
        assert_eq!(poll(&mut inlets), Vec::from_iter((0..MEMBERS).map(|rank| (rank, round))));
        assert_eq!(inlets.polled(), MEMBERS as usize);
        for word in 0..QUIET_POLLS as u64 {
            assert!(send(&mut outlets[65], word));
            assert_eq!(poll(&mut inlets), [(65, word)]);
        }
        assert_eq!(inlets.polled(), 1, "only the busy ring is left");
    }
}

#[test]
fn a_frame_on_a_parked_ring_wakes_a_sleeper_and_rings_for_no_one_else() {
    let (hosts, mut outlets, mut inlets) = members();
    assert!(outlets.iter_mut().all(|outlet| send(outlet, 0)));
    (0..QUIET_POLLS).for_each(|_| _ = poll(&mut inlets));
    assert!(inlets.polled() == 0 && !is_rung(&hosts[0]));
    hosts[0].set_alarm(false);
    assert!(!inlets.has_news() && !is_rung(&hosts[0]));
    assert!(send(&mut outlets[69], 1));
    assert!(inlets.has_news() && is_rung(&hosts[0]));
    assert_eq!(poll(&mut inlets), [(69, 1)]);
}

#[test]
fn room_in_a_full_ring_wakes_its_sender() {
    let (hosts, mut outlets, mut inlets) = members();
    let sent = (0..).take_while(|&word| send(&mut outlets[1], word)).count();
    hosts[1].set_alarm(true);
    assert!(!is_rung(&hosts[1]));
    assert_eq!(poll(&mut inlets).len(), sent);
    assert!(is_rung(&hosts[1]) && send(&mut outlets[1], 0));
}
