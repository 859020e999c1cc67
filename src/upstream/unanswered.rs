//! The ways in which a call ends without an answer: cancelled, overdue, or cut off.

use std::sync::{Arc, MutexGuard};
use std::time::Instant;

use super::calls::Call;
use super::link::Link;
use super::server::Shared;
use super::transport::{CallId, Fault};
use super::{Ending, Origin, Server};
use crate::protocol::{Failure, Kind};

/// How often a call that never reached the server is offered to a new connection.
const MAX_RETURNS: u8 = 2;

impl Server {
    pub(super) fn cancel(&self, origin: &Origin) {
        let is_theirs = |call: &Call| std::ptr::eq(call.request.caller.origin(), origin);
        let mut shared = self.shared();
        let waiting = shared.calls.take_waiting(is_theirs);
        let sent = shared.calls.take_sent(|_, call| is_theirs(call));
        self.give_up(shared, &sent, "the caller cancelled it");
        sent.into_iter().map(|(_, call)| call).chain(waiting).for_each(|call| call.finish(Ending::Cancelled));
    }

    /// Ends the questions and calls that are overdue.
    pub(super) fn expire(&self, now: Instant) {
        self.expire_questions(now);
        let mut shared = self.shared();
        let (config, is_connected) = (Arc::clone(&shared.setup.config), shared.link.is_some());
        let waiting = shared.calls.take_waiting(|call| call.deadline() <= now);
        let sent = shared.calls.take_overdue_sent(now);
        if sent.is_empty() && waiting.is_empty() {
            return;
        }
        self.give_up(shared, &sent, "it timed out");
        for (_, call) in sent {
            let failure = match call.deadline() >= call.last_deadline && config.max_timeout > call.timeout {
                true => self.wording().timeout(config.max_timeout, "max_timeout"),
                false => self.wording().timeout(call.timeout, "timeout"),
            };
            let strike = !call.is_hurried;
            call.finish(Ending::Failed { failure, strike });
        }
        let full = format!(
            "the call's turn did not come within its timeout (`max_concurrency` is {})",
            config.max_concurrency
        );
        for call in waiting {
            let failure = match is_connected {
                true => self.wording().busy(&full, None),
                false => self.wording().unavailable("it was still starting when the call's timeout ran out"),
            };
            self.fail_as(call, failure, false);
        }
    }

    /// Tells the server about calls that have been taken from the table unanswered.
    fn give_up<'a>(&'a self, mut shared: MutexGuard<'a, Shared>, calls: &[(CallId, Call)], reason: &str) {
        let now = Instant::now();
        let running = || calls.iter().filter(|(_, call)| call.round.is_none());
        running().for_each(|(id, call)| shared.calls.abandon(*id, call, now));
        shared.last_use = now;
        drop(shared);
        for (id, link) in running().filter_map(|(id, call)| Some((*id, call.link.as_ref()?))) {
            link.cancel(id, reason);
        }
        self.advance(self.shared());
    }

    /// Fails the calls that wait for a connection. Together they are at most one strike.
    pub(super) fn fail_waiting(&self, failure: &Failure, mut strike: bool) {
        let waiting = self.shared().calls.take_waiting(|_| true);
        for call in waiting {
            self.fail_as(call, failure.clone(), std::mem::take(&mut strike));
        }
    }

    /// A call past its first round of input has reached the server, whatever `failure` says of this round.
    pub(super) fn fail_as(&self, call: Call, failure: Failure, strike: bool) {
        let failure = match call.rounds {
            0 => failure,
            _ if !matches!(failure.kind, Kind::Unavailable | Kind::Busy | Kind::NeedsLogin) => failure,
            _ => self.wording().outcome_unknown(&format!(
                "it could not be given the input that it asked for ({})",
                failure.kind.as_str()
            )),
        };
        call.finish(Ending::Failed { failure, strike });
    }

    /// Settles the calls of a connection that has been closed.
    pub(super) fn fail_calls_on(&self, link: &Link, fault: &Fault, may_strike: bool) {
        let mut shared = self.shared();
        let calls = shared.calls.take_sent(|_, call| call.is_on(link));
        if link.setup.remote.is_none() {
            shared.calls.forget_abandoned();
        }
        // Their questions are withdrawn first, while there are still streams to say so on.
        self.advance(shared);
        // Latest first, since those that were never delivered go back to the front of the queue.
        for (id, call) in calls.into_iter().rev() {
            let is_undelivered = call.round.is_none() && link.transport().never_delivered(id);
            match fault {
                _ if is_undelivered => self.offer_again(id, call, fault),
                Fault::Lost(_) | Fault::TooLarge => self.fail(id, call, fault, may_strike),
                _ => self.fail(id, call, &Fault::Lost(link.describe(fault)), may_strike),
            }
        }
        self.advance(self.shared());
    }

    /// Queues a call that the server never acted on for the next connection.
    pub(super) fn offer_again(&self, id: CallId, mut call: Call, fault: &Fault) {
        let Some(link) = call.link.take() else { return };
        if call.returns == MAX_RETURNS {
            return self.fail(id, call, &Fault::Unreachable(link.describe(fault)), true);
        }
        call.returns += 1;
        let mut shared = self.shared();
        // A cancel that came while the call was out of the table found nothing.
        if call.origin().is_cancelled() {
            drop(shared);
            return call.finish(Ending::Cancelled);
        }
        self.watch_until(&mut shared, call.deadline());
        shared.calls.waiting.push_front(call);
    }

    pub(super) fn fail(&self, id: CallId, call: Call, fault: &Fault, may_strike: bool) {
        let mut shared = self.shared();
        let is_outage = matches!(fault, Fault::Unreachable(_) | Fault::Lost(_) | Fault::Refused(_));
        let strike = may_strike && is_outage && id > shared.counted_up_to;
        if strike {
            shared.counted_up_to = self.next_id();
        }
        let failure = self.wording().fault(fault, shared.setup.config.max_message_bytes);
        drop(shared);
        self.fail_as(call, failure, strike);
    }
}
