//! Errors, in OpenAI's shape.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use engine::{Error, Setting};
use serde_json::{Value, json};

/// A message may quote a request, which may be large.
const MAX_MESSAGE_BYTES: usize = 2000;

#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: StatusCode,
    code: Option<&'static str>,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { status, code: None, message }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unknown_model(name: &str) -> Self {
        let message = format!("there is no model or adapter called {name:?}; GET /v1/models lists them");
        Self::new(StatusCode::NOT_FOUND, message).with_code("model_not_found")
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn to_json(&self) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": null, "code": self.code}})
    }
}

/// What a client knows a setting as.
fn as_field(setting: Setting) -> String {
    match setting {
        Setting::NPredict => "max_tokens",
        Setting::Temp => "temperature",
        Setting::CtxSize => "the server's context size",
        Setting::PromptLogprobs => "prompt_logprobs, or echo with logprobs,",
        Setting::Other(name) => return format!("the server's {name}"),
        other => other.name(),
    }
    .into()
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        match error {
            Error::UnknownAdapter(name) => Self::unknown_model(name),
            _ if error.is_internal() => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            Error::Limit(message) if message.to_string().contains("the context holds") => {
                Self::bad_request(error.spelled(as_field)).with_code("context_length_exceeded")
            }
            _ => Self::bad_request(error.spelled(as_field)),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.to_json())).into_response();
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
