//! A client of the control API: one HTTP request on each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::with_socket_path;
use crate::protocol::{Failure, JsonBuf, Kind};
use crate::text::percent_encode;

const MAX_HEAD_BYTES: u64 = 8 * 1024;
const MAX_HEADERS: usize = 32;

pub struct Control {
    socket: PathBuf,
    patience: Option<Duration>,
}

/// A response's body, which ends with the connection.
pub type Body = BufReader<UnixStream>;

impl Control {
    pub(super) fn new(socket: PathBuf) -> Self {
        Self { socket, patience: None }
    }

    /// Gives up on a daemon that stays silent for this long.
    pub fn within(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    pub fn get(&self, target: &str) -> Result<JsonBuf, Failure> {
        self.read_json(self.stream("GET", target, "")?)
    }

    pub fn post(&self, target: &str, body: &impl Serialize) -> Result<JsonBuf, Failure> {
        self.read_json(self.stream("POST", target, JsonBuf::of(body).view().text())?)
    }

    /// Posts a request that needs no parameters.
    pub fn order(&self, target: &str) -> Result<JsonBuf, Failure> {
        self.read_json(self.stream("POST", target, "{}")?)
    }

    /// Sends a request and hands over the body of a successful response, unread.
    pub fn stream(&self, method: &str, target: &str, body: &str) -> Result<Body, Failure> {
        let (status, response) = self.exchange(method, target, body).map_err(|error| self.broken(&error))?;
        if status == 200 {
            return Ok(response);
        }
        let failure = self.read_json(response)?.view().get("error").and_then(|error| error.parse().ok());
        Err(failure.unwrap_or_else(|| self.broken(&io::Error::other(format!("HTTP status {status}")))))
    }

    fn exchange(&self, method: &str, target: &str, body: &str) -> io::Result<(u16, Body)> {
        let mut stream = with_socket_path(&self.socket, |path| UnixStream::connect(path))?;
        stream.set_read_timeout(self.patience)?;
        let request = format!(
            "{method} {target} HTTP/1.1\r\nHost: hermesd\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        let mut response = BufReader::new(stream);
        Ok((read_status(&mut response)?, response))
    }

    fn read_json(&self, mut body: Body) -> Result<JsonBuf, Failure> {
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).map_err(|error| self.broken(&error))?;
        JsonBuf::from_text(bytes).map_err(|error| self.broken(&io::Error::other(error)))
    }

    pub fn broken(&self, error: &io::Error) -> Failure {
        let socket = self.socket.display();
        let message = match self.patience {
            Some(patience) if error.kind() == io::ErrorKind::WouldBlock => {
                format!("the daemon at {socket} has not answered in {} s", patience.as_secs())
            }
            _ => format!("no usable answer from the daemon at {socket}: {error}"),
        };
        Failure::new(Kind::NoDaemon, message)
    }
}

/// `path`, narrowed to one server if there is a `name`.
pub fn about_server(path: &str, name: Option<&str>) -> String {
    name.map_or_else(|| path.to_owned(), |name| format!("{path}?server={}", percent_encode(name)))
}

/// The target that does `action` to a server.
pub fn on_server(name: &str, action: &str) -> String {
    format!("/v1/servers/{}/{action}", percent_encode(name))
}

/// Reads a response's head.
fn read_status(response: &mut impl BufRead) -> io::Result<u16> {
    let (mut limited, mut head) = (response.take(MAX_HEAD_BYTES), Vec::new());
    while limited.read_until(b'\n', &mut head)? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut headers);
        let progress = parsed.parse(&head).map_err(|_| io::Error::other("this is not a control socket"))?;
        if let (true, Some(status)) = (progress.is_complete(), parsed.code) {
            return Ok(status);
        }
    }
    Err(io::Error::other("it closed the connection"))
}

/// Reads an answer of the daemon as a `T`.
pub fn decode<T: DeserializeOwned>(answer: &JsonBuf) -> Result<T, Failure> {
    answer.view().parse().map_err(unreadable)
}

pub fn unreadable(error: serde_json::Error) -> Failure {
    let remedy = "if it is another version than hermesctl, restart it";
    Failure::new(Kind::NoDaemon, format!("can't read the daemon's answer ({error}); {remedy}"))
}
