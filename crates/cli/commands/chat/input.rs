//! The lines that a user types or pipes in.

use std::io::{self, BufRead, BufReader, IsTerminal};

use engine::Error;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use crate::exit::Result;
use crate::log;

/// Lines from a terminal, with editing and history, or from a pipe.
pub enum Input {
    Terminal(Box<DefaultEditor>),
    Pipe(Box<dyn Iterator<Item = (usize, io::Result<String>)>>),
}

impl Input {
    pub fn new() -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Pipe(Box::new((1..).zip(BufReader::new(text::decoded(io::stdin())).lines()))));
        }
        // Editing happens on the terminal itself, so that stdout holds only the answers.
        let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true).build();
        Ok(Self::Terminal(DefaultEditor::with_config(config).map_err(io::Error::other)?.into()))
    }

    /// `None` at the end. A final backslash joins the next line.
    pub fn read(&mut self) -> Result<Option<String>> {
        let mut text = String::new();
        let mut warned = false;
        loop {
            let line = match self {
                Self::Pipe(lines) => lines
                    .next()
                    .map(|(number, line)| {
                        line.map_err(|error| Error::Input(format!("line {number} of stdin: {error}")))
                    })
                    .transpose()?,
                Self::Terminal(editor) => match editor.readline(if text.is_empty() { "> " } else { "  " }) {
                    Err(ReadlineError::Eof) => None,
                    Err(ReadlineError::Interrupted) if warned => return Err(Error::Interrupted),
                    // It may have been meant for an answer that had just ended.
                    Err(ReadlineError::Interrupted) => {
                        log::always(format_args!("[Ctrl-C again, or Ctrl-D, ends the program]"));
                        text = String::new();
                        warned = true;
                        continue;
                    }
                    line => Some(line.map_err(io::Error::other)?),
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
