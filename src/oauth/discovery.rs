//! Finds out who authorizes a server, and where (RFC 9728, RFC 8414, OpenID Connect Discovery).

use serde_json::{Value, json};

use super::files::unavailable;
use super::tokens::{Document, string, strings};
use super::web::{self, Web};
use crate::config::{OAuthConfig, OAuthFlow};
use crate::net::{Request, Url};
use crate::protocol::{Failure, Kind};

/// The MCP server as a protected resource.
pub struct Resource {
    /// The `resource` parameter, exactly as the server wrote it.
    pub identifier: String,
    /// Separated by spaces.
    pub scopes: String,
    issuers: Vec<String>,
}

/// An authorization server's metadata, with the configured endpoints laid over it.
#[derive(Clone)]
pub struct Provider(pub Document);

impl Resource {
    /// `hint` is the `resource_metadata` of the server's challenge.
    pub fn discover(web: &Web, config: &OAuthConfig, hint: Option<&str>) -> Result<Self, Failure> {
        let (origin, path) = (web.server.origin(), web.server.path());
        let root = format!("{origin}/.well-known/oauth-protected-resource");
        let well_known = [format!("{root}{path}"), format!("{root}{}", path.trim_end_matches('/')), root];
        let hint = hint.map(|hint| web.address("resource_metadata", hint)).transpose()?;
        let places = hint.into_iter().chain(well_known.iter().filter_map(|place| Url::parse(place).ok()));
        let places = places.filter(|place| !place.path().ends_with("-resource/"));
        let document = match first_document(web, places, &["resource", "authorization_servers"]) {
            Err(_) if has_own_endpoints(config) || config.issuer.is_some() => None,
            found => found?,
        };
        let document = document.unwrap_or_default();
        let identifier = match (&config.resource, string(&document, "resource")) {
            (Some(configured), _) => configured.clone(),
            (None, Some(stated)) if covers(stated, &web.server) => stated.to_owned(),
            (None, Some(stated)) => {
                return Err(misconfigured(format!(
                    "the server's metadata describes the resource {}, not {}; correct `url`, or set `oauth.resource`",
                    web.show(stated),
                    web.show(&web.server)
                )));
            }
            (None, None) => canonical(&web.server),
        };
        let issuers = strings(&document, "authorization_servers").into_iter().map(str::to_owned).collect();
        Ok(Self { identifier, scopes: strings(&document, "scopes_supported").join(" "), issuers })
    }
}

/// A server's URL as a resource identifier: no query, and no slash after a bare origin.
pub fn canonical(server: &Url) -> String {
    if server.path() == "/" { server.origin() } else { server.to_string() }
}

/// Whether `resource` is the server's URL or a folder above it.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let below = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.same_origin(server) && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

impl Provider {
    /// Of several issuers, `known` is preferred: it is the one that our credentials come from.
    pub fn discover(
        web: &Web,
        config: &OAuthConfig,
        resource: &Resource,
        known: Option<&str>,
    ) -> Result<Self, Failure> {
        let familiar =
            resource.issuers.iter().find(|issuer| known.is_some_and(|known| same_issuer(issuer, known)));
        let listed = config.issuer.as_ref().or(familiar).or(resource.issuers.first());
        // Revision 2025-03-26 has no resource metadata: the server's own origin authorizes.
        let issuer = listed.cloned().unwrap_or_else(|| web.server.origin());
        if has_own_endpoints(config) {
            return Ok(Self::assumed(&issuer, &[]).with_settings(config));
        }
        let url = web.address("issuer", &issuer)?;
        let provider = match first_document(web, metadata_places(&url), &["token_endpoint"])?.map(Self) {
            Some(provider) if same_issuer(provider.issuer(), &issuer) => provider,
            Some(provider) => {
                return Err(misconfigured(format!(
                    "the metadata of {} claims to be of the issuer \"{}\"; if you trust that one, set `oauth.issuer`",
                    web.show(&url),
                    web.show(provider.issuer())
                )));
            }
            None if listed.is_none() => {
                let paths = [
                    ("authorization_endpoint", "authorize"),
                    ("token_endpoint", "token"),
                    ("registration_endpoint", "register"),
                ];
                Self::assumed(&issuer, &paths)
            }
            None => {
                return Err(misconfigured(format!(
                    "{} publishes no OAuth metadata; set `oauth.authorization_endpoint` and `oauth.token_endpoint`",
                    web.show(&url)
                )));
            }
        };
        Ok(provider.with_settings(config))
    }

    fn assumed(issuer: &str, paths: &[(&str, &str)]) -> Self {
        let mut document = Document::new();
        document.insert("issuer".into(), issuer.into());
        document.insert("code_challenge_methods_supported".into(), json!(["S256"]));
        document.extend(paths.iter().map(|(key, path)| (key.to_string(), format!("{issuer}/{path}").into())));
        Self(document)
    }

    pub fn with_settings(mut self, config: &OAuthConfig) -> Self {
        for (key, value) in [
            ("authorization_endpoint", &config.authorization_endpoint),
            ("token_endpoint", &config.token_endpoint),
            ("registration_endpoint", &config.registration_endpoint),
            ("device_authorization_endpoint", &config.device_authorization_endpoint),
        ] {
            self.0.extend(value.as_deref().map(|value| (key.to_owned(), value.into())));
        }
        self
    }

    pub fn issuer(&self) -> &str {
        string(&self.0, "issuer").unwrap_or_default()
    }

    pub fn endpoint(&self, web: &Web, key: &str) -> Result<Url, Failure> {
        let missing =
            || misconfigured(format!("{} names no {key}; set `oauth.{key}`", web.show(self.issuer())));
        web.address(key, string(&self.0, key).ok_or_else(missing)?)
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        strings(&self.0, key)
    }

    pub fn supports(&self, key: &str) -> bool {
        self.0.get(key) == Some(&Value::Bool(true))
    }
}

/// Whether the settings name every endpoint that the flow needs, so no metadata is read.
fn has_own_endpoints(config: &OAuthConfig) -> bool {
    config.token_endpoint.is_some()
        && match config.flow {
            OAuthFlow::AuthorizationCode => config.authorization_endpoint.is_some(),
            OAuthFlow::Device => config.device_authorization_endpoint.is_some(),
            OAuthFlow::ClientCredentials => true,
        }
}

fn metadata_places(issuer: &Url) -> impl Iterator<Item = Url> {
    let (origin, path) = (issuer.origin(), issuer.path().trim_end_matches('/'));
    let places = [
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    places.into_iter().filter_map(|place| Url::parse(&place).ok())
}

/// Identical, but for the slash after a bare origin, on which Google disagrees with itself.
pub fn same_issuer(one: &str, other: &str) -> bool {
    let is_origin_and_slash =
        |long: &str, short| long.strip_suffix('/') == Some(short) && long.matches('/').count() == 3;
    one == other || is_origin_and_slash(one, other) || is_origin_and_slash(other, one)
}

/// The first JSON object that has one of `keys`. An outage or a block is not taken for absence.
fn first_document(
    web: &Web,
    places: impl Iterator<Item = Url>,
    keys: &[&str],
) -> Result<Option<Document>, Failure> {
    let (mut tried, mut obstacle) = (Vec::new(), None);
    for place in places {
        if tried.contains(&place) {
            continue;
        }
        match web.send(&place, Request::get(&place)) {
            Ok(reply) if web::is_passing(&reply) => {
                obstacle.get_or_insert(unavailable(format!(
                    "{} answered {}",
                    web.show(&place),
                    web::summary(&reply)
                )));
            }
            Ok(reply) => match serde_json::from_slice::<Document>(&reply.body) {
                Ok(document) if reply.is_success() && keys.iter().any(|key| document.contains_key(*key)) => {
                    return Ok(Some(document));
                }
                _ => {}
            },
            Err(failure) => drop(obstacle.get_or_insert(failure)),
        }
        tried.push(place);
    }
    obstacle.map_or(Ok(None), Err)
}

pub fn misconfigured(message: impl Into<String>) -> Failure {
    Failure::new(Kind::Config, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_what_lies_below_it() {
        let server = Url::parse("https://h/api/mcp?key=1").unwrap();
        for resource in ["https://h", "https://H:443/api/", "https://h/api/mcp", "https://h/api/mcp/"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in
            ["https://other/api/mcp", "http://h", "https://h/ap", "https://h/api/mcp/x", "api://h"]
        {
            assert!(!covers(resource, &server), "{resource}");
        }
    }

    #[test]
    fn issuers_may_differ_only_in_the_slash_after_a_bare_origin() {
        assert!(same_issuer("https://h/", "https://h") && same_issuer("https://h", "https://h/"));
        assert!(!same_issuer("https://h/a/", "https://h/a") && !same_issuer("https://H", "https://h"));
    }
}
