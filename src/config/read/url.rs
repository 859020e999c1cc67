//! The little that reading a config needs to know of URLs. `net` parses them in full.

use std::net::{IpAddr, SocketAddr};

use crate::text;

/// Where an `http` or `https` URL leads.
pub struct Address<'a> {
    pub host: &'a str,
    port: &'a str,
}

impl<'a> Address<'a> {
    pub fn of_http(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let usual_port = match scheme.to_ascii_lowercase().as_str() {
            "http" => "80",
            "https" => "443",
            _ => return None,
        };
        let address = authority(rest).rsplit('@').next()?;
        let with_port = address.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let (host, port) = with_port.unwrap_or((address, usual_port));
        let valid =
            !host.is_empty() && !host.contains(char::is_whitespace) && !url.contains(char::is_control);
        valid.then(|| Self { host: host.trim_matches(['[', ']']), port })
    }

    /// Whether it plainly is the local listener `listen`.
    pub fn reaches(&self, listen: SocketAddr) -> bool {
        let ours = listen.ip();
        let same_host = match self.host.parse::<IpAddr>() {
            Ok(ip) => ip == ours || (ours.is_unspecified() && ip.is_loopback()),
            Err(_) => self.host == "localhost" && (ours.is_loopback() || ours.is_unspecified()),
        };
        same_host && self.port.parse() == Ok(listen.port())
    }
}

fn authority(after_scheme: &str) -> &str {
    after_scheme.split(['/', '?', '#']).next().unwrap_or_default()
}

/// The password and the credential-named parameters, if `url` is a URL of any scheme.
pub fn secrets_in(url: &str) -> impl Iterator<Item = &str> {
    let rest = url.split_once("://").map_or("", |(_, rest)| rest);
    let password = authority(rest).rsplit_once('@').and_then(|(user, _)| user.split_once(':'));
    let query = rest.split_once('?').map_or("", |(_, query)| query);
    let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
    password
        .into_iter()
        .chain(parameters.filter(|(name, _)| text::is_credential_name(name)))
        .map(|(_, value)| value)
}
