//! Two threads, one for each direction, that pass lines on with one read and one write each.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::ledger::{Ledger, Verdict};
use super::stdio::Stdio;
use super::{Scope, pipes};
use crate::config::Paths;
use crate::ctl::session::{self, write_line};
use crate::ctl::{Context, socket};
use crate::protocol::{
    Failure, Json, JsonBuf, Kind, LineError, LineReader, MAX_CLIENT_MESSAGE_BYTES, RpcError, code, message,
};
use crate::sync::{self, Locked};
use crate::sys::fd;

/// How long after losing the daemon a request waits for the next one, as over a restart.
const RESTART_GRACE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

struct Relay {
    paths: Paths,
    scope: Scope,
    /// Never held while waiting to pass a line on, or one direction could block the other.
    state: Mutex<State>,
    /// Tells the thread that reads the daemon of a new link, or that the input has ended.
    changed: Condvar,
    output: Mutex<Stdio>,
}

struct State {
    ledger: Ledger,
    link: Link,
    input_ended: bool,
}

enum Link {
    Up {
        socket: UnixStream,
        /// `None` once the client has ended its input.
        requests: Option<Arc<File>>,
        /// Held until the thread that reads the daemon takes it.
        answers: Option<Answers>,
    },
    DownSince(Instant),
}

type Answers = (Arc<File>, LineReader);

/// Returns when the client has closed its input and has its answers, or has closed its output.
pub fn run(context: &Context, scope: Scope) -> Result<(), Failure> {
    let unusable =
        |error: io::Error| Failure::new(Kind::Usage, format!("can't serve on stdin and stdout: {error}"));
    let link = Link::open(&|| context.mcp_socket(), &scope, &Ledger::default())?;
    let input = Stdio::of(io::stdin()).map_err(unusable)?;
    let output = Stdio::of(io::stdout()).map_err(unusable)?;
    let relay = Arc::new(Relay {
        paths: context.paths()?.clone(),
        scope,
        state: Mutex::new(State { ledger: Ledger::default(), link, input_ended: false }),
        changed: Condvar::new(),
        output: Mutex::new(output),
    });
    // Not joined: it may be blocked on stdin when there is nothing left to do.
    let requests = Arc::clone(&relay);
    sync::spawn("requests", move || requests.pass_requests(input)).map_err(unusable)?;
    match relay.pass_answers(context) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unusable(error)),
        _ => Ok(()),
    }
}

impl Link {
    /// Brings the daemon up to what `ledger` knows of the client.
    fn open(
        connect: &dyn Fn() -> Result<UnixStream, Failure>,
        scope: &Scope,
        ledger: &Ledger,
    ) -> Result<Self, Failure> {
        let (mut session, socket) = pipes::open(connect)?;
        session.request("hermesd/attach", scope)?;
        if let Some(params) = ledger.initialize() {
            session.initialize(params)?;
        }
        ledger.replay().iter().try_for_each(|request| session.send(request))?;
        let (requests, answers, lines) = session.into_parts();
        Ok(Self::Up { socket, requests: Some(requests), answers: Some((answers, lines)) })
    }
}

impl Relay {
    fn pass_requests(&self, mut input: Stdio) {
        // The daemon refuses a longer line without naming its id, which would stay in the ledger.
        let mut lines = LineReader::new(MAX_CLIENT_MESSAGE_BYTES);
        loop {
            let passed = match lines.next_line(&mut input) {
                Ok(Some(line)) => self.pass_request(line),
                Err(LineError::TooLong) => {
                    let why =
                        format!("the message is over the limit of {} MiB", MAX_CLIENT_MESSAGE_BYTES >> 20);
                    let refusal = RpcError::new(code::INVALID_REQUEST, why);
                    session::send(&mut *self.output.locked(), &message::error(Json::NULL, &refusal))
                }
                Ok(None) | Err(LineError::Io(_)) => break,
            };
            if passed.is_err() {
                break;
            }
        }
        self.wind_down();
    }

    fn wind_down(&self) {
        let mut state = self.state.locked();
        state.input_ended = true;
        if let Link::Up { socket, requests, .. } = &mut state.link {
            // The daemon now sends the answers that it owes, and then closes its side.
            *requests = None;
            let _ = socket.shutdown(Shutdown::Write);
        }
        drop(state);
        self.changed.notify_one();
        // A client that is gone altogether wants no answers, and this cancels its calls.
        if fd::wait_hangup(io::stdout().as_fd()).is_ok()
            && let Link::Up { socket, .. } = &self.state.locked().link
        {
            // If this fails the daemon is gone, which its reader is about to find.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Fails only if the client can't be written to.
    fn pass_request(&self, line: &mut [u8]) -> io::Result<()> {
        let json = Json::from_bytes(line).ok();
        let (mut state, daemon) = self.await_daemon();
        // What is not JSON goes to the daemon too, which knows how to refuse it.
        let verdict = json.map_or(Verdict::Pass, |json| state.ledger.client_sent(json));
        match daemon {
            Ok(Some(requests)) if verdict == Verdict::Pass => {
                drop(state);
                // If this fails the daemon is gone, and its reader answers for the request.
                let _ = write_line(&*requests, line);
                Ok(())
            }
            Ok(_) => Ok(()),
            Err(cause) => {
                let why = format!("Nothing was sent, so it is safe to try again later: {cause}");
                write_all(
                    &mut *self.output.locked(),
                    &state.ledger.fail_owed(&Failure::new(Kind::Unavailable, why)),
                )
            }
        }
    }

    /// The way to the daemon. If it is down, tries once, or until the grace for a restart is over.
    fn await_daemon(&self) -> (MutexGuard<'_, State>, Result<Option<Arc<File>>, Failure>) {
        let mut state = self.state.locked();
        loop {
            let since = match &state.link {
                Link::Up { requests, .. } => {
                    let requests = requests.clone();
                    return (state, Ok(requests));
                }
                Link::DownSince(since) => *since,
            };
            match self.reconnect(&mut state) {
                Ok(()) => self.changed.notify_one(),
                Err(cause) if since.elapsed() > RESTART_GRACE => return (state, Err(cause)),
                Err(_) => thread::sleep(FIRST_PAUSE),
            }
        }
    }

    fn reconnect(&self, state: &mut State) -> Result<(), Failure> {
        let (paths, socket) = (&self.paths, self.paths.mcp_socket());
        let connect = || socket::connect(paths, &socket)?.ok_or_else(|| socket::not_running(paths, &socket));
        state.link = Link::open(&connect, &self.scope, &state.ledger)?;
        Ok(())
    }

    /// Fails only if the client can't be written to.
    fn pass_answers(&self, context: &Context) -> io::Result<()> {
        let mut link = self.take_link();
        while let Some((answers, mut lines)) = link {
            while let Ok(Some(line)) = lines.next_line(&mut &*answers) {
                // Only a daemon that died in mid-line sends what is not JSON.
                let Ok(json) = Json::from_bytes(line) else { break };
                self.pass_answer(json)?;
            }
            drop(answers);
            let mut state = self.state.locked();
            state.link = Link::DownSince(Instant::now());
            write_all(&mut *self.output.locked(), &state.ledger.daemon_lost())?;
            if state.input_ended {
                break;
            }
            drop(state);
            context.warn("lost the connection to hermesd; waiting for it to return");
            link = self.take_link();
            if link.is_some() {
                context.note("connected to hermesd again");
                let changes = self.state.locked().ledger.changes();
                write_all(&mut *self.output.locked(), &changes)?;
            }
        }
        Ok(())
    }

    fn pass_answer(&self, json: Json) -> io::Result<()> {
        let verdict = self.state.locked().ledger.daemon_sent(json);
        match verdict {
            Verdict::Pass => write_line(&mut *self.output.locked(), json.text().as_bytes()),
            Verdict::Drop => Ok(()),
            Verdict::Replace(notices) => write_all(&mut *self.output.locked(), &notices),
        }
    }

    /// The next link to read from, reconnecting until there is one or the input has ended.
    fn take_link(&self) -> Option<Answers> {
        let (mut state, mut pause) = (self.state.locked(), FIRST_PAUSE);
        loop {
            if let Link::Up { answers, .. } = &mut state.link {
                return answers.take();
            }
            if state.input_ended {
                return None;
            }
            if self.reconnect(&mut state).is_err() {
                state = self.changed.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

fn write_all(mut sink: impl io::Write, messages: &[JsonBuf]) -> io::Result<()> {
    messages.iter().try_for_each(|message| write_line(&mut sink, message.view().text().as_bytes()))
}
