//! A plain HTTP/1.1 client for loopback and Unix sockets, which sends exactly what it is told to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::Value;

use super::DEADLINE;

/// Header fields in their order. Names are compared without case.
#[derive(Clone, Debug, Default)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(known, _)| !known.eq_ignore_ascii_case(name));
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.remove(name);
        self.0.push((name.to_owned(), value.to_string()));
    }

    pub(super) fn lines(&self) -> String {
        self.0.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect()
    }
}

#[derive(Clone, Debug)]
enum Target {
    Tcp(String),
    Unix(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Request {
    target: Target,
    method: String,
    path: String,
    headers: Headers,
    body: Vec<u8>,
}

impl Request {
    /// A request for an `http://host:port/path` URL.
    pub fn new(method: &str, url: &str) -> Self {
        let rest = url.strip_prefix("http://").expect("an http URL");
        let (host, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
        Self::to(Target::Tcp(host.to_owned()), method, path).header("Host", host)
    }

    pub fn unix(socket: PathBuf, method: &str, path: &str) -> Self {
        Self::to(Target::Unix(socket), method, path).header("Host", "localhost")
    }

    fn to(target: Target, method: &str, path: &str) -> Self {
        let (method, path) = (method.to_owned(), path.to_owned());
        Self { target, method, path, headers: Headers::default(), body: Vec::new() }
            .header("Connection", "close")
    }

    pub fn method(self, method: &str) -> Self {
        Self { method: method.to_owned(), ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.set(name, value);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("Authorization", format!("Bearer {token}"))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let length = body.len();
        Self { body, ..self }.header("Content-Length", length)
    }

    /// A JSON body, from a `Value` or from text.
    pub fn json(self, body: impl ToString) -> Self {
        self.header("Content-Type", "application/json").body(body.to_string())
    }

    /// The request as it goes on the wire.
    pub fn bytes(&self) -> Vec<u8> {
        let head = format!("{} {} HTTP/1.1\r\n{}\r\n", self.method, self.path, self.headers.lines());
        [head.as_bytes(), &self.body].concat()
    }

    /// Sends the request, and returns once the response's head has come.
    #[track_caller]
    pub fn send(&self) -> Response {
        let response = match &self.target {
            Target::Tcp(_) => Response::read(self.begin()),
            Target::Unix(socket) => {
                let mut stream = UnixStream::connect(socket).expect("a listening socket");
                stream.set_read_timeout(Some(DEADLINE)).unwrap();
                let _ = stream.write_all(&self.bytes());
                Response::read(stream)
            }
        };
        response.expect("an HTTP response")
    }

    /// Sends the request over TCP, and leaves the response unread.
    pub fn begin(&self) -> TcpStream {
        let Target::Tcp(address) = &self.target else { panic!("not a TCP request") };
        let mut stream = connect(address);
        // A refusal may come, and the connection close, before the whole body is out.
        let _ = stream.write_all(&self.bytes());
        stream
    }
}

/// A TCP connection that gives up at the deadline.
pub fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap_or_else(|error| panic!("{address}: {error}"));
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_write_timeout(Some(DEADLINE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub struct Response {
    pub status: u16,
    pub headers: Headers,
    body: Box<dyn BufRead + Send>,
}

impl Response {
    pub fn read(stream: impl Read + Send + 'static) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let (first_line, headers) = read_head(&mut reader)?;
        let status = first_line.split(' ').nth(1).and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| io::Error::other(format!("not a status line: {first_line}")))?;
        let unframed = if matches!(status, 100..200 | 204) { 0 } else { u64::MAX };
        Ok(Self { status, body: Box::new(BufReader::new(body_reader(reader, &headers, unframed))), headers })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert!(self.status == status, "expected status {status}, got {}: {}", { self.status }, self.text());
        self
    }

    pub fn text(mut self) -> String {
        let mut body = Vec::new();
        let _ = self.body.read_to_end(&mut body);
        String::from_utf8_lossy(&body).into_owned()
    }

    /// Reads on, and says whether the body ended before the deadline.
    pub fn ends(mut self) -> bool {
        let started = Instant::now();
        let mut line = String::new();
        while started.elapsed() < DEADLINE && self.body.read_line(&mut line).is_ok_and(|length| length > 0) {}
        started.elapsed() < DEADLINE
    }

    /// The body as JSON; of an event stream, its last message.
    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.messages().last().expect("a body");
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("not JSON ({error}): {text}"))
    }

    /// The data of each event as it arrives, or the whole body if it is no event stream.
    pub fn messages(self) -> Box<dyn Iterator<Item = String> + Send> {
        if !self.headers.get("Content-Type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
            return Box::new(Some(self.text()).filter(|text| !text.is_empty()).into_iter());
        }
        let mut data = String::new();
        Box::new(self.body.lines().map_while(Result::ok).filter_map(move |line| {
            data += line.strip_prefix("data:").map_or("", str::trim_start);
            (line.is_empty() && !data.is_empty()).then(|| std::mem::take(&mut data))
        }))
    }
}

/// Reads a first line and the header fields after it.
pub fn read_head(reader: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let mut lines = reader.lines();
    let first_line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut headers = Headers::default();
    for line in lines {
        let line = line?;
        let Some((name, value)) = line.split_once(':') else { break };
        headers.0.push((name.to_owned(), value.trim().to_owned()));
    }
    Ok((first_line, headers))
}

/// The body that follows a head, which is `unframed` bytes long if the head does not say.
pub fn body_reader<'a>(
    reader: impl BufRead + Send + 'a,
    headers: &Headers,
    unframed: u64,
) -> Box<dyn Read + Send + 'a> {
    if headers.get("Transfer-Encoding").is_some() {
        return Box::new(Chunked { reader, left: 0, ended: false });
    }
    Box::new(
        reader.take(headers.get("Content-Length").and_then(|length| length.parse().ok()).unwrap_or(unframed)),
    )
}

struct Chunked<R> {
    reader: R,
    left: u64,
    ended: bool,
}

impl<R: BufRead> Read for Chunked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && !self.ended {
            let mut lines = self.reader.by_ref().lines();
            let size = lines.find(|line| !line.as_ref().is_ok_and(String::is_empty));
            let size = size.ok_or(io::ErrorKind::UnexpectedEof)??;
            self.left = u64::from_str_radix(&size, 16).map_err(io::Error::other)?;
            self.ended = self.left == 0;
            if self.ended {
                lines.next();
            }
        }
        let length = self.reader.by_ref().take(self.left).read(buffer)?;
        self.left -= length as u64;
        Ok(length)
    }
}
