//! Who is calling, and how much of the registry they see.

use crate::coordinator::{Member, Snapshot};
use crate::protocol::{Failure, Kind};
use crate::registry::Profile;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// One server under its own names, in place of all under registered names.
    pub server: Option<String>,
    /// `None` means the profile `default`, if there is one.
    pub profile: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    pub scope: Scope,
    /// For the audit log.
    pub name: Option<String>,
    /// Whose saved results and parked calls they may take up.
    pub owner: String,
}

impl Principal {
    /// Whoever is at one of the daemon's own sockets, with `hermesctl` or in its place.
    pub fn local(scope: Scope, name: &str) -> Self {
        Principal { scope, name: Some(name.to_owned()), owner: "local".to_owned() }
    }
}

impl Scope {
    /// Fails if the profile, or the server, does not exist or is out of the profile's reach.
    pub fn profile<'a>(&self, snapshot: &'a Snapshot) -> Result<Profile<'a>, Failure> {
        let profile = Profile::select(&snapshot.config.settings, self.profile.as_deref())?;
        if let Some(server) = &self.server {
            // Asked first, so that a refusal does not tell which servers there are.
            if !profile.admits_server(server) {
                return Err(self.denial(&format!("the server '{server:.100}'")));
            }
            snapshot.named(server).map_err(|unknown| match self.profile {
                Some(_) => Failure::new(unknown.kind, format!("there is no server named '{server:.100}'")),
                None => unknown,
            })?;
        }
        Ok(profile)
    }

    pub fn reaches(&self, member: &Member, profile: Profile) -> bool {
        self.server.as_ref().is_none_or(|server| **server == *member.name)
            && profile.admits_server(&member.name)
    }

    pub fn denial(&self, what: &str) -> Failure {
        let profile = self.profile.as_deref().unwrap_or(Profile::DEFAULT_NAME);
        Failure::new(Kind::Denied, format!("the profile '{profile}' does not allow {what}. Do not retry."))
    }
}
