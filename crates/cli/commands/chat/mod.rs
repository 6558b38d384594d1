//! Interactive use: `-cnv` talks through the chat template, and `-i` takes turns at one raw text.

mod input;

use std::io::IsTerminal;

use engine::{Engine, Error, Record};
use jobs::{Dialogue, Setup};

use self::input::Input;
use crate::args::RunArgs;
use crate::exit::Result;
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
    dialogue: Dialogue,
    failures: usize,
}

pub fn run(args: &RunArgs, setup: &Setup) -> Result<()> {
    let engine = setup.load()?;
    let dialogue = Dialogue::new(engine.clone(), args.chat.conversation)?;
    let flags = &args.setup.prompt;
    let prefix = flags.unescaped(args.chat.in_prefix.as_deref().unwrap_or_default())?;
    let suffix = flags.unescaped(args.chat.in_suffix.as_deref().unwrap_or_default())?;
    let line_end = dialogue.line_end();
    let opening = flags.given()?;
    let mut input = Input::new()?;
    let mut chat = Chat { args, engine, dialogue, failures: 0 };

    match opening {
        Some(text) if args.chat.interactive_first && !chat.dialogue.is_chat() => chat.dialogue.add(&text, None)?,
        Some(text) => chat.answer(&text)?,
        None => {}
    }
    while let Some(line) = input.read()? {
        match line.as_str() {
            "/clear" => chat.dialogue.clear(),
            "/help" => log::always(format_args!("{HELP}")),
            "/exit" => break,
            "" if chat.dialogue.can_go_on() => chat.answer("")?,
            "" => {}
            _ => chat.answer(&format!("{prefix}{line}{line_end}{suffix}"))?,
        }
    }
    if chat.failures > 0 && !std::io::stdin().is_terminal() {
        return Err(Error::Input(format!("{} of the inputs failed", chat.failures)));
    }
    Ok(())
}

impl Chat<'_> {
    fn answer(&mut self, text: &str) -> Result<()> {
        match self.engine.prepare(self.dialogue.row(text)?) {
            Ok(prepared) => {
                explain::before_running(self.args, &self.engine, &prepared);
                let show = |text: &str| if self.args.json { Ok(()) } else { print(text) };
                let record = foreground::run(&self.engine, prepared, show)?;
                self.report(&record)?;
                self.dialogue.add(text, Some(&record))?;
            }
            Err(error) if error.is_wrong_usage() => return Err(error),
            Err(error) => {
                let cause = error.spelled(spelling::as_flag);
                log::always(format_args!("error: {cause} (that input was dropped; /clear empties the context)"));
                self.failures += 1;
            }
        }
        if signals::resume() { Ok(()) } else { Err(Error::Interrupted) }
    }

    fn report(&mut self, record: &Record) -> Result<()> {
        print(if self.args.json { record.to_line() } else { "\n".into() })?;
        let warning = record.warning().map(|warning| warning.spelled(spelling::as_flag));
        if let Some(problem) = warning.or(record.cause().map(|cause| cause.spelled(spelling::as_flag))) {
            log::always(format_args!("[{problem}]"));
        }
        if record.error.is_some() && !signals::is_interrupted() {
            self.failures += 1;
        }
        Ok(())
    }
}
