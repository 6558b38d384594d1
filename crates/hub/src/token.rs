//! The access token that the Python client would use.

use serde_json::{Value, json};
use ureq::Agent;

use crate::environment::{self, is_on, text};
use crate::request::{Failure, checked};

pub(crate) fn find(agent: &Agent) -> Result<Option<String>, Failure> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return Ok(None);
    }
    if let Some(resource) = text("HF_OIDC_RESOURCE") {
        return exchange(agent, &resource).map(Some).map_err(|cause| Failure::SignIn(cause.into()));
    }
    let saved = std::fs::read_to_string(environment::token_file()).ok();
    let candidates = [text("HF_TOKEN"), text("HUGGING_FACE_HUB_TOKEN"), saved].into_iter().flatten();
    Ok(candidates.map(|token| token.trim().to_owned()).find(|token| !token.is_empty()))
}

/// Trades the identity of a CI job for a token.
fn exchange(agent: &Agent, resource: &str) -> Result<String, Failure> {
    let endpoint = environment::endpoint();
    let identity = match text("HF_OIDC_ID_TOKEN") {
        Some(given) => given,
        None => identity_on_github(agent, &endpoint)?,
    };
    let body = json!({
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": identity,
        "resource": resource,
    });
    let request = agent.post(format!("{endpoint}/oauth/token")).content_type("application/json");
    field_of(request.send(body.to_string())?, "access_token")
}

fn identity_on_github(agent: &Agent, audience: &str) -> Result<String, Failure> {
    let url = text("ACTIONS_ID_TOKEN_REQUEST_URL").ok_or(Failure::NoIdentity)?;
    let token = text("ACTIONS_ID_TOKEN_REQUEST_TOKEN").ok_or(Failure::NoIdentity)?;
    let request = agent.get(url).query("audience", audience).header("authorization", format!("Bearer {token}"));
    field_of(request.call()?, "value")
}

fn field_of(response: ureq::http::Response<ureq::Body>, name: &str) -> Result<String, Failure> {
    let body = checked(response)?.into_body().read_to_vec()?;
    let answer: Value = serde_json::from_slice(&body).map_err(|_| Failure::Malformed)?;
    answer[name].as_str().map(String::from).ok_or(Failure::Malformed)
}
