//! Looks at the first rows, so that a prompt in the wrong form does not pass for a bad model.

use engine::{AdapterChoice, Message, Prompt, Row};

use crate::data_file::DataFile;
use crate::errors::Result;
use crate::notes;
use crate::rows::RowMaker;

const ROWS: usize = 6;
/// The other form must make each right answer likelier, and on average by this much in log-probability.
const TELLING_GAIN: f32 = 2.0;

/// The first rows that can be made, each with its right answer.
pub(super) struct FirstRows<'a> {
    maker: &'a RowMaker<'a>,
    rows: Vec<(Row, String)>,
}

impl<'a> FirstRows<'a> {
    pub fn read(maker: &'a RowMaker, file: &DataFile, adapters: &Option<Vec<AdapterChoice>>) -> Result<Self> {
        let mut rows = Vec::new();
        file.read(|entry| {
            let example = maker.example(&entry);
            let row = example.row.and_then(|written| maker.row(written, &entry, example.batch_line.as_ref()));
            if let (Ok(mut row), Some(answer)) = (row, example.answer) {
                row.adapters = adapters.clone();
                rows.push((row, answer));
            }
            entry.ordinal < ROWS
        })?;
        Ok(Self { maker, rows })
    }

    /// The first prompt as the model sees it, with its special tokens.
    pub fn first_prompt(&self) -> Option<String> {
        let prepared = self.maker.engine.prepare(self.rows.first()?.0.clone()).ok()?;
        let tokens = prepared.record().prompt_tokens.iter();
        Some(
            String::from_utf8_lossy(&Vec::from_iter(tokens.flat_map(|&token| prepared.tokenizer().bytes(token))))
                .into(),
        )
    }

    fn logprob(&self, (row, answer): &(Row, String), is_chat: bool) -> Option<f32> {
        let Prompt::Text(prompt) = &row.prompt else { return None };
        let gap = if is_chat || prompt.ends_with(char::is_whitespace) { "" } else { " " };
        let mut row = row.clone();
        row.settings = row.settings.for_scoring(vec![format!("{gap}{}", answer.trim_start())]);
        row.settings.chat = Some(is_chat);
        Some(self.maker.engine.complete(row).ok()?.continuations?[0].logprob)
    }

    /// Warns if the right answers are far likelier with the chat template, or without it, than as they are asked for.
    pub fn check_form(&self) {
        let RowMaker { engine, access, .. } = self.maker;
        let Some(Ok(settings)) = self.rows.first().map(|(row, _)| engine.settings().resolve(&row.settings)) else {
            return;
        };
        let is_chat = settings.is_chat();
        let mut total = 0.0;
        for row in &self.rows {
            // Without a template, the first of these fails at once.
            match self.logprob(row, !is_chat).and_then(|other| Some(other - self.logprob(row, is_chat)?)) {
                Some(gain) if gain > 0.0 => total += gain,
                _ => return,
            }
        }
        if total > TELLING_GAIN * self.rows.len() as f32 {
            let advice = if is_chat {
                "without {chat}; was the model tuned on plain text?"
            } else {
                "with {chat}; was the model tuned on chats?"
            };
            notes::note(
                access,
                &Message::plain("warning: the first rows' right answers are far likelier ").and(advice),
            );
        }
    }
}
