//! Calls that are still running upstream while a modern client is away getting their answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::exchange::Exchange;
use crate::dispatch::Principal;
use crate::protocol::{Json, RpcError, daemon_id};
use crate::sync::Locked;
use crate::text;
use crate::upstream::Method;

const MAX_PARKED_CALLS: usize = 1024;
const MAX_OUTCOME_BYTES: usize = 128 << 20;
/// How long the outcome of a call that ended while parked waits for its client.
const OUTCOME_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Parking(Mutex<HashMap<String, Parked>>);

struct Parked {
    exchange: Arc<Exchange>,
    claim: Claim,
    /// Set when the call ends. Until then, its question's timeout bounds the stay.
    expires: Option<Instant>,
    outcome_bytes: usize,
}

/// What a request must have in common with a parked call to take it up.
#[derive(Clone)]
pub struct Claim {
    principal: Arc<Principal>,
    method: Method,
    subject: Option<String>,
}

impl Claim {
    pub fn new(principal: &Arc<Principal>, method: Method, params: Json) -> Self {
        let subject =
            params.get_str(if method == Method::ReadResource { "uri" } else { "name" }).map(String::from);
        Claim { principal: Arc::clone(principal), method, subject }
    }

    fn matches(&self, other: &Claim) -> bool {
        let (ours, theirs) = (&self.principal, &other.principal);
        (&ours.owner, &ours.scope, self.method, &self.subject)
            == (&theirs.owner, &theirs.scope, other.method, &other.subject)
    }
}

impl Parking {
    /// Gives the ticket, or says why there is none. It is random and good for one use, and starts
    /// with our id, to tell it from a server's own `requestState`, which passes through.
    pub fn park(&self, exchange: Arc<Exchange>, claim: Claim) -> Result<String, String> {
        let mut parked = self.unexpired();
        if parked.len() >= MAX_PARKED_CALLS {
            return Err(format!(
                "{MAX_PARKED_CALLS} calls are waiting for their clients' input, which is the limit"
            ));
        }
        let ticket = daemon_id().to_owned() + &text::random_token().map_err(|error| error.to_string())?;
        parked.insert(ticket.clone(), Parked { exchange, claim, expires: None, outcome_bytes: 0 });
        Ok(ticket)
    }

    /// The call that `request_state` stands for, or `None` if the state is not a ticket of ours.
    pub fn take(
        &self,
        request_state: Option<&str>,
        claim: &Claim,
    ) -> Result<Option<Arc<Exchange>>, RpcError> {
        let Some(ticket) = request_state.filter(|state| state.starts_with(daemon_id())) else {
            return Ok(None);
        };
        let mut parked = self.unexpired();
        if !parked.get(ticket).is_some_and(|call| call.claim.matches(claim)) {
            let why = "this `requestState` has expired, has been used, or was issued for another request";
            return Err(RpcError::invalid_params(why));
        }
        Ok(parked.remove(ticket).map(|call| call.exchange))
    }

    /// `outcome_bytes` is the size of what is now held for the client, if anything is.
    pub fn call_ended(&self, ticket: &str, outcome_bytes: Option<usize>) {
        let mut parked = self.unexpired();
        let held: usize = parked.values().map(|call| call.outcome_bytes).sum();
        match (parked.get_mut(ticket), outcome_bytes) {
            (Some(call), Some(bytes)) if held + bytes <= MAX_OUTCOME_BYTES => {
                (call.expires, call.outcome_bytes) = (Some(Instant::now() + OUTCOME_LIFETIME), bytes);
            }
            _ => drop(parked.remove(ticket)),
        }
    }

    fn unexpired(&self) -> MutexGuard<'_, HashMap<String, Parked>> {
        let (mut parked, now) = (self.0.locked(), Instant::now());
        parked.retain(|_, call| call.expires.is_none_or(|expires| now < expires));
        parked
    }
}
