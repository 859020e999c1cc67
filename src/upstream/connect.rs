//! One attempt to connect: the malware check, the transport, the handshake and the first listing.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Server;
use super::handshake::{self, HandshakeError};
use super::lifecycle::{Attempt, Setback};
use super::link::{Link, NoResult};
use super::listing::Fetched;
use super::server::Setup;
use super::transport::{Fault, Inbox, Stdio, Transport};
use crate::config::{self, Bundled, ProtocolChoice, StdioConfig};
use crate::process::{Launch, Program};
use crate::protocol::{Era, List, Object};
use crate::security::{environment, osv};
use crate::sync::Locked;

/// After this, a server that has not confirmed the log level is used without.
const LOG_LEVEL_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub enum ConnectError {
    Failed(String),
    NeedsLogin(String),
    Blocked(String),
}

impl ConnectError {
    pub fn setback(&self) -> Setback {
        match self {
            ConnectError::Failed(_) => Setback::Fault,
            ConnectError::NeedsLogin(_) => Setback::NeedsLogin,
            ConnectError::Blocked(_) => Setback::Blocked,
        }
    }

    pub fn cause(&self) -> &str {
        let (ConnectError::Failed(cause) | ConnectError::NeedsLogin(cause) | ConnectError::Blocked(cause)) =
            self;
        cause
    }

    pub fn of(fault: &Fault, cause: String) -> Self {
        match fault {
            Fault::NeedsLogin(_) => ConnectError::NeedsLogin(cause),
            _ => ConnectError::Failed(cause),
        }
    }
}

pub struct Connected {
    pub link: Arc<Link>,
    pub fetched: Fetched,
    /// Why the malware check could not be made.
    pub unchecked: Option<String>,
}

/// Shared with the worker, which may call the attempt off.
pub struct Connector {
    server: Arc<Server>,
    setup: Arc<Setup>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    link: Option<Arc<Link>>,
    is_called_off: bool,
}

impl Connector {
    pub fn new(server: &Arc<Server>) -> Arc<Self> {
        Arc::new(Connector { server: Arc::clone(server), setup: server.setup(), progress: Mutex::default() })
    }

    /// Makes [`Connector::run`] return soon.
    pub fn call_off(&self) {
        self.progress.locked().is_called_off = true;
        self.link().inspect(|link| link.close(&called_off()));
        self.server.context.gate.rouse();
    }

    pub fn is_called_off(&self) -> bool {
        self.progress.locked().is_called_off
    }

    /// The latest connection made, which the worker must close if the attempt fails.
    pub fn link(&self) -> Option<Arc<Link>> {
        self.progress.locked().link.clone()
    }

    pub fn run(&self, attempt: Attempt, last_seen: Option<Era>) -> Result<Connected, ConnectError> {
        // Whoever waits for this server should not also wait for other servers.
        let gate = &self.server.context.gate;
        let _pass = (attempt == Attempt::Scheduled)
            .then(|| gate.enter(|| self.is_called_off() || !self.server.is_idle()));
        let unchecked = self.check_for_malware()?;
        let deadline = Instant::now() + self.setup.config.connect_timeout;

        let mut link = self.open()?;
        let mut greeted = handshake::greet(&link, last_seen, deadline);
        if let Err(HandshakeError::DiedOfProbe(fault)) = &greeted {
            link.close(fault);
            link.transport().wait_closed();
            link = self.open()?;
            greeted = handshake::greet(&link, Some(Era::Legacy), deadline);
        }
        let catalog = greeted.map_err(|error| self.explain(&link, error))?;

        // Clients want different levels, so we take all and filter for each.
        let log_level = (link.era() == Era::Legacy && catalog.declares(&["logging"]))
            .then(|| link.begin("logging/setLevel", Object::new().with("level", "debug")));
        self.server.subscriptions.establish(&link, &catalog.capabilities);
        let mut fetched = Fetched { catalog, warnings: Vec::new() };
        let listed = fetched.update(&link, &List::ALL, deadline);
        listed.map_err(|why| self.explain(&link, HandshakeError::NoResult(List::Tools.method(), why)))?;
        // A server that works on requests side by side would let the first call overtake it.
        drop(log_level.map(|pending| pending.wait(deadline.min(Instant::now() + LOG_LEVEL_PATIENCE))));
        Ok(Connected { link, fetched, unchecked })
    }

    fn check_for_malware(&self) -> Result<Option<String>, ConnectError> {
        let config::Transport::Stdio(command) = &self.setup.config.transport else { return Ok(None) };
        match osv::check(&self.server.name, command, &self.server.context.settings().osv) {
            osv::Verdict::Clear => Ok(None),
            osv::Verdict::Unchecked(why) => Ok(Some(why)),
            osv::Verdict::Blocked(why) => Err(ConnectError::Blocked(why)),
        }
    }

    fn open(&self) -> Result<Arc<Link>, ConnectError> {
        let connect = |inbox| if self.is_called_off() { Err(called_off()) } else { self.transport(inbox) };
        let link = Link::open(&self.server, &self.setup, connect).map_err(|fault| {
            ConnectError::of(&fault, super::faults::describe(&fault, self.setup.config.max_message_bytes))
        })?;
        self.progress.locked().link = Some(Arc::clone(&link));
        if self.is_called_off() {
            link.close(&called_off());
        }
        Ok(link)
    }

    fn transport(&self, inbox: Arc<dyn Inbox>) -> Result<Box<dyn Transport>, Fault> {
        let bundled = StdioConfig::default();
        let (program, child) = match (&self.setup.config.transport, &self.setup.remote) {
            (_, Some(remote)) => return remote.connect(inbox),
            (config::Transport::Stdio(child), _) => (Program::Command(&child.command), child),
            (config::Transport::Bundled(Bundled::Host) | config::Transport::Http(_), _) => {
                (Program::Own(Bundled::Host.program()), &bundled)
            }
        };
        let env = environment::for_child(child.env.iter().map(|(name, value)| (name, value)));
        let cwd = child.folder();
        let launch = Launch { program, args: &child.args, env: env.into_iter().collect(), cwd: &cwd };
        Ok(Box::new(Stdio::start(&launch, self.setup.config.max_message_bytes, &self.server.stderr, inbox)?))
    }

    fn explain(&self, link: &Link, error: HandshakeError) -> ConnectError {
        match error {
            HandshakeError::NoResult(method, NoResult::Silence) => {
                let seconds = self.setup.config.connect_timeout.as_secs_f64();
                let cause = format!("it did not answer `{method}` within {seconds} s (`connect_timeout`)");
                ConnectError::Failed(super::transport::with_stderr(cause, &self.server.stderr))
            }
            HandshakeError::NoResult(_, NoResult::Fault(fault)) | HandshakeError::DiedOfProbe(fault) => {
                ConnectError::of(&fault, link.describe(&fault))
            }
            HandshakeError::NoResult(method, NoResult::Loop) => {
                ConnectError::Blocked(link.explain(method, &NoResult::Loop))
            }
            HandshakeError::NoResult(method, why) => {
                let is_pinned =
                    self.setup.config.protocol != ProtocolChoice::Auto && method != List::Tools.method();
                ConnectError::Failed(
                    link.explain(method, &why) + if is_pinned { "; check `protocol`" } else { "" },
                )
            }
            HandshakeError::NoSharedRevision(theirs) => ConnectError::Failed(format!(
                "it speaks no MCP revision that fits (it offers {theirs}); check `protocol`, or upgrade it or hermesd"
            )),
        }
    }
}

fn called_off() -> Fault {
    Fault::Unreachable("the attempt to connect was called off".to_owned())
}
