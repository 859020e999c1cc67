//! Issuing bearer tokens for the HTTP endpoint.

use serde::{Deserialize, Serialize};

use crate::dispatch::Hub;
use crate::protocol::Failure;
use crate::registry::Profile;
use crate::tokens::About;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub name: String,
    pub profile: Option<String>,
}

#[derive(Serialize)]
pub struct Created {
    pub name: String,
    pub profile: Option<String>,
    pub token: String,
}

#[derive(Serialize)]
pub struct Listed {
    pub tokens: Vec<About>,
}

pub fn create(hub: &Hub, Wanted { name, profile }: Wanted) -> Result<Created, Failure> {
    Profile::select(&hub.snapshot().config.settings, profile.as_deref())?;
    let token = hub.tokens.create(&name, profile.clone())?;
    Ok(Created { name, profile, token })
}

pub fn list(hub: &Hub) -> Result<Listed, Failure> {
    hub.tokens.list().map(|tokens| Listed { tokens })
}
