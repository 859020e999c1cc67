//! The control API on its Unix socket: one match from a route's action to an operation of `api`.

mod exchange;
mod listener;
mod routes;

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, mem};

use serde_json::json;

use self::exchange::{Incoming, Received, Reply};
use self::routes::{Action, Route};
use crate::api::{self, Reloaded};
use crate::config::with_socket_path;
use crate::dispatch::{Hub, Principal, Scope};
use crate::protocol::{Failure, Json, Kind, List};
use crate::{log, sync};

const MAX_REQUESTS: usize = 512;
const JSON_LINES: &str = "application/x-ndjson";

/// What only the daemon's main thread can do.
pub trait Daemon: Send + Sync {
    fn reload(&self) -> Result<Reloaded, Failure>;

    /// Only asks: it returns at once.
    fn stop(&self);
}

struct Service {
    hub: Arc<Hub>,
    daemon: Arc<dyn Daemon>,
    in_flight: AtomicUsize,
}

/// Serves `listener` on threads of its own, for as long as the process lives. It never unlinks the socket.
pub fn serve(listener: UnixListener, hub: Arc<Hub>, daemon: Arc<dyn Daemon>) -> io::Result<()> {
    listener::start(listener, Arc::new(Service { hub, daemon, in_flight: AtomicUsize::new(0) }))
}

impl Service {
    fn answer(&self, incoming: Incoming) {
        let in_flight = self.in_flight.fetch_add(1, Ordering::Relaxed) + 1;
        if incoming.holds_a_thread() {
            self.lend_pool_a_thread();
        }
        sync::contain(|| self.exchange(incoming, in_flight));
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
    }

    /// In a burst, tiny_http's pool queues more connections than it has threads for, and those wait until
    /// one is free. An empty connection adds a thread in the place of one that is held.
    fn lend_pool_a_thread(&self) {
        let _ = with_socket_path(&self.hub.paths.control_socket, |path| UnixStream::connect(path));
    }

    fn exchange(&self, incoming: Incoming, in_flight: usize) {
        let Some((Received { method, target, mut body }, mut sink)) = incoming.receive() else { return };
        let route = Route::find(&method, &target);
        let stops = route.as_ref().is_ok_and(|route| route.action == Action::Stop);
        let reply = match route {
            Ok(_) if in_flight > MAX_REQUESTS && !stops => Failure::new(
                Kind::Busy,
                format!("{MAX_REQUESTS} control requests are under way, which is the limit"),
            )
            .into(),
            Ok(route) => self.act(&route, &mut body).unwrap_or_else(Reply::from),
            Err(refusal) => refusal,
        };
        // A client that is gone needs no answer.
        let _ = reply.write(&mut sink);
        if stops {
            // The connection closes when the process exits, which is how the client learns of that.
            mem::forget(sink);
            self.daemon.stop();
        }
    }

    fn act(&self, route: &Route, body: &mut [u8]) -> Result<Reply, Failure> {
        let (hub, name, server) = (&self.hub, route.name.as_str(), route.parameter("server"));
        let principal = Principal::local(Scope::default(), "control");
        let offers = |lists| api::offers::list(hub, &principal.scope, server.map(str::to_owned), lists);
        Ok(match route.action {
            Action::Status => Reply::json(&api::status::status(hub, server)?),
            Action::Tools => {
                let listing = api::tools::list(hub, &principal.scope, tools_query(route)?)?;
                listing.warnings.iter().for_each(|warning| log::warn!("{warning}"));
                Reply::encoded(&listing.tools)
            }
            Action::Describe => {
                let lookup = api::tools::Lookup::of(name);
                Reply::encoded(&api::tools::describe(hub, &principal, &lookup)?.definition)
            }
            Action::Resources => Reply::encoded(&offers(api::offers::RESOURCES)?),
            Action::Prompts => Reply::encoded(&offers(&[List::Prompts])?),
            Action::Call => Reply::encoded(&api::call::call(hub, principal, object(body)?)?),
            Action::Logs => logs(hub, server, route.is_on("follow"))?,
            Action::Metrics => Reply::text(api::metrics::CONTENT_TYPE, api::metrics::of_everything(hub)),
            Action::Doctor => Reply::json(&api::doctor::examine(hub, server)?),
            Action::Reload => Reply::json(&self.daemon.reload()?),
            Action::Restart => Reply::json(&api::status::restart(hub, name)?),
            Action::Stop => Reply::json(&json!({"pid": std::process::id()})),
            Action::Login => Reply::json(&api::login::login(hub, name, api::read(object(body)?)?)?),
            Action::Logout => Reply::json(&api::login::logout(hub, name)?),
            Action::Review => Reply::json(&api::review::review(hub, server)?),
            Action::Approve => Reply::json(&api::review::approve(hub, name, api::read(object(body)?)?)?),
            Action::Tokens => Reply::json(&api::tokens::list(hub)?),
            Action::CreateToken => Reply::json(&api::tokens::create(hub, api::read(object(body)?)?)?),
            Action::RevokeToken => {
                hub.tokens.revoke(name).map(|()| Reply::json(&json!({"revoked": name})))?
            }
        })
    }
}

/// A request's body. None at all is an empty object.
fn object(body: &mut [u8]) -> Result<Json<'_>, Failure> {
    if body.trim_ascii().is_empty() {
        return Ok(Json::EMPTY_OBJECT);
    }
    match Json::from_bytes(body) {
        Ok(json) if json.is_object() => Ok(json),
        Ok(_) => Err(Failure::new(Kind::Usage, "the body must be a JSON object")),
        Err(error) => Err(Failure::new(Kind::Usage, format!("the body is {error}"))),
    }
}

fn tools_query(route: &Route) -> Result<api::tools::Query, Failure> {
    let [toolset, search, profile] =
        ["toolset", "search", "profile"].map(|key| route.parameter(key).map(str::to_owned));
    Ok(api::tools::Query {
        toolset,
        search,
        profile,
        format: Some(route.parameter("format").unwrap_or("mcp").parse()?),
    })
}

fn logs(hub: &Hub, server: Option<&str>, follow: bool) -> Result<Reply, Failure> {
    let recent = api::logs::recent(server);
    // A server that has been removed may still have its lines.
    if let Some(name) = server.filter(|_| recent.is_empty()) {
        hub.snapshot().named(name)?;
    }
    let server = server.map(str::to_owned);
    Ok(match follow {
        true => Reply::endless(JSON_LINES, move |sink| api::logs::follow(server.as_deref(), sink)),
        false => Reply::text(JSON_LINES, recent),
    })
}
