//! Interactive use: `-cnv` talks through the chat template, and `-i` takes turns at one raw text.

use std::io::{BufRead, BufReader, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::{Map, json};
use text::Encoding;

use super::generate::explain;
use crate::args::RunArgs;
use crate::engine::Engine;
use crate::exit::Exit;
use crate::files::print;
use crate::record::Record;
use crate::row::{Prompt, Row};
use crate::{log, signals};

#[derive(clap::Args)]
#[group(id = "interactive-flags")]
#[command(next_help_heading = "Chat")]
pub struct Args {
    /// Chat in the terminal; Ctrl-C stops an answer, /clear starts afresh, Ctrl-D ends
    #[arg(long, conflicts_with = "batch")]
    pub conversation: bool,
    /// Continue the prompt, then take turns adding to the same raw text
    #[arg(short, long, conflicts_with = "batch")]
    interactive: bool,
    /// The same, but wait for input before generating
    #[arg(long, conflicts_with = "batch")]
    interactive_first: bool,
    /// Text put before each input
    #[arg(long, value_name = "TEXT")]
    in_prefix: Option<String>,
    /// Text put after each input
    #[arg(long, value_name = "TEXT")]
    in_suffix: Option<String>,
}

impl Args {
    pub fn is_interactive(&self) -> bool {
        self.conversation || self.interactive || self.interactive_first
    }

    pub fn has_affixes(&self) -> bool {
        self.in_prefix.is_some() || self.in_suffix.is_some()
    }
}

pub fn run(args: &RunArgs, mut engine: Engine) -> Result<()> {
    let (flags, settings) = (&args.setup.prompt, engine.resolver.resolve(&Map::new(), Path::new(""))?);
    let templated = args.chat.conversation || settings.is_chat();
    if templated {
        engine.template(&settings)?;
    }
    let [prefix, suffix] =
        [&args.chat.in_prefix, &args.chat.in_suffix].map(|affix| flags.unescaped(affix.as_deref().unwrap_or_default()));
    let (prefix, suffix) = (prefix?, suffix?);
    let empty = if templated { Prompt::Messages(Vec::new()) } else { Prompt::Tokens(Vec::new()) };
    let (mut history, mut first, mut input) = (empty.clone(), flags.given()?, Input::new()?);
    if !templated && let Some(text) = first.take_if(|_| args.chat.interactive_first) {
        history = with_turn(&engine, &history, &text)?;
    }
    let mut failures = 0;
    loop {
        let line_end = if templated || engine.model.decoder_start().is_some() { "" } else { "\n" };
        let text = match first
            .take()
            .map_or_else(|| input.read().map(|line| line.map(Err)), |text| Ok(Some(Ok(text))))?
        {
            None => break,
            Some(Ok(prompt)) => prompt,
            Some(Err(line)) if line == "/clear" => {
                history = empty.clone();
                continue;
            }
            // In raw text, an empty line lets the model go on.
            Some(Err(line)) if line.is_empty() && matches!(&history, Prompt::Tokens(tokens) if !tokens.is_empty()) => {
                line
            }
            Some(Err(line)) if line.is_empty() => continue,
            Some(Err(line)) => format!("{prefix}{line}{line_end}{suffix}"),
        };
        let prompt = with_turn(&engine, &history, &text)?;
        match engine.prepare(&Row::new(prompt.clone()), Path::new(""), rand::random) {
            Ok(prepared) => {
                explain(args, &engine, &prepared);
                let record = engine.run(prepared, |text| if args.json { Ok(()) } else { print(text) })?;
                print(if args.json { record.to_line() } else { "\n".into() })?;
                if let Some(warning) = record.warning().or(record.error.clone()) {
                    log::always(format_args!("[{warning}]"));
                }
                failures += usize::from(record.error.is_some() && !signals::is_interrupted());
                // T5 answers each input by itself.
                history =
                    if engine.model.decoder_start().is_some() { empty.clone() } else { with_answer(prompt, record) };
            }
            Err(error) if error.is::<Exit>() => return Err(error),
            Err(error) => {
                log::always(format_args!("error: {error:#} (that input was dropped; /clear empties the context)"));
                failures += 1;
            }
        }
        if !signals::resume() {
            return Err(Exit::Interrupted.into());
        }
    }
    anyhow::ensure!(failures == 0 || std::io::stdin().is_terminal(), "{failures} of the inputs failed");
    Ok(())
}

fn with_turn(engine: &Engine, history: &Prompt, text: &str) -> Result<Prompt> {
    Ok(match history {
        Prompt::Messages(messages) => {
            Prompt::Messages([&messages[..], &[json!({"role": "user", "content": text})]].concat())
        }
        Prompt::Tokens(tokens) if !tokens.is_empty() => Prompt::Tokens(
            [&tokens[..], &engine.tokenizer.encode(text, Encoding { bos: false, ..Encoding::PROMPT })?].concat(),
        ),
        _ => Prompt::Tokens(engine.tokenizer.encode(text, Encoding::PROMPT)?),
    })
}

fn with_answer(prompt: Prompt, record: Record) -> Prompt {
    match prompt {
        Prompt::Messages(mut messages) => {
            messages.push(json!({"role": "assistant", "content": record.text}));
            Prompt::Messages(messages)
        }
        _ => Prompt::Tokens([record.prompt_tokens, record.tokens].concat()),
    }
}

/// Lines from a terminal, with editing and history, or from a pipe.
enum Input {
    Terminal(Box<DefaultEditor>),
    Pipe(Box<dyn Iterator<Item = (usize, std::io::Result<String>)>>),
}

impl Input {
    fn new() -> Result<Self> {
        if !std::io::stdin().is_terminal() {
            return Ok(Self::Pipe(Box::new((1..).zip(BufReader::new(text::decoded(std::io::stdin())).lines()))));
        }
        // Editing happens on the terminal itself, so that stdout holds only the answers.
        let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true).build();
        Ok(Self::Terminal(DefaultEditor::with_config(config)?.into()))
    }

    /// `None` at the end. A final backslash joins the next line.
    fn read(&mut self) -> Result<Option<String>> {
        let (mut text, mut warned) = (String::new(), false);
        loop {
            let line = match self {
                Self::Pipe(lines) => lines
                    .next()
                    .map(|(number, line)| line.with_context(|| format!("line {number} of stdin")))
                    .transpose()?,
                Self::Terminal(editor) => match editor.readline(if text.is_empty() { "> " } else { "  " }) {
                    Err(ReadlineError::Eof) => None,
                    Err(ReadlineError::Interrupted) if warned => return Err(Exit::Interrupted.into()),
                    // It may have been meant for an answer that had just ended.
                    Err(ReadlineError::Interrupted) => {
                        log::always(format_args!("[Ctrl-C again, or Ctrl-D, ends the program]"));
                        (text, warned) = (String::new(), true);
                        continue;
                    }
                    line => Some(line?),
                },
            };
            let Some(line) = line else { return Ok(Some(text).filter(|text| !text.is_empty())) };
            match line.strip_suffix('\\') {
                Some(part) => text += &format!("{part}\n"),
                None => return Ok(Some(text + &line)),
            }
        }
    }
}
