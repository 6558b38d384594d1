//! Chat templates, rendered as transformers renders them.

use std::io::{self, Write};

use minijinja::{Environment, ErrorKind, Value};
use regex::Regex;
use serde_json::{Map, Value as Json};

use crate::{Error, Tokenizer, python};

/// Real templates take a few hundred steps for each message.
const STEPS: u64 = 2_000_000;
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_OUTPUT_BYTES: usize = 64 << 20;

pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    pub fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, Error> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Error::Template(format!(
                "it has {} bytes, above the limit of {MAX_SOURCE_BYTES}",
                source.len()
            )));
        }
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(STEPS));
        python::imitate(&mut environment);
        environment.add_function("raise_exception", |message: String| Err::<Value, _>(python::error(message)));
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(python::error)
        });
        let named = [
            ("bos", tokenizer.bos()),
            ("eos", tokenizer.eos()),
            ("unk", tokenizer.unknown()),
            ("pad", tokenizer.padding()),
        ];
        for (name, piece) in named.into_iter().filter_map(|(name, token)| Some((name, tokenizer.piece(token?)?))) {
            environment.add_global(format!("{name}_token"), piece);
        }
        // transformers' own tag only marks the assistant's text for training. Jinja reads any line end as \n.
        let marks = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("a valid pattern");
        let source = marks.replace_all(source, "${1}with${2}").replace("\r\n", "\n");
        environment.add_template_owned("template", source).map_err(explain)?;
        Ok(Self { environment })
    }

    /// The prompt for the assistant's next turn. `arguments` are further variables, such as `enable_thinking`.
    pub fn render(&self, messages: &[Json], arguments: &Map<String, Json>) -> Result<String, Error> {
        let defaults = [("add_generation_prompt", true.into()), ("tools", Json::Null), ("documents", Json::Null)];
        let mut variables: Map<_, _> = defaults.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        variables.extend(arguments.clone());
        variables.insert("messages".into(), messages.into());
        let mut out = Bounded(Vec::new());
        self.environment
            .get_template("template")
            .and_then(|template| template.render_captured_to(&variables, &mut out).map(drop))
            .map_err(explain)?;
        Ok(String::from_utf8(out.0).expect("templates write strings"))
    }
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
