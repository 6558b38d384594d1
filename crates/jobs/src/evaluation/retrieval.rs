//! How an embedder's records are held to the right answers: by searching passages, or by the likeness of two texts.

use std::collections::HashMap;
use std::path::Path;

use dataset::{Answers, Recipe};
use engine::{AdapterChoice, Engine, Error, Event, Prompt, Row, Task};
use eval::{Answer, Finding};
use graph::HeadConfig;
use serde_json::Value;

use super::outcome::excerpt;
use crate::data_file::DataFile;
use crate::errors::{Context, Result};
use crate::rows::RowMaker;

/// The names that sentence-transformers tries for the prompt of a passage.
const PROMPTS_OF_PASSAGES: [&str; 3] = ["document", "passage", "corpus"];
const PASSAGES_AT_ONCE: usize = 256;

/// The passages of a right answer, which is one or a JSON list of them.
fn passages_in(answer: &str) -> Vec<String> {
    serde_json::from_str(answer).unwrap_or_else(|_| vec![answer.into()])
}

pub fn embedding_in(record: &Value) -> Option<Vec<f32>> {
    record["embedding"].as_array()?.iter().map(|value| Some(value.as_f64()? as f32)).collect()
}

/// Larger for vectors that are more alike, by the measure that the model was trained for.
pub fn similarity(head: &HeadConfig, a: &[f32], b: &[f32]) -> f32 {
    let sum = |term: fn(f32, f32) -> f32| a.iter().zip(b).map(|(&a, &b)| term(a, b)).sum::<f32>();
    match head.similarity.as_deref() {
        Some("dot" | "dot_product") => sum(|a, b| a * b),
        Some("euclidean") => -sum(|a, b| (a - b) * (a - b)).sqrt(),
        Some("manhattan") => -sum(|a, b| (a - b).abs()),
        _ => sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt().max(f32::MIN_POSITIVE),
    }
}

/// Gives `row` the first of these prompts that the model has, unless one has been chosen.
pub fn choose_prompt(row: &mut Row, engine: &Engine, head: &HeadConfig, names: &[&str]) {
    if let Some(name) = names.iter().find(|name| head.prompts.contains_key(**name))
        && engine.settings().given().prompt_name.is_none()
    {
        row.settings.prompt_name.get_or_insert(Some((*name).into()));
    }
}

/// Every passage that a query can find, with its embedding.
pub struct Index {
    passages: Vec<String>,
    places: HashMap<String, usize>,
    embeddings: Vec<Vec<f32>>,
}

impl Index {
    /// Of the right answers in `file`, and of the texts in a `corpus`.
    pub fn new(
        maker: &RowMaker,
        adapters: &Option<Vec<AdapterChoice>>,
        head: &HeadConfig,
        file: &DataFile,
        corpus: Option<&Path>,
    ) -> Result<Self> {
        let mut index = Self { passages: Vec::new(), places: HashMap::new(), embeddings: Vec::new() };
        file.try_each(|entry| {
            maker
                .recipe
                .make(&entry, false)
                .answer
                .iter()
                .flat_map(|answer| passages_in(answer))
                .for_each(|text| index.add(text));
            Ok(())
        })?;
        if let Some(path) = corpus {
            file.beside(path, &Recipe::without_prompt(Answers::None)).try_each(|entry| {
                let is_text = |key: &str| ["text", "prompt"].contains(&key.to_lowercase().as_str());
                let text = entry.values().iter().find_map(|(key, value)| value.as_str().filter(|_| is_text(key)));
                let Some(text) = text else { refuse!("{}, {}: it has no text", path.display(), entry.place()) };
                index.add(text.into());
                Ok(())
            })?;
        }
        // Ties must not depend on the order of the rows.
        index.passages.sort();
        index.places = index.passages.iter().cloned().zip(0..).collect();

        let RowMaker { engine, access, .. } = maker;
        let progress = access.observer.begin(Task::Rows("the passages"));
        for passages in index.passages.chunks(PASSAGES_AT_ONCE) {
            progress.update(index.embeddings.len() as u64, Some(index.passages.len() as u64));
            let start = |text: &String| {
                let mut row = Row::text(text);
                row.adapters = adapters.clone();
                choose_prompt(&mut row, engine, head, &PROMPTS_OF_PASSAGES);
                engine.submit(row).context(|| format!("the passage {:?} cannot be embedded", format!("{text:.40}")))
            };
            for stream in passages.iter().map(start).collect::<Result<Vec<_>>>()? {
                let Some(Event::Done(record)) = stream.last() else { return Err(Error::Stopped) };
                index.embeddings.extend(record.into_result()?.embedding);
            }
            if progress.is_cancelled() {
                return Err(Error::Interrupted);
            }
        }
        Ok(index)
    }

    fn add(&mut self, text: String) {
        if self.places.insert(text.clone(), 0).is_none() {
            self.passages.push(text);
        }
    }

    /// Completes `answer` from its `record`, which is null if the row has failed.
    pub fn grade(&self, head: &HeadConfig, answer: &mut Answer, record: &Value) {
        answer.is_cut_off = false;
        answer.finding = Some(Finding::Ranks(Vec::new()));
        let (Some(query), Some(expected)) = (embedding_in(record), &answer.expected) else { return };
        let scores: Vec<_> = self.embeddings.iter().map(|passage| similarity(head, &query, passage)).collect();
        let rank_of = |own: usize| {
            let is_before =
                |&(other, score): &(usize, &f32)| *score > scores[own] || *score == scores[own] && other < own;
            scores.iter().enumerate().filter(is_before).count()
        };
        let mut ranks: Vec<_> =
            passages_in(expected).iter().filter_map(|text| self.places.get(text)).map(|&own| rank_of(own)).collect();
        ranks.sort_unstable();
        ranks.dedup();
        answer.finding = Some(Finding::Ranks(ranks));
        if !scores.is_empty() {
            answer.text = excerpt(&Prompt::Text(self.passages[kernels::argmax(&scores) as usize].clone()));
        }
    }
}
