//! The hub's HTTP interface: what a revision holds, what a file is, and its bytes.
//!
//! The `hf-hub` crate does not take its place. Its version 1.0 ignores `HF_HUB_OFFLINE`, does not expand `~` in `HF_HOME`,
//! and starts an asynchronous runtime, which every run with `-hf` would wait for.

use std::io::{self, Read, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::repo_id::RepoId;
use crate::request::{Failure, Watch, checked, header};
use crate::{environment, token};

const MAX_REDIRECTS: usize = 10;
/// What is escaped in one part of a path.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Deserialize)]
pub(crate) struct Listing {
    pub sha: Option<String>,
    #[serde(default)]
    pub siblings: Vec<Sibling>,
    #[serde(default)]
    pub private: bool,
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

/// The scheme and the host of `url`.
fn origin_of(url: &str) -> &str {
    &url[..url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at)]
}

impl Client {
    pub fn new(id: &RepoId, token: Option<String>) -> Result<Self, Failure> {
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
            .user_agent(environment::user_agent())
            .build()
            .into();
        let token = if token.is_some() { token } else { token::find(&agent)? };
        Ok(Self { agent, endpoint: environment::endpoint(), token, id: id.clone() })
    }

    pub fn listing(&self) -> Result<Listing, Failure> {
        let revision = utf8_percent_encode(&self.id.revision, RESERVED);
        let url = format!("{}/api/models/{}/revision/{revision}", self.endpoint, self.id);
        let body = self.send(Method::GET, &url, MAX_REDIRECTS)?.into_body().read_to_vec()?;
        serde_json::from_slice(&body).map_err(|_| Failure::Malformed)
    }

    /// A large file is on another host, and the redirect to it describes the file. Any other redirect is followed.
    pub fn about(&self, file: &str) -> Result<About, Failure> {
        let mut url = self.url_of(file);
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(Method::HEAD, &url, 0)?;
            let is_redirect = response.status().is_redirection();
            let linked_etag = header(&response, "x-linked-etag");
            if let Some(place) = header(&response, "location").filter(|_| is_redirect && linked_etag.is_none()) {
                url = if place.starts_with('/') { format!("{}{place}", origin_of(&url)) } else { place.into() };
                continue;
            }
            let etag = linked_etag.or(header(&response, "etag")).ok_or(Failure::Malformed)?;
            let length = header(&response, "content-length").filter(|_| !is_redirect);
            return Ok(About {
                commit: header(&response, "x-repo-commit").map(String::from),
                etag: etag.trim_start_matches("W/").trim_matches('"').into(),
                size: header(&response, "x-linked-size").or(length).and_then(|size| size.parse().ok()),
            });
        }
        Err(Failure::Malformed)
    }

    /// At most `length` bytes from the start of `file`.
    pub fn start_of(&self, file: &str, length: u64) -> Result<Vec<u8>, Failure> {
        let body = self.send(Method::GET, &self.url_of(file), MAX_REDIRECTS)?.into_body().into_reader();
        let mut start = Vec::new();
        body.take(length).read_to_end(&mut start).map_err(ureq::Error::from)?;
        Ok(start)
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
        let path: Vec<_> = file.split('/').map(|part| utf8_percent_encode(part, RESERVED).to_string()).collect();
        let revision = utf8_percent_encode(&self.id.revision, RESERVED);
        format!("{}/{}/resolve/{revision}/{}", self.endpoint, self.id, path.join("/"))
    }

    fn send(&self, method: Method, url: &str, redirects: usize) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        if let Some(token) = self.token.as_ref().filter(|_| origin_of(url) == origin_of(&self.endpoint)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = self.agent.configure_request(request.body(()).map_err(|_| Failure::Unsendable)?);
        let response = checked(self.agent.run(request.max_redirects(redirects as u32).build())?)?;
        if response.status().is_redirection() && redirects > 0 { Err(Failure::Malformed) } else { Ok(response) }
    }
}
