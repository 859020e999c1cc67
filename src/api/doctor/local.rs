//! The steps before a server's command is run.

use std::fs;

use super::{Checkup, Progress, Step};
use crate::config::{OsvConfig, StdioConfig};
use crate::process::{self, SpawnError};
use crate::protocol::Kind;
use crate::security::{environment, osv};

const SANDBOX: &str = "The system service runs servers as the user hermesd. They cannot see /home, and \
                       write only below /var/lib/hermesd and /tmp: see SANDBOX in hermesd(8).";

impl Checkup {
    pub(super) fn command(&mut self, server: &str, child: &StdioConfig, osv: &OsvConfig) -> Progress {
        let cwd = child.folder();
        // The dot can be looked up only in a folder that may be entered.
        fs::metadata(cwd.join(".")).map_err(|cause| {
            Step::failed("folder", Kind::Unavailable, SpawnError::BadFolder { path: cwd.clone(), cause })
        })?;
        self.pass("folder", cwd.display());

        let env = environment::for_child(child.env.iter().map(|(name, value)| (name, value)));
        let program = process::locate(&child.command, &Vec::from_iter(env), &cwd)
            .map_err(|error| Step::failed("command", Kind::Unavailable, error))?;
        self.pass("command", program.display());

        match osv::check(server, child, osv) {
            osv::Verdict::Blocked(why) => Err(Step::failed("malware", Kind::Denied, why)),
            // One that could not be made comes up among the connected server's warnings.
            osv::Verdict::Clear | osv::Verdict::Unchecked(_) => Ok(()),
        }
    }
}

/// What works in the user's own shell often fails in the service for this reason alone.
pub(super) fn with_word_of_sandbox(failed: Step) -> Step {
    match &failed.remedy {
        _ if failed.kind != Some(Kind::Unavailable) => failed,
        Some(remedy) => {
            let remedy = format!("{remedy}\n{SANDBOX}");
            failed.mended_by(remedy)
        }
        None => failed.mended_by(SANDBOX),
    }
}
