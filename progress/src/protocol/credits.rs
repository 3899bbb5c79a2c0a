//! Flow control, which bounds the memory that unreceived eager messages take.
//!
//! An eager message spends its sender's *credit*. Once a receive has taken the message, the
//! receiver returns that credit, in batches. A receiving lane has a *budget* for all its senders.
//! Half of it is shared out equally at the start, so that nobody has to ask for a first message in
//! a small job. The other half is a *pool*, from which the lane lends to the senders that need it:
//!
//! 1. A sender that runs out sends `CREDIT_REQUEST`, and its sends wait in the backlog.
//! 2. The receiver answers with `CREDIT_GRANT`. An empty grant is a refusal, and the waiting sends
//!    then go by rendezvous, which costs the receiver only their envelopes.
//! 3. The large part of a loan goes back to the pool as its messages are received.
//! 4. When the pool runs low, idle borrowers get `CREDIT_RECALL`, and answer `CREDIT_RELEASE`.

use std::collections::VecDeque;

use swath_transport::{Header, Rank};

use super::wire::{self, Malformed, control};

/// The default budget of a lane, in bytes.
pub const EAGER_BUDGET: usize = 32 << 20;
/// What a process of another job starts with, beyond the budget. The two may differ in their
/// budgets and their numbers of ranks, so this cannot follow from those.
pub(super) const OTHER_JOB_SHARE: usize = 256 << 10;
/// What keeping a message costs beside its payload.
const MESSAGE_COST: usize = 128;
/// Credit is returned once one part in this many of the sender's total has been consumed.
const RETURN_PARTS: usize = 4;
/// The free part of the pool is divided by this to cap two things: a grant, and the loan that a
/// sender keeps once its messages have been received. Both shrink as the pool does, so unused credit
/// cannot empty it, even while its holders are too busy to answer a recall.
const POOL_PARTS: usize = 16;
/// One loan stays within this many times what is free, so that a flood leaves room for others.
const LOAN_RATIO: usize = 4;
/// How many borrowers are checked for idleness at each request.
const RECALL_BATCH: usize = 8;

/// The credit that an eager message of `length` bytes takes.
#[inline(always)]
pub(super) fn cost_of(length: usize) -> usize {
    length + MESSAGE_COST
}

/// A sender's credit with one receiver.
#[derive(Default)]
pub(super) struct Credit {
    available: usize,
    /// What would be available if all were returned. A peer that returns more is faulty.
    total: usize,
    pub(super) request: Request,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    #[default]
    None,
    Unanswered,
    /// Lasts until the backlog is empty, after which the sender may ask again.
    Refused,
}

impl Credit {
    pub(super) fn new(share: usize) -> Self {
        Self { available: share, total: share, request: Request::None }
    }

    #[inline(always)]
    pub(super) fn covers(&self, length: usize) -> bool {
        cost_of(length) <= self.available
    }

    #[inline(always)]
    pub(super) fn spend(&mut self, length: usize) {
        self.available -= cost_of(length);
    }

    /// The frame that asks for a message of `length`, unless one has been sent already.
    pub(super) fn ask(&mut self, length: usize) -> Option<Header> {
        let is_first = std::mem::replace(&mut self.request, Request::Unanswered) == Request::None;
        is_first.then(|| control(wire::CREDIT_REQUEST, cost_of(length) as u64, 0))
    }

    pub(super) fn on_return(&mut self, returned: usize) -> Result<(), Malformed> {
        let sum = self.available.checked_add(returned).filter(|&sum| sum <= self.total);
        self.available = sum.ok_or("it returns more credit than it had")?;
        Ok(())
    }

    pub(super) fn on_grant(&mut self, returned: usize, lent: usize) -> Result<(), Malformed> {
        (self.request == Request::Unanswered).then_some(()).ok_or("it answers no request")?;
        self.request = if returned == 0 && lent == 0 { Request::Refused } else { Request::None };
        self.total = self.total.saturating_add(lent);
        self.on_return(returned.saturating_add(lent))
    }

    /// Gives up as much as is wanted and unused, and returns the answer.
    pub(super) fn on_recall(&mut self, wanted: usize) -> Header {
        let released = wanted.min(self.available);
        self.available -= released;
        self.total -= released;
        control(wire::CREDIT_RELEASE, released as u64, 0)
    }

    pub(super) fn on_backlog_emptied(&mut self) {
        if self.request == Request::Refused {
            self.request = Request::None;
        }
    }
}

impl std::fmt::Display for Credit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let request = match self.request {
            Request::None => "",
            Request::Unanswered => " (more requested)",
            Request::Refused => " (more refused)",
        };
        write!(formatter, "credit for {} of {} bytes{request}", self.available, self.total)
    }
}

/// A receiver's record of one sender.
#[derive(Default)]
pub(super) struct Account {
    /// The cost of the messages that have been received since credit was last returned.
    consumed: usize,
    /// Credit is returned when `consumed` reaches this.
    threshold: usize,
    share: usize,
    /// What the sender has from the pool, beyond its share.
    loan: usize,
    /// It has used its credit since it was last checked for idleness.
    is_active: bool,
    /// It is in [`Pool::borrowers`].
    is_listed: bool,
}

impl Account {
    pub(super) fn new(share: usize) -> Self {
        Self { threshold: share / RETURN_PARTS, share, ..Self::default() }
    }
}

/// What the pool needs of the lane's peers.
pub(super) trait Senders {
    fn account(&mut self, rank: Rank) -> &mut Account;

    fn send_control(&mut self, rank: Rank, header: Header);
}

/// The part of a lane's budget that it lends.
pub(super) struct Pool {
    share: usize,
    size: usize,
    free: usize,
    /// The senders that have loans, in the order in which they are checked for idleness.
    borrowers: VecDeque<Rank>,
}

impl Pool {
    pub(super) fn new(budget: usize, ranks: u32) -> Self {
        let size = budget / 2;
        Self { share: size / ranks as usize, size, free: size, borrowers: VecDeque::new() }
    }

    /// The credit that every rank of the job starts with.
    pub(super) fn share(&self) -> usize {
        self.share
    }

    /// Receives have taken messages of `from` that cost so much. This is where credit returns.
    /// `dispatch` calls it when a message meets a posted receive, and `receive` for the reverse.
    #[inline(always)]
    pub(super) fn consume(&mut self, senders: &mut impl Senders, from: Rank, cost: usize) {
        let account = senders.account(from);
        account.consumed += cost;
        if account.consumed >= account.threshold {
            self.return_credit(senders, from);
        }
    }

    #[cold]
    #[inline(never)]
    fn return_credit(&mut self, senders: &mut impl Senders, to: Rank) {
        let returned = self.settle(senders.account(to));
        if returned > 0 {
            senders.send_control(to, control(wire::CREDIT, returned as u64, 0));
        }
    }

    /// Takes what has been consumed. The part of the loan that the sender may not keep is repaid
    /// from that, and the rest is to be returned.
    fn settle(&mut self, account: &mut Account) -> usize {
        let consumed = std::mem::take(&mut account.consumed);
        let repaid = consumed.min(account.loan.saturating_sub(self.free / POOL_PARTS));
        self.set_loan(account, account.loan - repaid);
        account.is_active = true;
        consumed - repaid
    }

    fn set_loan(&mut self, account: &mut Account, loan: usize) {
        self.free = self.free + account.loan - loan;
        account.loan = loan;
        account.threshold = (account.share + loan) / RETURN_PARTS;
    }

    /// Grants `needed` or more, up to double what the sender has, or refuses.
    pub(super) fn on_request(&mut self, senders: &mut impl Senders, from: Rank, needed: usize) {
        let account = senders.account(from);
        let returned = self.settle(account);
        let wanted = (account.share + account.loan).min(self.free / POOL_PARTS).max(needed);
        let is_fair = |left: usize| account.loan + wanted <= left.saturating_mul(LOAN_RATIO);
        let lent = if self.free.checked_sub(wanted).is_some_and(is_fair) { wanted } else { 0 };
        self.set_loan(account, account.loan + lent);
        self.list(account, from);
        senders.send_control(from, control(wire::CREDIT_GRANT, returned as u64, lent as u64));
        if self.free < self.size / 2 {
            self.recall_from_idle(senders);
        }
    }

    fn list(&mut self, account: &mut Account, rank: Rank) {
        if account.loan > 0 && !std::mem::replace(&mut account.is_listed, true) {
            self.borrowers.push_back(rank);
        }
    }

    /// A borrower is idle if it has not been active between two checks.
    fn recall_from_idle(&mut self, senders: &mut impl Senders) {
        for _ in 0..RECALL_BATCH.min(self.borrowers.len()) {
            let rank = self.borrowers.pop_front().expect("there are that many");
            let account = senders.account(rank);
            account.is_listed = false;
            if std::mem::take(&mut account.is_active) {
                self.list(account, rank);
                continue;
            }
            let repaid = account.consumed.min(account.loan);
            account.consumed -= repaid;
            self.set_loan(account, account.loan - repaid);
            if let loan @ 1.. = account.loan {
                senders.send_control(rank, control(wire::CREDIT_RECALL, loan as u64, 0));
            }
        }
    }

    /// The sender has given up this much credit. One that has left gives up all.
    pub(super) fn on_release(&mut self, account: &mut Account, from: Rank, released: usize) {
        self.set_loan(account, account.loan.saturating_sub(released));
        self.list(account, from);
    }

    /// How much is on loan.
    pub(super) fn lent(&self) -> usize {
        self.size - self.free
    }
}
