//! Has the model write what the data lack: whole passages, or the answers that a decoder needs.

use calibrate::Passage;
use engine::{Engine, Error, Event, Progress, Prompt, Row, Spec, Token};

use crate::errors::Result;

/// The rows that are written at once.
pub(super) const ROWS_AT_ONCE: usize = 16;
const PASSAGE_TOKENS: usize = 320;
const ANSWER_TOKENS: usize = 96;

/// Their numbers have no common factor, so every pair comes before any is repeated.
const FORMS: [&str; 11] = [
    "Explain {} in detail.",
    "A news report on {}:",
    "Write a story in which {} plays a part.",
    "Reference manual. Chapter 4: {}.",
    "Write a short program about {}, with comments.",
    "Terms and conditions for {}. Section 1.",
    "What are the most common questions about {}?",
    "The history of {} begins",
    "Write an email to a customer about {}.",
    "Abstract. We study {}, and find that",
    "Give a table or a list of figures on {}.",
];
const TOPICS: [&str; 23] = [
    "sorting algorithms",
    "a late delivery",
    "the human heart",
    "medieval trade",
    "interest rates",
    "network protocols",
    "baking bread",
    "software licences",
    "black holes",
    "the World Cup",
    "French grammar",
    "prime numbers",
    "a rental contract",
    "classical music",
    "climate models",
    "the syntax of a language",
    "a family holiday",
    "elections",
    "car repairs",
    "database indexes",
    "ethics",
    "chemical reactions",
    "Chinese poetry",
];

pub(super) struct Writer<'a> {
    pub engine: &'a Engine,
    pub progress: &'a dyn Progress,
}

impl Writer<'_> {
    /// Passages of at least `tokens` in all. Every other one is a chat, if the model has a template.
    pub fn passages(&self, tokens: usize) -> Result<Vec<Passage>> {
        let has_template = self.engine.check_chat_template().is_ok();
        let mut passages = Vec::new();
        let mut total = 0;
        while total < tokens {
            self.progress.update(total as u64, Some(tokens as u64));
            let count = (tokens - total).div_ceil(PASSAGE_TOKENS).min(ROWS_AT_ONCE);
            let mut prompts = Vec::new();
            for index in passages.len()..passages.len() + count {
                let mut row = Row::text(FORMS[index % FORMS.len()].replace("{}", TOPICS[index % TOPICS.len()]));
                row.settings.chat = Some(has_template && index % 2 == 0);
                prompts.push(self.engine.prompt_tokens(row)?);
            }
            let mut written = self.continued(prompts, passages.len(), PASSAGE_TOKENS)?;
            // An encoder would otherwise read nothing but those few words, so it gets what the decoder made of them.
            if self.engine.model().has_encoder() {
                let as_source = |passage: &Passage| {
                    let (end, words) = passage.prompt.split_last().expect("a prompt has tokens");
                    let said = passage.answer.iter().filter(|&&token| !self.engine.tokenizer().is_special(token));
                    let room = self.context().saturating_sub(passage.prompt.len());
                    words.iter().chain(said.take(room)).chain([end]).copied().collect()
                };
                written = self.continued(written.iter().map(as_source).collect(), passages.len(), ANSWER_TOKENS)?;
            }
            total += written.iter().map(Passage::tokens).sum::<usize>();
            passages.append(&mut written);
        }
        Ok(passages)
    }

    /// Gives an answer to each of `passages` that has none.
    pub fn answer(&self, passages: &mut [Passage]) -> Result<()> {
        let mut unanswered: Vec<_> = passages.iter_mut().filter(|passage| passage.answer.is_empty()).collect();
        for (index, group) in unanswered.chunks_mut(ROWS_AT_ONCE).enumerate() {
            let prompts = group.iter().map(|passage| passage.prompt.clone()).collect();
            for (passage, answered) in
                group.iter_mut().zip(self.continued(prompts, index * ROWS_AT_ONCE, ANSWER_TOKENS)?)
            {
                **passage = answered;
            }
        }
        Ok(())
    }

    fn context(&self) -> usize {
        self.engine.model().trained_context().unwrap_or(usize::MAX)
    }

    /// Samples from the model's own distribution, with seeds from `first_seed` on.
    fn continued(&self, prompts: Vec<Vec<Token>>, first_seed: usize, tokens: usize) -> Result<Vec<Passage>> {
        let start = |(seed, mut prompt): (usize, Vec<Token>)| {
            prompt.truncate(self.context().saturating_sub(1).max(1));
            let mut row = Row::new(Prompt::Tokens(prompt)).temperature(1.0).max_tokens(tokens as u32);
            let settings = &mut row.settings;
            (settings.top_k, settings.top_p, settings.min_p) = (Some(0), Some(1.0), Some(0.002));
            (settings.repeat_penalty, settings.min_new_tokens) = (Some(1.0), Some(tokens / 2));
            (settings.seed, settings.spec, settings.src_lang) = (Some(seed as i64), Some(Spec::None), Some(None));
            self.engine.submit(row)
        };
        let streams = (first_seed..).zip(prompts).map(start).collect::<Result<Vec<_>>>()?;
        let mut passages = Vec::new();
        for event in streams.into_iter().flatten() {
            if self.progress.is_cancelled() {
                return Err(Error::Interrupted);
            }
            if let Event::Done(record) = event {
                let record = record.into_result()?;
                passages.push(Passage::new(record.prompt_tokens, record.tokens));
            }
        }
        Ok(passages)
    }
}
