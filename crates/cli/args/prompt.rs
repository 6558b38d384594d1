//! Where the prompt comes from.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;

use crate::exit::{Result, usage};
use crate::input;

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Prompt")]
pub struct PromptArgs {
    /// The prompt, with the escapes \n \r \t \' \" \\ and \xNN
    #[arg(short, long, value_name = "TEXT", overrides_with = "file")]
    pub prompt: Option<String>,
    /// A file whose text is the prompt, less one final newline; - is stdin
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Take backslashes in -p, -sys, --template, continuations and stop strings literally
    #[arg(long, overrides_with = "escape")]
    pub no_escape: bool,
    #[arg(short, long, hide = true)]
    escape: bool,
}

impl PromptArgs {
    pub fn is_given(&self) -> bool {
        self.prompt.is_some() || self.file.is_some()
    }

    /// The prompt from a flag, if there is one.
    pub fn given(&self) -> Result<Option<String>> {
        match (&self.prompt, &self.file) {
            (Some(text), _) => self.unescaped(text).map(Some),
            (None, file) => file.as_deref().map(input::read_prompt).transpose(),
        }
    }

    /// The prompt from a flag, or else from a pipe.
    pub fn read(&self) -> Result<String> {
        match self.given()? {
            Some(text) => Ok(text),
            None if std::io::stdin().is_terminal() => {
                Err(usage("no prompt was given; use -p TEXT or -f FILE, or chat with -cnv"))
            }
            None => input::read_prompt(Path::new("-")),
        }
    }

    pub fn unescaped(&self, text: &str) -> Result<String> {
        if self.no_escape { Ok(text.into()) } else { unescape(text) }
    }
}

/// A backslash that starts no known escape stays as it is.
fn unescape(text: &str) -> Result<String> {
    let mut rest = text.as_bytes();
    let mut out = Vec::new();
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    while let [first, ..] = rest {
        let (byte, length) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', literal @ (b'\\' | b'\'' | b'"'), ..] => (*literal, 2),
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map_or((b'\\', 1), |(high, low)| ((16 * high + low) as u8, 4))
            }
            _ => (*first, 1),
        };
        out.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8(out).map_err(|error| {
        usage(format!(
            "the \\x escapes make invalid UTF-8 at byte {}; fix them, or use --no-escape",
            error.utf8_error().valid_up_to()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::unescape;

    #[test]
    fn escapes_are_those_of_llama_cpp() {
        assert_eq!(unescape(r#"a\nb\t\\n\"\xc3\xa9 \d \xZZ \"#).unwrap(), "a\nb\t\\n\"é \\d \\xZZ \\");
        assert!(unescape(r"\xff").is_err());
    }
}
