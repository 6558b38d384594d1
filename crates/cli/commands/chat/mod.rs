//! Interactive use: `-cnv` talks through the chat template, and `-i` takes turns at one raw text.

mod input;

use std::io::IsTerminal;

use anyhow::{Result, bail};
use engine::{Engine, PartialSettings, Prompt, Record, Row, SettingLayers};
use serde_json::json;
use text::Encoding;

use self::input::Input;
use crate::args::RunArgs;
use crate::exit::{self, Exit};
use crate::stdout::print;
use crate::{explain, foreground, log, signals, spelling};

const HELP: &str = "\
/clear  starts afresh
/exit   ends the program, as Ctrl-D does
/help   shows this
Ctrl-C stops an answer, and a backslash at the end of a line continues it.";

struct Chat<'a> {
    args: &'a RunArgs,
    engine: Engine,
    uses_template: bool,
    /// The turns so far: messages with the template, and else tokens.
    history: Prompt,
    failures: usize,
}

pub fn run(args: &RunArgs, settings: SettingLayers) -> Result<()> {
    let engine = args.setup.model.builder()?.settings(settings).load()?;
    let uses_template = args.chat.conversation || engine.settings().resolve(&PartialSettings::default())?.is_chat();
    if uses_template {
        engine.check_chat_template()?;
    }
    let flags = &args.setup.prompt;
    let prefix = flags.unescaped(args.chat.in_prefix.as_deref().unwrap_or_default())?;
    let suffix = flags.unescaped(args.chat.in_suffix.as_deref().unwrap_or_default())?;
    let line_end = if uses_template || engine.model().has_encoder() { "" } else { "\n" };
    let opening = flags.given()?;
    let mut input = Input::new()?;
    let mut chat = Chat { args, engine, uses_template, history: empty_history(uses_template), failures: 0 };

    match opening {
        Some(text) if args.chat.interactive_first && !uses_template => chat.history = chat.history_with(&text)?,
        Some(text) => chat.answer(&text)?,
        None => {}
    }
    while let Some(line) = input.read()? {
        if line == "/clear" {
            chat.history = empty_history(uses_template);
        } else if line == "/help" {
            log::always(format_args!("{HELP}"));
        } else if line == "/exit" {
            break;
        } else if !line.is_empty() {
            chat.answer(&format!("{prefix}{line}{line_end}{suffix}"))?;
        } else if matches!(&chat.history, Prompt::Tokens(tokens) if !tokens.is_empty()) {
            // In raw text, an empty line lets the model go on.
            chat.answer("")?;
        }
    }
    if chat.failures > 0 && !std::io::stdin().is_terminal() {
        bail!("{} of the inputs failed", chat.failures);
    }
    Ok(())
}

fn empty_history(uses_template: bool) -> Prompt {
    if uses_template { Prompt::Messages(Vec::new()) } else { Prompt::Tokens(Vec::new()) }
}

impl Chat<'_> {
    fn answer(&mut self, text: &str) -> Result<()> {
        let prompt = self.history_with(text)?;
        match self.engine.prepare(Row::new(prompt.clone())).map_err(anyhow::Error::from) {
            Ok(prepared) => {
                explain::before_running(self.args, &self.engine, &prepared);
                let show = |text: &str| if self.args.json { Ok(()) } else { print(text) };
                let record = foreground::run(&self.engine, prepared, show)?;
                self.report(&record)?;
                self.remember(prompt, record);
            }
            Err(error) if exit::is_wrong_usage(&error) => return Err(error),
            Err(error) => {
                let cause = spelling::describe(&error, spelling::as_flag);
                log::always(format_args!("error: {cause} (that input was dropped; /clear empties the context)"));
                self.failures += 1;
            }
        }
        if signals::resume() { Ok(()) } else { Err(Exit::Interrupted.into()) }
    }

    fn report(&mut self, record: &Record) -> Result<()> {
        print(if self.args.json { record.to_line() } else { "\n".into() })?;
        let warning = record.warning().map(|warning| warning.spelled(spelling::as_flag));
        if let Some(problem) = warning.as_ref().or(record.error.as_ref()) {
            log::always(format_args!("[{problem}]"));
        }
        if record.error.is_some() && !signals::is_interrupted() {
            self.failures += 1;
        }
        Ok(())
    }

    /// The history, followed by the user's `text`.
    fn history_with(&self, text: &str) -> Result<Prompt> {
        let mut history = self.history.clone();
        if let Prompt::Messages(messages) = &mut history {
            messages.push(json!({"role": "user", "content": text}));
        } else if let Prompt::Tokens(tokens) = &mut history {
            let encoding = Encoding { bos: tokens.is_empty(), ..Encoding::PROMPT };
            tokens.extend(self.engine.tokenizer().encode(text, encoding)?);
        }
        Ok(history)
    }

    fn remember(&mut self, prompt: Prompt, answer: Record) {
        self.history = match prompt {
            // An encoder-decoder answers each input by itself.
            _ if self.engine.model().has_encoder() => empty_history(self.uses_template),
            Prompt::Messages(mut messages) => {
                messages.push(json!({"role": "assistant", "content": answer.text}));
                Prompt::Messages(messages)
            }
            _ => Prompt::Tokens([answer.prompt_tokens, answer.tokens].concat()),
        };
    }
}
