//! An error, in the form of each API.

use serde_json::{Value, json};

use crate::route::Route;

/// Why a request has no answer.
#[derive(Clone, Debug)]
pub struct Problem {
    /// HTTP's.
    pub status: u16,
    /// For people.
    pub message: String,
    /// For programs.
    pub code: Option<&'static str>,
    /// The field that is to blame.
    pub param: Option<String>,
}

impl Problem {
    /// The body of a response on `route`.
    pub fn to_json(&self, route: Route) -> Value {
        let kind = match (self.status, route) {
            (401, _) => "authentication_error",
            (429, _) => "rate_limit_error",
            (403, Route::Messages) => "permission_error",
            (404, Route::Messages) => "not_found_error",
            (413, Route::Messages) => "request_too_large",
            (503, Route::Messages) => "overloaded_error",
            (500.., Route::Messages) => "api_error",
            (500.., _) => "server_error",
            _ => "invalid_request_error",
        };
        match route {
            Route::Messages => json!({"type": "error", "error": {"type": kind, "message": self.message}}),
            _ => json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}),
        }
    }
}
