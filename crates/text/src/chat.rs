//! Chat templates, rendered as transformers renders them.

use std::io::{self, Write};
use std::sync::Arc;

use minijinja::machinery::{self, Token as Lexeme};
use minijinja::{Environment, ErrorKind, Value};
use regex::Regex;
use serde_json::{Map, Value as Json, json};

use crate::literal::LiteralMarks;
use crate::{Encoding, Error, Token, Tokenizer, python, sandbox};

/// Real templates take a few hundred steps for each message.
const STEPS: u64 = 2_000_000;
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// minijinja compiles a chain of operators or of `elif`s by recursion, and in quadratic time.
const MAX_WORDS_IN_TAG: usize = 5000;
const MAX_ELIFS: usize = 2000;

/// A compiled Jinja template that turns a conversation into a prompt.
pub struct ChatTemplate {
    environment: Arc<Environment<'static>>,
}

impl ChatTemplate {
    /// Compiles `source`, which may use the tokenizer's special tokens.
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
        check_chains(&source)?;
        // Compiling evaluates constant expressions, so it needs the limits too.
        sandbox::run(move || {
            environment.add_template_owned("template", source).map_err(explain)?;
            Ok(Self { environment: environment.into() })
        })
    }

    /// The prompt for the assistant's next turn. `arguments` are further variables, such as `enable_thinking`.
    pub fn render(&self, messages: &[Json], arguments: &Map<String, Json>) -> Result<String, Error> {
        let defaults = [("add_generation_prompt", true.into()), ("tools", Json::Null), ("documents", Json::Null)];
        let mut variables: Map<_, _> = defaults.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        variables.extend(arguments.clone());
        variables.insert("messages".into(), messages.into());
        let environment = self.environment.clone();
        sandbox::run(move || {
            let mut out = Bounded(Vec::new());
            let template = environment.get_template("template").map_err(explain)?;
            template.render_captured_to(&variables, &mut out).map_err(explain)?;
            Ok(String::from_utf8(out.0).expect("templates write strings"))
        })
    }

    /// The tokens of that prompt. Where a message spells a token that this template marks turns with, it stays text.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Json],
        arguments: &Map<String, Json>,
    ) -> Result<Vec<Token>, Error> {
        let rendered = self.render(messages, arguments)?;
        let mut spelled = Vec::new();
        let mut messages = messages.to_vec();
        for message in &mut messages {
            for_each_string(message, &mut |text| {
                spelled.extend(tokenizer.added.spellings(text).map(|(token, _)| token))
            });
        }
        let markers = if spelled.is_empty() { Vec::new() } else { self.turn_markers(tokenizer, arguments) };
        if !spelled.iter().any(|token| markers.contains(token)) {
            return tokenizer.encode(&rendered, Encoding::PROMPT);
        }
        let marks = LiteralMarks::absent_from(&rendered)?;
        for message in &mut messages {
            for_each_string(message, &mut |text| {
                let spellings = tokenizer.added.spellings(text).filter(|(token, _)| markers.contains(token));
                *text = marks.insert(text, spellings.map(|(_, span)| span));
            });
        }
        let (text, places) = marks.remove(&self.render(&messages, arguments)?);
        tokenizer.encode_except(&text, Encoding::PROMPT, |span| {
            places.get(places.partition_point(|&place| place < span.start)).is_some_and(|place| span.contains(place))
        })
    }

    /// The added tokens that the template writes around plain messages. Templates refuse some orders of roles, so
    /// several are tried.
    fn turn_markers(&self, tokenizer: &Tokenizer, arguments: &Map<String, Json>) -> Vec<Token> {
        let conversations: [&[&str]; 4] = [
            &["user"],
            &["user", "assistant", "user"],
            &["system", "user", "assistant", "user"],
            &["user", "assistant", "tool", "assistant", "user"],
        ];
        // The opening of the next turn may hold `<think>`, and a tool's result `<tool_response>`. Neither marks a turn.
        let mut arguments = arguments.clone();
        arguments.insert("add_generation_prompt".into(), false.into());
        let mut markers = Vec::new();
        for roles in conversations {
            let messages: Vec<_> = roles.iter().map(|role| json!({"role": role, "content": "a"})).collect();
            let rendered = self.render(&messages, &arguments).unwrap_or_default();
            for (token, span) in tokenizer.added.spellings(&rendered) {
                let is_blank = rendered[span].trim().is_empty();
                if !is_blank && (tokenizer.is_special(token) || !roles.contains(&"tool")) {
                    markers.push(token);
                }
            }
        }
        markers
    }
}

fn for_each_string(value: &mut Json, visit: &mut impl FnMut(&mut String)) {
    match value {
        Json::String(text) => visit(text),
        Json::Array(items) => items.iter_mut().for_each(|item| for_each_string(item, visit)),
        Json::Object(fields) => fields.values_mut().for_each(|field| for_each_string(field, visit)),
        _ => {}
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
