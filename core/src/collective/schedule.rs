//! A plan recorded as a list of steps, which a cursor goes through any number of times. It does not
//! use the engine, so the model tests can run it without one.

use std::any::Any;
use std::sync::Arc;

use swath_datatype::{Mapping, Reducer, Region};

use super::buffer::{Buffer, BufferArray};
use super::call::Collective;
use super::error_state::{ErrorState, Expected, Notice};
use super::host_map::HostMap;
use super::plan::{Fit, Place, Plan, Variant};
use super::scratch::Scratch;

/// A longer message gains from a receive that is posted early, and from memory that stays registered.
const LONGEST_SHORT_MESSAGE: usize = 4 << 10;

/// Room for so many spares most small collectives a second allocation.
const USUAL_STEPS: usize = 12;

/// What the caller of [`Schedule::next`] must do.
#[derive(Debug)]
pub(super) enum Action<'a> {
    Send {
        to: usize,
        data: &'a Region,
    },
    Notify {
        to: usize,
        notice: Notice,
    },
    /// If it `ends_round`, it is short and so are the receives that alone follow it in its round.
    Receive {
        into: &'a Region,
        expected: Expected,
        ends_round: bool,
    },
    /// Wait for every message that has been started, and record in the cursor how each ended.
    FinishRound,
}

#[derive(Debug)]
enum Step {
    Send { to: usize, data: Region },
    LengthCheck { to: usize, variant: Variant },
    Receive { into: Region, expected: Expected, ends_round: bool },
    FinishRound,
    NextPhase,
    Transfer { from: Region, to: Region, fit: Fit },
    Combine { left: *const u8, right: *const u8, out: *mut u8, count: usize },
    ReportFailure(usize),
    StopIfFailed,
}

// SAFETY: the pointers come from buffers, whose memory is valid on any thread.
unsafe impl Send for Step {}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    rank: usize,
    steps: Vec<Step>,
    reducer: Option<Reducer>,
    /// The steps point into it.
    scratch: Scratch,
    /// They may point into these too.
    owners: Vec<Box<dyn Any + Send>>,
    /// A failure from before the first step spoils every run.
    errors: ErrorState,
}

/// How far one run of a schedule has come.
#[derive(Debug)]
pub(super) struct Cursor {
    /// The index of the next step.
    pub(super) step: usize,
    /// How many times [`Plan::next_phase`] has been passed.
    pub(super) phase: u32,
    pub(super) errors: ErrorState,
}

/// For a schedule that will run many times: says whether a rank shares memory with this one.
pub(super) type Reuse<'a> = Option<&'a dyn Fn(usize) -> bool>;

impl Schedule {
    /// # Safety
    /// The call has passed [`Collective::check`], and its buffers and operands are valid during
    /// every run.
    pub(super) unsafe fn record(
        call: &Collective,
        place: Place,
        hosts: Option<&HostMap>,
        errors: ErrorState,
        reuse: Reuse,
    ) -> Self {
        let scratch = if reuse.is_some() { Scratch::lasting() } else { Scratch::default() };
        let steps = Vec::with_capacity(USUAL_STEPS);
        let schedule = Self { rank: place.rank, steps, scratch, errors, ..Self::default() };
        let mut recorder = Recorder { schedule, place, reuse, spare: None };
        // SAFETY: the caller's promise.
        unsafe { call.run_algorithm(&mut recorder, hosts) };
        recorder.schedule
    }

    /// For a call that was given a `copy` in place of a `buffer`: each run starts by filling the copy,
    /// and if it `is_output` ends by emptying it. `owner` keeps the copy's memory.
    pub(crate) fn stage(
        &mut self,
        [buffer, copy]: [Region; 2],
        is_output: bool,
        owner: Box<dyn Any + Send>,
    ) {
        let transfer = |from: &Region, to: &Region| Step::Transfer {
            from: from.clone(),
            to: to.clone(),
            fit: Fit::Exact,
        };
        self.steps.insert(0, transfer(&buffer, &copy));
        self.steps.extend(is_output.then(|| transfer(&copy, &buffer)));
        self.owners.push(owner);
    }

    #[inline(always)]
    pub(super) fn cursor(&self) -> Cursor {
        Cursor { step: 0, phase: 0, errors: self.errors.clone() }
    }

    /// Takes the steps that need no other rank, up to one that does. `None` at the end, which no
    /// unfinished round precedes.
    #[inline(always)]
    pub(super) fn next(&self, cursor: &mut Cursor) -> Option<Action<'_>> {
        static NOWHERE: Region = Region::EMPTY;
        loop {
            let (step, errors) = (self.steps.get(cursor.step)?, &mut cursor.errors);
            cursor.step += 1;
            let notify = |to, notice: Option<_>| notice.map(|notice| Action::Notify { to, notice });
            let action = match *step {
                Step::Send { to, ref data } if errors.is_ok() => Some(Action::Send { to, data }),
                Step::LengthCheck { to, variant } if errors.is_ok() => {
                    notify(to, Some(Notice::LengthCheck(variant)))
                }
                Step::Send { to, .. } | Step::LengthCheck { to, .. } => notify(to, errors.notice()),
                Step::ReportFailure(to) => notify(to, errors.report()),
                Step::Receive { ref into, expected, ends_round } if errors.is_ok() => {
                    Some(Action::Receive { into, expected, ends_round })
                }
                Step::Receive { expected, .. } => (errors.notice()).map(|_| Action::Receive {
                    into: &NOWHERE,
                    expected,
                    ends_round: false,
                }),
                Step::FinishRound => Some(Action::FinishRound),
                Step::NextPhase => {
                    cursor.phase += 1;
                    errors.resume();
                    None
                }
                Step::Transfer { ref from, ref to, fit } => {
                    errors.transfer(self.rank, from, to, fit);
                    None
                }
                Step::Combine { left, right, out, count } => {
                    let reducer = self.reducer.as_ref().expect("recorded with the step");
                    // SAFETY: the pointers are those of buffers of `count` of its datatype.
                    unsafe { errors.combine(reducer, left, right, out, count) };
                    None
                }
                Step::StopIfFailed => {
                    errors.stop_if_failed();
                    None
                }
            };
            if action.is_some() {
                return action;
            }
        }
    }

    /// The most messages that one round starts.
    pub(super) fn widest_round(&self) -> usize {
        let rounds = self.steps.split(|step| matches!(step, Step::FinishRound));
        let is_message =
            |step: &&Step| !matches!(step, Step::Transfer { .. } | Step::Combine { .. });
        rounds.map(|round| round.iter().filter(is_message).count()).max().unwrap_or(0)
    }

    /// For each step: if it moves a long message, its peer, its bytes, and whether it sends them.
    pub(super) fn long_messages(&self) -> impl Iterator<Item = Option<(usize, &Region, bool)>> {
        self.steps.iter().map(|step| {
            let message = match step {
                Step::Send { to, data } => (*to, data, true),
                Step::Receive { into, expected, .. } => (expected.from, into, false),
                _ => return None,
            };
            (message.1.len() > LONGEST_SHORT_MESSAGE).then_some(message)
        })
    }
}

struct Recorder<'a> {
    schedule: Schedule,
    place: Place,
    reuse: Reuse<'a>,
    /// The address and the count of the scratch that [`Recorder::spare_like`] last took.
    spare: Option<(*mut u8, usize)>,
}

impl Recorder<'_> {
    fn add(&mut self, step: Step) {
        self.schedule.steps.push(step);
    }

    /// Scratch that the next call may give out again. All of a reduction's operands have one datatype.
    fn spare_like<'a>(&mut self, like: Buffer<'a>) -> Buffer<'a> {
        let (base, count) = match self.spare {
            Some(spare @ (_, count)) if count >= like.count() => spare,
            _ => (self.scratch(like, like.count()).base(), like.count()),
        };
        self.spare = Some((base, count));
        // SAFETY: the scratch holds at least as many of that datatype.
        unsafe { like.with_memory(base, like.count()) }
    }
}

impl Plan for Recorder<'_> {
    fn place(&self) -> Place {
        self.place
    }

    fn scratch_array<'a>(
        &mut self,
        like: Buffer<'a>,
        count: usize,
        length: usize,
    ) -> BufferArray<'a> {
        self.schedule.scratch.take_or_fail(like, count, length, &mut self.schedule.errors)
    }

    fn start_send(&mut self, to: usize, data: Buffer) {
        self.add(Step::Send { to, data: data.region() });
    }

    fn start_length_check(&mut self, to: usize, variant: Variant) {
        self.add(Step::LengthCheck { to, variant });
    }

    fn start_receive(&mut self, from: usize, into: Buffer, fit: Fit) {
        let expected = Expected { from, length: into.packed_size(), fit };
        self.add(Step::Receive { into: into.region(), expected, ends_round: false });
    }

    fn finish_round(&mut self) {
        for step in self.schedule.steps.iter_mut().rev() {
            match step {
                Step::Receive { into, ends_round, .. } if into.len() <= LONGEST_SHORT_MESSAGE => {
                    *ends_round = true;
                }
                _ => break,
            }
        }
        self.add(Step::FinishRound);
    }

    fn next_phase(&mut self) {
        self.add(Step::NextPhase);
    }

    fn receive_combining(
        &mut self,
        from: usize,
        reducer: &Reducer,
        own: Buffer,
        out: Buffer,
    ) -> bool {
        let may_merge = self.reuse.is_some_and(|shares_memory_with| shares_memory_with(from));
        let merge = own.as_operand(reducer, self.place.rank < from).filter(|_| may_merge);
        let Some(merge) = merge else { return false };
        let expected = Expected { from, length: out.packed_size(), fit: Fit::Exact };
        // SAFETY: both buffers hold that many adjacent bytes, during every run.
        let into =
            unsafe { Region::mapped(out.base(), expected.length, Arc::new(Mapping::Merge(merge))) };
        self.add(Step::Receive { into, expected, ends_round: false });
        self.add(Step::FinishRound);
        true
    }

    fn transfer(&mut self, from: Buffer, to: Buffer, fit: Fit) {
        if !from.is_at(to) {
            self.add(Step::Transfer { from: from.region(), to: to.region(), fit });
        }
    }

    fn combine(&mut self, reducer: &Reducer, left: Buffer, right: Buffer, out: Buffer) {
        // The reducer would otherwise allocate a copy of `right` in every run.
        let needs_spare = self.reuse.is_some() && reducer.overwrites_right() && left.is_at(out);
        let result = if needs_spare { self.spare_like(out) } else { out };
        self.schedule.reducer.get_or_insert_with(|| reducer.clone());
        let (left, right, count) = (left.base(), right.base(), out.count());
        self.add(Step::Combine { left, right, out: result.base(), count });
        self.copy(result, out);
    }

    fn report_failure(&mut self, peer: usize) {
        self.schedule.steps.extend([Step::ReportFailure(peer), Step::FinishRound]);
    }

    fn stop_if_failed(&mut self) {
        self.add(Step::StopIfFailed);
    }
}
