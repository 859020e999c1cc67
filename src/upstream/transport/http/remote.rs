//! What outlives a connection to a remote server: its address, sockets and credentials.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::refusal;
use crate::config::{HttpConfig, HttpFlavor, Paths, ServerConfig};
use crate::net::{Cancel, Client, Request, Response, Url, UrlError};
use crate::oauth::{Account, Bearer, Challenge};
use crate::protocol::{Failure, Kind};
use crate::upstream::transport::{Fault, Inbox, Transport};

pub const EVENT_STREAM: &str = "text/event-stream";
pub const JSON_OR_EVENTS: &str = "application/json, text/event-stream";

/// A longer `Retry-After` is passed on to the caller, who may have better things to do.
const MAX_PATIENCE: Duration = Duration::from_secs(5);
const MAX_BUSY_RETRIES: usize = 2;
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Remote(Result<Arc<Endpoint>, UrlError>);

impl Remote {
    pub fn new(name: &str, config: &ServerConfig, http: &HttpConfig, paths: &Paths) -> Self {
        Self(Url::parse(&http.url).map(|url| {
            let client = Client::new(http.tls.clone());
            Arc::new(Endpoint {
                name: name.to_owned(),
                account: Account::new(name, &url, http, client.clone(), &paths.token_folder()),
                url,
                flavor: http.flavor,
                headers: http.headers.clone(),
                client,
                max_message_bytes: config.max_message_bytes,
                max_concurrency: config.max_concurrency,
            })
        }))
    }

    /// Nothing is sent until the first message.
    pub fn connect(&self, inbox: Arc<dyn Inbox>) -> Result<Box<dyn Transport>, Fault> {
        let endpoint = self.endpoint().map_err(|failure| Fault::Unreachable(failure.message))?;
        Ok(Box::new(Connection::new(endpoint.clone(), inbox)))
    }

    pub fn account(&self) -> Result<&Account, Failure> {
        let endpoint = self.endpoint()?;
        endpoint.account.as_ref().ok_or_else(|| {
            let message = format!(
                "{} is authorized by its `headers` or `url`; to log in instead, set `auth: oauth`",
                endpoint.name
            );
            Failure::new(Kind::Config, message)
        })
    }

    /// Before a login: asks with no token, to hear how the server wants to be authorized.
    /// Many tell nothing, and discovery then looks in the well-known places.
    pub fn invite_challenge(&self) {
        let (Ok(endpoint), Ok(account)) = (self.endpoint(), self.account()) else { return };
        let request = match endpoint.flavor {
            _ if account.was_challenged() => return,
            HttpFlavor::Sse => Request::get(&endpoint.url),
            HttpFlavor::Auto => {
                Request::post_json(&endpoint.url, br#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#)
            }
        };
        let request = endpoint.configured(request).header("accept", JSON_OR_EVENTS);
        if let Ok(response) = endpoint.client.send(&request.deadline(Instant::now() + PROBE_TIMEOUT))
            && response.status() == 401
        {
            account.remember(&challenge_in(&response).unwrap_or_default());
        }
    }

    fn endpoint(&self) -> Result<&Arc<Endpoint>, Failure> {
        self.0.as_ref().map_err(|error| Failure::new(Kind::Config, format!("`url` is not valid: {error}")))
    }
}

pub struct Endpoint {
    pub name: String,
    pub url: Url,
    pub flavor: HttpFlavor,
    pub max_message_bytes: usize,
    pub max_concurrency: usize,
    headers: Vec<(String, String)>,
    client: Client,
    account: Option<Account>,
}

impl Endpoint {
    /// Adds the configured headers. Those of the protocol are set afterwards, and so win.
    pub fn configured<'a>(&self, request: Request<'a>) -> Request<'a> {
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// Sends `request` with our token. It is sent again only after a status which says that it
    /// was not run: once with a renewed token, and twice after a short `Retry-After`.
    pub fn send(&self, request: Request, cancel: &Cancel) -> Result<Response, Fault> {
        let mut request = request.cancel(cancel);
        let mut bearer = self.account.as_ref().and_then(Account::bearer);
        let (mut renewed, mut busy_retries) = (false, 0);
        loop {
            request = authorized(request, bearer.as_ref());
            let response = self.client.send(&request).map_err(refusal::from_network)?;
            if let Some((account, challenge)) = self.challenged(&response) {
                response.discard();
                if renewed {
                    return Err(refusal::from_oauth(account.rejected(&challenge)));
                }
                bearer = Some(account.recover(bearer.as_ref(), &challenge).map_err(refusal::from_oauth)?);
                renewed = true;
            } else if matches!(response.status(), 429 | 503)
                && busy_retries < MAX_BUSY_RETRIES
                && let Some(wait) = response.retry_after().filter(|wait| *wait <= MAX_PATIENCE)
            {
                response.discard();
                cancel.sleep(wait);
                busy_retries += 1;
            } else {
                return Ok(response);
            }
        }
    }

    /// For a goodbye: starts no refresh, which an exiting daemon could leave half done.
    pub fn send_once(&self, request: Request) {
        let bearer = self.account.as_ref().and_then(Account::stored_bearer);
        if let Ok(response) = self.client.send(&authorized(request, bearer.as_ref())) {
            response.discard();
        }
    }

    fn challenged(&self, response: &Response) -> Option<(&Account, Challenge)> {
        let account = self.account.as_ref()?;
        let challenge = match response.status() {
            // With no word of OAuth on either side, it is one of the `headers` that is wrong.
            401 if account.is_configured() || self.headers.is_empty() => {
                challenge_in(response).unwrap_or_default()
            }
            401 => challenge_in(response)?,
            403 => challenge_in(response).filter(Challenge::wants_more_scope)?,
            _ => return None,
        };
        Some((account, challenge))
    }
}

fn authorized<'a>(request: Request<'a>, bearer: Option<&Bearer>) -> Request<'a> {
    match bearer {
        Some(bearer) => request.header("authorization", &bearer.header()),
        None => request,
    }
}

fn challenge_in(response: &Response) -> Option<Challenge> {
    response.headers("www-authenticate").find_map(Challenge::parse)
}
