//! Logins at oidc-provider, which rotates refresh tokens and revokes a grant whose old one is reused.

use std::time::Duration;

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ED25519};
use serde_json::{Value, json};

use super::listen;
use crate::peers::{HERMES_AGENT, OIDC_PROVIDER, REFERENCE_SERVERS, node, script};
use crate::support::http::Request;
use crate::support::*;

const TOKEN_FILE: &str = "mcp-tokens/api.json";

struct Site {
    server: Running,
    origin: String,
}

impl Site {
    /// Also configures it as `api`, for us and for Hermes Agent, and gives the home a browser.
    fn start(home: &Home) -> Self {
        let (mut command, port) = (home.command_line(&node()), free_port());
        command.arg(script("oidc_server.cjs")).args([OIDC_PROVIDER.folder(), REFERENCE_SERVERS.folder()]);
        command.env("ISSUER_PORT", free_port().to_string());
        let site = Self { server: listen(command, port), origin: format!("http://127.0.0.1:{port}") };
        let entry = json!({"url": format!("{}/mcp", site.origin), "auth": "oauth"});
        home.write("config.yaml", json!({"mcp_servers": {"api": entry}}).to_string());
        let browser =
            home.write_program("browser", &format!("exec python3 '{}' \"$1\"", script("browser.py")));
        home.entry("api", entry).set_env("BROWSER", browser.display());
        site
    }

    fn revoke(&self) {
        Request::new("GET", &format!("{}/revoke", self.origin)).send().expect(200);
    }

    /// Waits until exactly these grants have been made, and none refused.
    #[track_caller]
    fn assert_grants(&self, expected: &[&str]) {
        let grants = wait_for("the grants are printed", || {
            let printed = self.server.stdout();
            let grants =
                printed.lines().filter(|line| line.starts_with("granted") || line.starts_with("refused"));
            Some(grants.map(|line| line.replace("granted ", "")).collect::<Vec<_>>())
                .filter(|g| g.len() >= expected.len())
        });
        assert_eq!(grants, expected);
    }
}

fn whoami(home: &Home) -> String {
    home.call_text("api.whoami", json!({}))
}

fn hermes(home: &Home, arguments: &[&str]) -> Running {
    let words = HERMES_AGENT.command_line("python", &[&script("hermes_oauth.py")]);
    Running::spawn(home.command_line(&words).args(arguments))
}

#[track_caller]
fn assert_is_user(mut hermes: Running) {
    let output = hermes.finish_within(Duration::from_secs(240)).ok();
    assert!(output.stdout.contains(r#""result": "user""#), "{}{}", output.stdout, output.stderr);
}

fn expire_tokens(home: &Home) {
    let mut tokens: Value = serde_json::from_str(&home.read(TOKEN_FILE)).unwrap();
    tokens["expires_at"] = json!(1.5);
    home.write(TOKEN_FILE, tokens.to_string());
}

#[test]
fn a_login_lasts_through_refreshes_and_a_restart() {
    let home = Home::new();
    let site = Site::start(&home);
    home.start().wait_state("api", "needs_login");
    home.ctl(&["login", "api"]).ok();
    assert_eq!(whoami(&home), "user");
    site.revoke();
    assert_eq!(whoami(&home), "user");
    home.stop();
    site.revoke();
    assert_eq!(whoami(home.start()), "user");
    site.assert_grants(&["authorization_code", "refresh_token", "refresh_token"]);
}

#[test]
fn a_machine_signs_its_way_in() {
    let home = Home::new();
    let keys = [&PKCS_ECDSA_P256_SHA256, &PKCS_ED25519].map(|kind| KeyPair::generate_for(kind).unwrap());
    home.set_env("ROBOT_KEYS", json!(keys.each_ref().map(KeyPair::public_key_pem)));
    let site = Site::start(&home);
    for (index, key) in keys.iter().enumerate() {
        let (id, file) = (format!("robot-{index}"), home.write("key.pem", key.serialize_pem()));
        home.entry(
            "api",
            json!({"oauth": {"flow": "client_credentials", "client_id": id, "private_key": file}}),
        );
        assert_eq!(whoami(home.start()), id);
        home.stop();
        site.revoke();
    }
    site.assert_grants(&["client_credentials"; 2]);
}

#[test]
fn hermes_agent_uses_and_refreshes_our_login() {
    let home = Home::new();
    let site = Site::start(&home);
    home.start().ctl(&["login", "api"]).ok();
    assert_is_user(hermes(&home, &[]));
    home.stop();
    expire_tokens(&home);
    site.revoke();
    assert_is_user(hermes(&home, &[]));
    assert_eq!(whoami(home.start()), "user");
    site.assert_grants(&["authorization_code", "refresh_token"]);
}

#[test]
fn we_use_and_refresh_the_login_of_hermes_agent() {
    let home = Home::new();
    let site = Site::start(&home);
    home.start().wait_state("api", "needs_login");
    let login = hermes(&home, &["--login"]);
    wait_until("Hermes Agent waits for the redirect", || login.stderr().contains("paste the redirect URL"));
    let url = login.stderr().split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned();
    run(home.command(home.path("browser")).arg(url)).ok();
    assert_is_user(login);
    assert_eq!(whoami(&home), "user");
    site.revoke();
    assert_eq!(whoami(&home), "user");
    assert_is_user(hermes(&home, &[]));
    site.assert_grants(&["authorization_code", "refresh_token"]);
}
