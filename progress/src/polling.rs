//! Which lanes a call polls. A thread that is alone polls all. Among several, each polls the lanes
//! of its own requests, so that threads on different lanes share no hot cache line, and now and then
//! those that no thread attends, so that none starves.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::lane::{Lane, Turn};
use crate::{Engine, Handle, is_alone};

/// Between one thread's looks at other lanes. A look misses the cache once for each lane.
const NEGLECT: Duration = Duration::from_micros(50);

thread_local! {
    static NEXT_LOOK: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// A set of lanes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lanes(pub(crate) u32);

impl Lanes {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(!0);

    #[inline(always)]
    pub(crate) fn only(lane: usize) -> Self {
        Self(1 << lane)
    }

    #[inline(always)]
    pub fn and(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }
}

impl Engine {
    /// Polls the lanes that nobody owns, and runs the wakers that are due.
    /// True if anything happened.
    #[inline(always)]
    pub fn poll(&self) -> bool {
        self.poll_all(Lanes::ALL)
    }

    #[inline(always)]
    pub(crate) fn poll_all(&self, lanes: Lanes) -> bool {
        let mut is_stirred = false;
        for lane in self.lanes_among(lanes) {
            is_stirred |= poll_lane(lane, None);
        }
        is_stirred
    }

    /// Whether a call should work out which lanes it needs, because other threads may be on others.
    #[inline(always)]
    pub fn has_neighbours(&self) -> bool {
        !is_alone() && !self.open_lanes().0.is_power_of_two()
    }

    /// [`Engine::poll`] for a call whose requests are on the lanes `own`.
    #[inline(always)]
    pub fn poll_among(&self, own: Lanes) -> bool {
        if is_alone() { self.poll() } else { self.poll_own(own) | self.poll_neglected(own) }
    }

    #[inline(never)]
    pub(crate) fn poll_own(&self, own: Lanes) -> bool {
        self.lanes_among(own).fold(false, |is_stirred, lane| {
            lane.attend();
            poll_lane(lane, None) | is_stirred
        })
    }

    /// Polls the lanes beside `own` that no thread attends, if it is time.
    #[inline(never)]
    pub(crate) fn poll_neglected(&self, own: Lanes) -> bool {
        let others = Lanes(self.open_lanes().0 & !own.0);
        if others == Lanes::NONE {
            return false;
        }
        let now = Instant::now();
        if NEXT_LOOK.get().is_some_and(|due| now < due) {
            return false;
        }
        let is_stirred = self.poll_all(Lanes(others.0 & !self.attended().0));
        NEXT_LOOK.set((!is_stirred).then(|| now + NEGLECT));
        is_stirred
    }

    /// The lanes that a thread has polled for requests of its own, since anyone last asked.
    pub(crate) fn attended(&self) -> Lanes {
        let attended = self.lanes().filter(|lane| lane.was_attended());
        attended.fold(Lanes::NONE, |all, lane| all.and(lane.itself))
    }
}

#[inline(always)]
pub(crate) fn poll_lane(lane: &Lane, awaited: Option<Handle>) -> bool {
    if lane.is_idle_and_alone() {
        return false;
    }
    lane.try_enter().is_some_and(|turn| work(turn, awaited))
}

#[inline(never)]
fn work(mut turn: Turn<'_>, awaited: Option<Handle>) -> bool {
    turn.poll(awaited);
    turn.leave_and_wake()
}
