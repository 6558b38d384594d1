//! The hub's HTTP interface: what a revision holds, what a file is, and its bytes.

use std::io::{self, Read, Write};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::cache::{home, variable};
use crate::repo_id::RepoId;
use crate::request::{Failure, Watch};

const MAX_REDIRECTS: usize = 10;
/// What is escaped in one part of a path.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Deserialize)]
pub(crate) struct Listing {
    pub sha: Option<String>,
    #[serde(default)]
    pub siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
pub(crate) struct Sibling {
    pub rfilename: String,
}

/// What the hub says of a file.
pub(crate) struct About {
    pub commit: Option<String>,
    /// A hash of its contents, which is its name in the cache.
    pub etag: String,
    pub size: Option<u64>,
}

/// Asks about one revision of one repository.
#[derive(Clone)]
pub(crate) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    id: RepoId,
}

/// The token that the Python client would use.
fn stored_token() -> Option<String> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some() {
        return None;
    }
    let files = variable("HF_TOKEN_PATH").map(Into::into).into_iter().chain([home().join("token")]);
    let saved = files.filter_map(|path| std::fs::read_to_string(path).ok());
    let given = std::env::var("HF_TOKEN").ok();
    given.into_iter().chain(saved).map(|token| token.trim().to_owned()).find(|token| !token.is_empty())
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl Client {
    pub fn new(id: &RepoId, token: Option<String>) -> Self {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but the other provider takes minutes to build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("runner/", env!("CARGO_PKG_VERSION")))
            .build()
            .into();
        let endpoint = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Self {
            agent,
            endpoint: endpoint.trim_end_matches('/').into(),
            token: token.or_else(stored_token),
            id: id.clone(),
        }
    }

    pub fn listing(&self) -> Result<Listing, Failure> {
        let RepoId { owner, name, revision } = &self.id;
        let revision = utf8_percent_encode(revision, RESERVED);
        let url = format!("{}/api/models/{owner}/{name}/revision/{revision}", self.endpoint);
        let body = self.send(Method::GET, &url, MAX_REDIRECTS)?.into_body().read_to_vec()?;
        serde_json::from_slice(&body).map_err(|_| Failure::Malformed)
    }

    /// A large file is on another host, and the redirect to it says what is wanted. Only a move within the hub is followed.
    pub fn about(&self, file: &str) -> Result<About, Failure> {
        let mut url = self.url_of(file);
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(Method::HEAD, &url, 0)?;
            let is_redirect = response.status().is_redirection();
            if let Some(path) = header(&response, "location").filter(|place| is_redirect && place.starts_with('/')) {
                let host_end = self.endpoint.match_indices('/').nth(2).map_or(self.endpoint.len(), |(at, _)| at);
                url = format!("{}{path}", &self.endpoint[..host_end]);
                continue;
            }
            let etag = header(&response, "x-linked-etag").or(header(&response, "etag")).ok_or(Failure::Malformed)?;
            let length = header(&response, "content-length").filter(|_| !is_redirect);
            return Ok(About {
                commit: header(&response, "x-repo-commit").map(String::from),
                etag: etag.trim_start_matches("W/").trim_matches('"').into(),
                size: header(&response, "x-linked-size").or(length).and_then(|size| size.parse().ok()),
            });
        }
        Err(Failure::Malformed)
    }

    pub fn download(&self, file: &str, size: Option<u64>, out: &mut dyn Write, watch: &Watch) -> Result<(), Failure> {
        let mut body = self.send(Method::GET, &self.url_of(file), MAX_REDIRECTS)?.into_body().into_reader();
        let mut buffer = vec![0; 1 << 20];
        let mut done = 0;
        loop {
            let count = body.read(&mut buffer).map_err(ureq::Error::from)?;
            if count == 0 {
                break;
            }
            out.write_all(&buffer[..count]).map_err(Failure::Disk)?;
            done += count as u64;
            watch.update(done, size);
        }
        if size.is_some_and(|size| size != done) {
            return Err(ureq::Error::from(io::Error::other("the file has another length than the hub gave")).into());
        }
        Ok(())
    }

    fn url_of(&self, file: &str) -> String {
        let RepoId { owner, name, revision } = &self.id;
        let path: Vec<_> = file.split('/').map(|part| utf8_percent_encode(part, RESERVED).to_string()).collect();
        let revision = utf8_percent_encode(revision, RESERVED);
        format!("{}/{owner}/{name}/resolve/{revision}/{}", self.endpoint, path.join("/"))
    }

    fn send(&self, method: Method, url: &str, redirects: usize) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = self.agent.configure_request(request.body(()).map_err(|_| Failure::Unsendable)?);
        let response = self.agent.run(request.max_redirects(redirects as u32).build())?;
        let status = response.status();
        if status.is_success() || status.is_redirection() && redirects == 0 {
            return Ok(response);
        }
        let wait = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        Err(Failure::Status { code: status.as_u16(), wait })
    }
}
