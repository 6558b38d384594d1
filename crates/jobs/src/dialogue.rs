//! Turns that build on each other: through the chat template, or at one raw text.

use engine::{Engine, PartialSettings, Prompt, Record, Row};
use serde_json::json;
use text::Encoding;

use crate::errors::Result;

/// The turns so far between a user and a model.
pub struct Dialogue {
    engine: Engine,
    /// Messages with the chat template, and else tokens.
    history: Prompt,
}

impl Dialogue {
    /// It goes through the chat template if it `is_chat`, or if the engine's settings ask for that.
    pub fn new(engine: Engine, is_chat: bool) -> Result<Self> {
        engine.model().check_generates()?;
        if is_chat || engine.settings().resolve(&PartialSettings::default())?.is_chat() {
            engine.check_chat_template()?;
            return Ok(Self { engine, history: Prompt::Messages(Vec::new()) });
        }
        Ok(Self { engine, history: Prompt::Tokens(Vec::new()) })
    }

    /// Whether it goes through the chat template.
    pub fn is_chat(&self) -> bool {
        matches!(self.history, Prompt::Messages(_))
    }

    /// Whether it is a raw text that the model could go on with by itself.
    pub fn can_go_on(&self) -> bool {
        matches!(&self.history, Prompt::Tokens(tokens) if !tokens.is_empty())
    }

    /// What ends a line that the user has typed.
    pub fn line_end(&self) -> &'static str {
        if self.is_chat() || self.engine.model().has_encoder() { "" } else { "\n" }
    }

    /// Forgets all turns.
    pub fn clear(&mut self) {
        self.history = if self.is_chat() { Prompt::Messages(Vec::new()) } else { Prompt::Tokens(Vec::new()) };
    }

    /// The row that answers the user's `text`.
    pub fn row(&self, text: &str) -> Result<Row> {
        let mut history = self.history.clone();
        if let Prompt::Messages(messages) = &mut history {
            messages.push(json!({"role": "user", "content": text}));
        } else if let Prompt::Tokens(tokens) = &mut history {
            let encoding = Encoding { bos: tokens.is_empty(), ..Encoding::PROMPT };
            tokens.extend(self.engine.tokenizer().encode(text, encoding)?);
        }
        let mut row = Row::new(history);
        row.purpose = Some(engine::Purpose::Generate);
        Ok(row)
    }

    /// Adds the user's `text`, and the model's `answer` to it if there is one.
    pub fn add(&mut self, text: &str, answer: Option<&Record>) -> Result<()> {
        self.history = self.row(text)?.prompt;
        match (&mut self.history, answer) {
            // An encoder-decoder answers each input by itself.
            (_, Some(_)) if self.engine.model().has_encoder() => self.clear(),
            (Prompt::Messages(messages), Some(answer)) => {
                messages.push(answer.message.clone().unwrap_or_default().to_json())
            }
            (Prompt::Tokens(tokens), Some(answer)) => *tokens = [&answer.prompt_tokens[..], &answer.tokens].concat(),
            _ => {}
        }
        Ok(())
    }
}
