//! Recognises an entry that would make the daemon a client of itself.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use crate::config::{Paths, Settings, StdioConfig, Transport, expand_tilde, user_home};
use crate::text::UrlParts;

pub fn is_reached_by(transport: &Transport, paths: &Paths, settings: &Settings) -> bool {
    match transport {
        Transport::Stdio(stdio) => is_served_by(stdio, paths),
        Transport::Http(http) => settings.http.listen.is_some_and(|own| leads_to(&http.url, own)),
        Transport::Bundled(_) => false,
    }
}

/// Whether `url` plainly is the local listener `listen`.
fn leads_to(url: &str, listen: SocketAddr) -> bool {
    let Ok(UrlParts { host, port, .. }) = UrlParts::parse(url) else { return false };
    let ours = listen.ip();
    let same_host = match host.parse::<IpAddr>() {
        Ok(ip) => ip == ours || (ours.is_unspecified() && ip.is_loopback()),
        Err(_) => host == "localhost" && (ours.is_loopback() || ours.is_unspecified()),
    };
    same_host && port == listen.port()
}

fn is_served_by(stdio: &StdioConfig, paths: &Paths) -> bool {
    if !Path::new(&stdio.command).ends_with("hermesctl") || !stdio.args.iter().any(|word| word == "serve") {
        return false;
    }
    let folder = stdio.cwd.clone().or_else(user_home).unwrap_or_default();
    let path = |text: &str| -> PathBuf { folder.join(expand_tilde(Path::new(text))) };
    let variable = |name| stdio.env.iter().find(|(key, _)| key == name).map(|(_, value)| path(value));
    let option = |flag: &str| {
        let apart = stdio.args.iter().skip_while(|word| *word != flag).nth(1).map(String::as_str);
        apart
            .or_else(|| stdio.args.iter().find_map(|word| word.strip_prefix(flag)?.strip_prefix('=')))
            .map(path)
    };
    paths.is_meant_by(
        option("--config").or_else(|| variable("HERMESD_CONFIG")),
        option("--socket").or_else(|| variable("HERMESD_SOCKET")),
        variable("HERMES_HOME"),
    )
}
