//! The user's rows or running text, as passages.

use std::collections::BTreeMap;
use std::path::Path;

use calibrate::Passage;
use dataset::{Answers, Format, Recipe};
use engine::{Access, Engine, JsonRow, Prompt, Token};
use text::Encoding;
use xxhash_rust::xxh3::xxh3_64;

use super::options::Calibration;
use crate::data_file::DataFile;
use crate::errors::{Context, Result};
use crate::{rows, texts};

/// Running text is cut into passages of this many tokens.
const CHUNK_TOKENS: usize = 512;
/// No row has fewer tokens than this, so there is no use in keeping more rows than that allows.
const LEAST_ROW_TOKENS: usize = 4;

/// What a file holds, of which nothing has been tokenized.
pub(super) enum Material {
    Text(String),
    /// A choice from the whole file, without repeats, in an order that does not depend on the file's.
    Rows(Vec<Example>),
}

pub(super) struct Example {
    place: String,
    row: JsonRow,
    answer: Option<String>,
}

impl Material {
    /// Any row that cannot be read is an error.
    pub fn read(path: &Path, calibration: &Calibration, access: &Access) -> Result<Self> {
        let Calibration { template, expect, settings, reading, .. } = calibration;
        if Format::of(path) == Format::Text && template.is_none() && expect.is_none() {
            let text = dataset::running_text(texts::open(path, access)?, reading)
                .context(|| format!("{} cannot be read", path.display()))?;
            return Ok(Self::Text(texts::text_of(text, &path.to_string_lossy())?.replace("\r\n", "\n")));
        }
        let answers = expect.clone().map_or(Answers::AsInTraining, Answers::Under);
        let answered = rows::recipe(template.as_deref(), settings, answers)?;
        let unanswered = rows::recipe(template.as_deref(), settings, Answers::None)?;
        let running = Recipe::new(Some("{{ text }}"), Answers::None)?;
        let most_rows = (calibration.tokens.saturating_add(calibration.held_out_tokens())).div_ceil(LEAST_ROW_TOKENS);
        let mut kept = BTreeMap::new();
        DataFile::new(path, if expect.is_some() { &answered } else { &unanswered }, reading, access).survey(
            |entry| {
                let has = |key: &str| entry.values().keys().any(|own| own.eq_ignore_ascii_case(key));
                let example = match answered.make(entry, true) {
                    // Calls have no one spelling, so the chat template writes them.
                    example if example.is_answer_a_call => unanswered.make(entry, true),
                    example if expect.is_some() || has("completion") || entry.ends_with_answer() => example,
                    _ if template.is_none()
                        && has("text")
                        && !has("prompt")
                        && !has("messages")
                        && !has("conversations") =>
                    {
                        running.make(entry, true)
                    }
                    _ => unanswered.make(entry, true),
                };
                let place = format!("{}, {}", path.display(), entry.place());
                let row = example.row.context(|| &place)?;
                let prompt = match &row.prompt {
                    Prompt::Messages(messages) => text::json::to_string(messages),
                    Prompt::Text(text) => text.clone(),
                    _ => String::new(),
                };
                let pair = row.settings.get("text_pair").and_then(|pair| pair.as_str());
                let hash = xxh3_64(
                    [&prompt, "\0", pair.or(example.answer.as_deref()).unwrap_or_default()].concat().as_bytes(),
                );
                kept.entry(hash).or_insert(Example { place, row, answer: example.answer });
                if kept.len() > most_rows {
                    kept.pop_last();
                }
                Ok(())
            },
        )?;
        Ok(Self::Rows(kept.into_values().collect()))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.trim().is_empty(),
            Self::Rows(rows) => rows.is_empty(),
        }
    }

    /// Passages of about `tokens` in all, or as many as there are.
    pub fn passages(self, engine: &Engine, tokens: usize, access: &Access) -> Result<Vec<Passage>> {
        let examples = match self {
            Self::Text(text) => return chunks(&text, engine),
            Self::Rows(examples) => examples,
        };
        let mut passages = Vec::new();
        let mut total = 0;
        for Example { place, mut row, answer } in examples {
            if total >= tokens {
                break;
            }
            // The adapters are merged already.
            row.adapters = None;
            let row = rows::open(row, engine, Path::new(""), access);
            total += passages.push_mut(row.and_then(|row| engine.passage(row, answer)).context(|| place)?).tokens();
        }
        Ok(passages)
    }
}

/// Each has the tokens around it that a prompt has. Their order mixes all parts of the text.
fn chunks(text: &str, engine: &Engine) -> Result<Vec<Passage>> {
    let encode = |text, bos, eos| engine.tokenizer().encode(text, Encoding { bos, eos, parse_special: false });
    let (before, after) = (encode("", true, false)?, encode("", false, engine.model().looks_ahead())?);
    let size = CHUNK_TOKENS.min(engine.model().trained_context().unwrap_or(usize::MAX));
    let tokens = encode(text, false, false)?;
    let passage = |chunk: &[Token]| Passage::new([&before[..], chunk, &after].concat(), Vec::new());
    let mut passages: Vec<_> =
        tokens.chunks(size.saturating_sub(before.len() + after.len()).max(1)).map(passage).collect();
    passages.sort_by_cached_key(|passage| xxh3_64(format!("{:?}", passage.prompt).as_bytes()));
    passages.dedup();
    Ok(passages)
}
