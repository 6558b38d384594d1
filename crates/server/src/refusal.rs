//! Errors, as responses.

use api::{Fields, Problem, Route};
use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use engine::{Error, Setting};

/// A message may quote a request, which may be large.
const MAX_MESSAGE_BYTES: usize = 2000;

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    text
}

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub problem: Problem,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            problem: Problem {
                status: status.as_u16(),
                message: shortened(message.to_string()),
                code: None,
                param: None,
            },
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unknown_model(name: &str) -> Self {
        let message = format!("there is no model or adapter called {name:?}; GET /v1/models lists them");
        Self::new(StatusCode::NOT_FOUND, message).with_code("model_not_found").of_key("model")
    }

    pub fn with_code(mut self, code: &'static str) -> Self {
        self.problem.code = Some(code);
        self
    }

    /// Blames a key of the row.
    /// Says which of a request's texts it is about.
    pub fn at_input(mut self, index: usize) -> Self {
        self.problem.message.insert_str(0, &format!("at index {index}: "));
        self
    }

    pub fn of_key(mut self, key: &str) -> Self {
        self.problem.param = Some(shortened(key.into()));
        self
    }

    /// Calls the key that it blames what the request with these `fields` calls it.
    pub fn in_terms_of(mut self, fields: &Fields) -> Self {
        let Some(key) = self.problem.param.take() else { return self };
        let field = fields.name_of(&key);
        // The context's size is the server's, and only its cause is the request's.
        for name in [Some(key.clone()), Setting::from_key(&key).map(as_field)]
            .into_iter()
            .flatten()
            .filter(|_| key != "ctx_size")
        {
            if let Some(rest) = self.problem.message.strip_prefix(&name).filter(|rest| rest.starts_with([' ', ':'])) {
                self.problem.message = format!("{field}{rest}");
            }
        }
        self.problem.param = Some(field.into());
        self
    }

    fn to_response(&self, route: Route) -> Response {
        let status = StatusCode::from_u16(self.problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, Json(self.problem.to_json(route))).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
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
        let refusal = match error {
            Error::UnknownAdapter(name) => Self::unknown_model(name),
            _ if error.is_internal() => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            Error::Limit(message) if message.to_string().contains("the context holds") => {
                Self::bad_request(error.spelled(as_field)).with_code("context_length_exceeded")
            }
            _ => Self::bad_request(error.spelled(as_field)),
        };
        error.key().into_iter().fold(refusal, Self::of_key)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = self.to_response(Route::Chat);
        response.extensions_mut().insert(self);
        response
    }
}

/// Gives the refusals on Anthropic's routes that API's form, whichever layer they come from.
pub(crate) async fn in_form_of_route(request: Request, next: Next) -> Response {
    let is_anthropic = request.uri().path().starts_with(Route::Messages.path());
    let response = next.run(request).await;
    let refusal = response.extensions().get::<Refusal>().filter(|_| is_anthropic);
    refusal.map(|refusal| refusal.to_response(Route::Messages)).unwrap_or(response)
}
