//! Asks a token endpoint for tokens, whatever the grant.

use std::time::SystemTime;

use super::assertion;
use super::discovery::{Provider, misconfigured};
use super::files::unavailable;
use super::registration::Identity;
use super::scope::Scope;
use super::tokens::{Document, Tokens};
use super::web::{Refusal, Web};
use crate::config::{ClientAuthMethod, OAuthConfig};
use crate::net::Request;
use crate::text::basic_auth;
use crate::text::percent_encode;

/// The parties to a grant, and what it is for.
#[derive(Clone)]
pub struct Grant {
    pub provider: Provider,
    pub identity: Identity,
    pub resource: String,
    pub scope: Scope,
}

impl Grant {
    pub fn redeem(
        &self,
        web: &Web,
        config: &OAuthConfig,
        fields: &[(&str, &str)],
        previous: Option<&Tokens>,
    ) -> Result<Tokens, Refusal> {
        let asked = SystemTime::now();
        let reply = self.post(web, config, "token_endpoint", fields)?;
        let tokens = Tokens::from_reply(&reply, previous, asked)
            .map_err(|problem| unavailable(format!("the token endpoint's answer is unusable: {problem}")))?;
        Ok(tokens.issued_by(self.provider.issuer()))
    }

    /// POSTs `fields` and the resource as this client. Empty fields are left out.
    pub fn post(
        &self,
        web: &Web,
        config: &OAuthConfig,
        endpoint: &str,
        fields: &[(&str, &str)],
    ) -> Result<Document, Refusal> {
        let url = self.provider.endpoint(web, endpoint)?;
        let id = self.identity.id();
        let secret =
            || self.identity.secret(config).ok_or_else(|| misconfigured("set `oauth.client_secret`"));
        let mut form = [fields, &[("resource", &self.resource)]].concat();
        let (signed, mut login) = (&mut String::new(), None);
        match self.identity.method(config, &self.provider) {
            ClientAuthMethod::None => form.push(("client_id", id)),
            ClientAuthMethod::ClientSecretPost => {
                form.extend([("client_id", id), ("client_secret", secret()?)])
            }
            ClientAuthMethod::ClientSecretBasic => {
                // Servers built on the Python SDK look for the id in the form even so.
                form.push(("client_id", id));
                login = Some(basic_auth(&percent_encode(id), &percent_encode(secret()?)));
            }
            ClientAuthMethod::PrivateKeyJwt => {
                *signed = assertion::sign(config, id, self.provider.issuer())?;
                form.extend([
                    ("client_id", id),
                    ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
                    ("client_assertion", signed),
                ]);
            }
        }
        form.retain(|(_, value)| !value.is_empty());
        let request =
            login.iter().fold(Request::post_form(&url, &form), |r, login| r.header("authorization", login));
        web.ask(&url, request).map_err(|mut refusal| {
            if refusal.code == "invalid_client" && config.client_id.is_some() {
                refusal.failure.message += "; check `oauth.client_id` and its secret or key";
            }
            refusal
        })
    }
}
