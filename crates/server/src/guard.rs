//! Who may ask: the key, and the headers that give a web page away.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State as Shared};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::{Choice, ConstantTimeEq};

use crate::refusal::Refusal;
use crate::state::State;

pub(crate) async fn guard(
    Shared(state): Shared<Arc<State>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST);
    // A page whose name has been pointed at this machine still sends that name.
    if state.is_on_loopback && host.is_some_and(|host| !is_own_host(host, &state.options.hosts)) {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "this server listens on loopback, and does not answer to that Host",
        ));
    }
    // A browser sends a simple POST without asking first, so leaving out the CORS headers is not enough.
    if let Some(origin) = text(header::ORIGIN)
        && origin.split_once("://").is_none_or(|(_, its_host)| Some(its_host) != host)
        && state.options.origins.iter().all(|allowed| allowed != "*" && allowed != origin)
    {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "this server does not answer pages of that Origin"));
    }
    if !state.options.keys.is_empty() && request.uri().path() != "/health" && !has_key(headers, &state.options.keys) {
        let refusal = Refusal::new(
            StatusCode::UNAUTHORIZED,
            "the API key is missing or wrong; send it as Authorization: Bearer KEY",
        );
        return Err(refusal.with_code("invalid_api_key"));
    }
    Ok(next.run(request).await)
}

fn is_own_host(host: &str, further: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    let is_listed = further.iter().map(String::as_str).chain(["localhost"]).any(|own| own.eq_ignore_ascii_case(name));
    is_listed || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn has_key(headers: &HeaderMap, keys: &[String]) -> bool {
    let authorization =
        headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|(_, key)| key);
    let Some(given) = bearer.or(headers.get("x-api-key").map(|value| value.as_bytes())) else { return false };
    keys.iter().fold(Choice::from(0), |found, key| found | key.as_bytes().ct_eq(given.trim_ascii())).into()
}
