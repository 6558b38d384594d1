//! Compiling and rendering Jinja, within limits.

use std::io::{self, Write};
use std::sync::Arc;

use minijinja::machinery::{self, Token as Lexeme};
use minijinja::{Environment, ErrorKind, Value};
use serde_json::{Map, Value as Json};

use crate::{Error, python, sandbox};

/// Real templates take a few hundred steps for each message.
const STEPS: u64 = 2_000_000;
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// minijinja compiles a chain of operators or of `elif`s by recursion, and in quadratic time.
const MAX_WORDS_IN_TAG: usize = 5000;
const MAX_ELIFS: usize = 2000;
const NAME: &str = "template";

pub(crate) struct Jinja {
    environment: Arc<Environment<'static>>,
}

impl Jinja {
    /// `environment` has the caller's own options and functions.
    pub fn new(source: &str, mut environment: Environment<'static>) -> Result<Self, Error> {
        if source.len() > MAX_SOURCE_BYTES {
            let size = source.len();
            return Err(Error::Template(format!("it has {size} bytes, above the limit of {MAX_SOURCE_BYTES}")));
        }
        environment.set_fuel(Some(STEPS));
        python::imitate(&mut environment);
        // Jinja reads any line end as \n.
        let source = source.replace("\r\n", "\n");
        check_chains(&source)?;
        // Compiling evaluates constant expressions, so it needs the limits too.
        sandbox::run(move || {
            environment.add_template_owned(NAME, source).map_err(explain)?;
            Ok(Self { environment: environment.into() })
        })
    }

    /// The names that it takes from its caller, in alphabetical order.
    pub fn variables(&self) -> Result<Vec<String>, Error> {
        let environment = self.environment.clone();
        sandbox::run(move || {
            let mut names =
                Vec::from_iter(environment.get_template(NAME).map_err(explain)?.undeclared_variables(false));
            names.retain(|name| environment.globals().all(|(global, _)| global != name));
            names.sort();
            Ok(names)
        })
    }

    pub fn render(&self, variables: Map<String, Json>) -> Result<String, Error> {
        let environment = self.environment.clone();
        sandbox::run(move || {
            let mut out = Bounded(Vec::new());
            let template = environment.get_template(NAME).map_err(explain)?;
            template.render_captured_to(value_of(&variables.into()), &mut out).map_err(explain)?;
            Ok(String::from_utf8(out.0).expect("templates write strings"))
        })
    }
}

fn value_of(json: &Json) -> Value {
    match (json, crate::json::long_integer(json)) {
        (Json::Array(items), _) => items.iter().map(value_of).collect(),
        (Json::Object(fields), _) => fields.iter().map(|(key, field)| (key.as_str(), value_of(field))).collect(),
        (_, Some(digits)) => digits.parse::<i128>().map_or_else(|_| digits.into(), Value::from),
        (scalar, None) => Value::from_serialize(scalar),
    }
}

fn check_chains(source: &str) -> Result<(), Error> {
    let mut words_in_tag = 0;
    let mut elifs = 0;
    // Compiling reports a syntax error, with its place.
    for (lexeme, _) in machinery::tokenize(source, false, Default::default(), Default::default()).map_while(Result::ok)
    {
        match lexeme {
            Lexeme::VariableEnd | Lexeme::BlockEnd => words_in_tag = 0,
            Lexeme::Ident("elif") => elifs += 1,
            _ => words_in_tag += 1,
        }
        if words_in_tag > MAX_WORDS_IN_TAG {
            return Err(Error::Template(format!("one tag has more than {MAX_WORDS_IN_TAG} words and operators")));
        }
        if elifs > MAX_ELIFS {
            return Err(Error::Template(format!("it has more than {MAX_ELIFS} elif tags")));
        }
    }
    Ok(())
}

fn explain(error: minijinja::Error) -> Error {
    Error::Template(match error.kind() {
        ErrorKind::OutOfFuel => format!("it was stopped after {STEPS} steps, and may never end"),
        ErrorKind::WriteFailure => format!("it wrote more than {MAX_OUTPUT_BYTES} bytes"),
        _ => error.to_string(),
    })
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
