//! What is done to the servers and the daemon from outside.

use std::time::{Duration, Instant};

use serde_json::json;

use super::dice::Dice;
use super::fleet::{Fleet, Peer, Server};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze,
    CutStreams,
    ExpireSessions,
    ChangeTools,
    ChangeEntry,
    Disable,
    Restart,
    RevokeAccessTokens,
    RotateClientToken,
}

const FOR_ANY: [Fault; 6] = [
    Fault::ChangeTools,
    Fault::ChangeEntry,
    Fault::Disable,
    Fault::Restart,
    Fault::RevokeAccessTokens,
    Fault::RotateClientToken,
];

type Remedy<'a> = Box<dyn FnOnce() + 'a>;

/// Inflicts about four faults a second, and leaves none in force.
pub fn run(fleet: &Fleet, mut dice: Dice, end: Instant) {
    let mut remedies: Vec<(Instant, Remedy)> = Vec::new();
    while Instant::now() < end {
        let server = dice.pick(&fleet.servers);
        let fault = *match server.peer {
            _ if dice.one_in(2) => dice.pick(&FOR_ANY),
            Peer::Child(..) => dice.pick(&[Fault::Kill, Fault::Freeze]),
            Peer::Remote(_) => dice.pick(&[Fault::CutStreams, Fault::ExpireSessions]),
        };
        fleet.ledger.count_fault(fault);
        let until = Instant::now() + Duration::from_millis(dice.within(100..4000));
        remedies.extend(inflict(fleet, server, fault, dice.within(0..1000)).map(|remedy| (until, remedy)));
        dice.pause(50..450);
        remedies.extract_if(.., |(due, _)| *due <= Instant::now()).for_each(|(_, remedy)| remedy());
    }
    remedies.into_iter().for_each(|(_, remedy)| remedy());
}

fn inflict<'a>(fleet: &'a Fleet, server: &'a Server, fault: Fault, variant: u64) -> Option<Remedy<'a>> {
    let Server { name, peer } = server;
    match (fault, peer) {
        (Fault::Kill, Peer::Child(fixture, _)) => fleet.signal(fixture, fleet.pid(name)?, "KILL"),
        (Fault::Freeze, Peer::Child(fixture, _)) => {
            let pid = fleet.pid(name)?;
            fleet.signal(fixture, pid, "STOP");
            return Some(Box::new(move || fleet.signal(fixture, pid, "CONT")));
        }
        (Fault::CutStreams, Peer::Remote(remote)) => remote.cut_streams(),
        (Fault::ExpireSessions, Peer::Remote(remote)) => remote.expire_sessions(),
        (Fault::ChangeTools, Peer::Remote(remote)) => remote.change_tools(),
        // It is announced by the next call that has the step for it.
        (Fault::ChangeTools, Peer::Child(fixture, era)) => {
            fixture.rewrite(Script::new().era(*era).tool(&format!("extra_{variant}"), []));
        }
        (Fault::ChangeEntry, Peer::Child(..)) => {
            fleet.reconfigure([server], json!({"env": {"VARIANT": variant}}));
        }
        (Fault::ChangeEntry, Peer::Remote(_)) => {
            fleet.reconfigure([server], json!({"headers": {"X-Variant": variant}}));
        }
        (Fault::Disable, _) => {
            fleet.reconfigure([server], json!({"enabled": false}));
            return Some(Box::new(move || fleet.reconfigure([server], json!({"enabled": null}))));
        }
        // A disabled server refuses.
        (Fault::Restart, _) => {
            drop(fleet.home.control("POST", &format!("/v1/servers/{name}/restart")).send())
        }
        (Fault::RevokeAccessTokens, _) => fleet.provider.revoke(),
        (Fault::RotateClientToken, _) => fleet.rotate_token(),
        (Fault::Kill | Fault::Freeze | Fault::CutStreams | Fault::ExpireSessions, _) => {
            unreachable!("{fault:?} is not for {name}")
        }
    }
    None
}
