//! Asking a connected server whether it still answers.

use std::time::Instant;

use super::Server;
use super::link::NoResult;
use crate::protocol::{Era, Object};

impl Server {
    /// Gives the reason if no answer comes by the deadline. It changes nothing, whatever the outcome.
    pub fn check_pulse(&self, deadline: Instant) -> Result<(), String> {
        let link = self.shared().link.clone().ok_or("the connection has just been lost")?;
        let method = if link.era() == Era::Legacy { "ping" } else { "server/discover" };
        match link.request(method, Object::new(), deadline) {
            // An error is an answer too.
            Ok(_) | Err(NoResult::Refused(_)) => Ok(()),
            Err(why) => Err(link.explain(method, &why)),
        }
    }
}
