//! Templates that make a prompt from a row of data.

use minijinja::{Environment, UndefinedBehavior, Value};
use serde_json::{Map, Value as Json};

use crate::Error;
use crate::jinja::Jinja;

/// A compiled Jinja template, in which a name without a value is false, and an error to print. Values are only ever inserted as text.
pub struct PromptTemplate {
    jinja: Jinja,
    variables: Vec<String>,
}

fn renamed(error: Error) -> Error {
    match error {
        Error::Template(problem) => Error::PromptTemplate(problem),
        other => other,
    }
}

impl PromptTemplate {
    /// Compiles `source`.
    pub fn new(source: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.add_test("none", |value: Value| value.is_none() || value.is_undefined());
        environment.set_keep_trailing_newline(true);
        let jinja = Jinja::new(source, environment).map_err(renamed)?;
        Ok(Self { variables: jinja.variables().map_err(renamed)?, jinja })
    }

    /// The names that it reads.
    pub fn variables(&self) -> &[String] {
        &self.variables
    }

    /// The text for these `values`. Null counts as absent, and it is an error if all that it reads are blank.
    pub fn render(&self, values: &Map<String, Json>) -> Result<String, Error> {
        let mut values = values.clone();
        values.retain(|_, value| !value.is_null());
        let missing = self.variables.iter().find(|name| !values.contains_key(*name));
        // A spreadsheet's row of units or of totals looks like this.
        let mut present = self.variables.iter().filter_map(|name| values.get(name)).peekable();
        if present.peek().is_some() && present.all(|value| value.as_str().is_some_and(|text| text.trim().is_empty())) {
            return Err(Error::PromptTemplate(format!("the row has no text under {}", self.variables.join(" or "))));
        }
        self.jinja.render(values).map_err(|error| match (error, missing) {
            (Error::Template(problem), Some(name)) if problem.contains("undefined") => {
                Error::PromptTemplate(format!("it needs {name:?}, which the row lacks or has as null"))
            }
            (error, _) => renamed(error),
        })
    }
}
