//! The lines of OpenAI's Batch files, in and out.

use engine::{Error, Prepared, Record};
use serde_json::{Map, Value, json};

use crate::call::Call;
use crate::response::Response;
use crate::route::Route;

/// A line of a Batch file.
pub struct BatchLine {
    /// What the line calls itself.
    pub custom_id: Value,
    /// `None` until its body has been found valid, and again once it has a response.
    pub call: Option<Call>,
    response: Option<Response>,
}

impl BatchLine {
    /// `None` if these are the keys of an ordinary row.
    pub fn of(keys: &Map<String, Value>) -> Option<Self> {
        let has_request = keys.get("body")?.is_object() && keys.get("url")?.is_string();
        let has_prompt = keys.contains_key("prompt") || keys.contains_key("messages");
        let custom_id = keys.get("custom_id").filter(|_| has_request && !has_prompt)?.clone();
        Some(Self { custom_id, call: None, response: None })
    }

    /// Reads its request from its `keys`, and gives the keys of the row.
    pub fn parse(&mut self, mut keys: Map<String, Value>) -> Result<Map<String, Value>, Error> {
        let url = keys.shift_remove("url").unwrap_or_default();
        let Some(route) = Route::ALL.into_iter().find(|route| url == route.path()) else {
            return Err(Error::Input(format!(
                "its url is {url}, and not one of {}",
                Route::ALL.map(Route::path).join(", ")
            )));
        };
        let Some(Value::Object(body)) = keys.shift_remove("body") else {
            return Err(Error::Input("it has no body".into()));
        };
        let (call, keys) = Call::parse(route, body)?;
        let problem = match call.n {
            n @ 2.. => format!("n = {n} is not supported in a batch; give each choice a line"),
            _ if call.choices() > 1 => "a line of a batch has one prompt; give each a line".into(),
            _ if call.stream => "a line of a batch cannot be streamed".into(),
            _ => {
                self.call = Some(call);
                return Ok(keys);
            }
        };
        Err(Error::Input(problem))
    }

    /// Begins its response, which `row` will give.
    pub fn begin(&mut self, row: &Prepared) {
        let Some(call) = self.call.take() else { return };
        let model = row.record().settings["model"].as_str().unwrap_or_default();
        let name = text::json::to_text(&self.custom_id);
        self.response.insert(Response::new(call, &name, model)).add_choice(row);
    }

    /// Its line of the output, which holds the whole of `record` too.
    pub fn output(self, record: &Record) -> Value {
        let name = text::json::to_text(&self.custom_id);
        let response = self.response.filter(|_| record.error.is_none()).map(|mut response| {
            response.end_choice(0, record);
            json!({"status_code": 200, "request_id": format!("req_{name}"), "body": response.whole([record])})
        });
        json!({
            "id": format!("batch_req_{name}"),
            "custom_id": self.custom_id,
            "response": response,
            "error": record.error.as_ref().map(|message| json!({"code": "invalid_request", "message": message})),
            "record": record.to_json(),
        })
    }
}
