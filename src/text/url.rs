//! The syntax of absolute `http` and `https` URLs, on which the config and the HTTP client must agree.

use std::fmt;
use std::net::Ipv6Addr;

use super::percent::escape_unless;

/// The longest URL that the `http` crate holds.
const MAX_BYTES: usize = u16::MAX as usize - 1;

pub struct UrlParts<'a> {
    /// What stands before `@`, as it was written.
    pub user: Option<&'a str>,
    /// In lower case, and without the brackets of IPv6.
    pub host: String,
    pub port: u16,
    /// The URL as it is sent: escaped, and with no user, default port or fragment.
    pub normalised: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UrlError {
    Scheme,
    Host,
    Port,
    TooLong,
}

impl fmt::Display for UrlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scheme => "it must start with http:// or https://",
            Self::Host => "it has no valid host name (write an international name in its xn-- form)",
            Self::Port => "its port is not a number from 1 to 65535",
            Self::TooLong => "it is longer than 64 KiB",
        })
    }
}

impl std::error::Error for UrlError {}

impl<'a> UrlParts<'a> {
    pub fn parse(text: &'a str) -> Result<Self, UrlError> {
        let text = text.trim().split('#').next().unwrap_or_default();
        let (scheme, rest) = text.split_once("://").ok_or(UrlError::Scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let default_port = match scheme.as_str() {
            "http" => 80,
            "https" => 443,
            _ => return Err(UrlError::Scheme),
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?', '\\']).unwrap_or(rest.len()));
        let (user, address) = authority.rsplit_once('@').map_or((None, authority), |(u, a)| (Some(u), a));
        let (host, port) = split_address(address)?;
        let (host, port) = (host.to_ascii_lowercase(), port.unwrap_or(default_port));

        let own_port = if port == default_port { String::new() } else { format!(":{port}") };
        let slash = if target.starts_with('/') { "" } else { "/" };
        let target = escape_unless(target, |byte| byte.is_ascii_graphic() && !b"\"<>\\^`{|}".contains(&byte));
        let normalised = format!("{scheme}://{host}{own_port}{slash}{target}");
        if normalised.len() > MAX_BYTES {
            return Err(UrlError::TooLong);
        }
        Ok(Self { user, host: host.trim_matches(['[', ']']).to_owned(), port, normalised })
    }
}

fn split_address(address: &str) -> Result<(&str, Option<u16>), UrlError> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port),
        _ => (address, ""),
    };
    let valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)),
    };
    match port.parse() {
        _ if !valid => Err(UrlError::Host),
        _ if port.is_empty() => Ok((host, None)),
        Ok(port @ 1..) => Ok((host, Some(port))),
        _ => Err(UrlError::Port),
    }
}
