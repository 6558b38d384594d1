//! The state of one sequence's sampling, and the order of its steps.

use std::rc::Rc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::candidates::Candidates;
use crate::{Constraint, Error, Settings, Stage, Token, dola, penalties};

/// Chooses the tokens of one sequence. A clone goes its own way, as a beam does.
#[derive(Clone)]
pub struct Sampler {
    settings: Rc<Settings>,
    text_of: Rc<dyn Fn(Token) -> Vec<u8>>,
    constraint: Option<Constraint>,
    history: Vec<Token>,
    generated: usize,
    /// Mirostat's running bound on surprise.
    surprise_bound: f32,
}

impl Sampler {
    /// `history` is what penalties see before the output: the prompt, or T5's start token.
    /// Every token in it and in `settings` must be inside the vocabulary.
    pub fn new(
        settings: Settings,
        history: &[Token],
        constraint: Option<Constraint>,
        text_of: Rc<dyn Fn(Token) -> Vec<u8>>,
    ) -> Self {
        let surprise_bound = settings.mirostat.map_or(0.0, |mirostat| 2.0 * mirostat.target);
        Self { settings: settings.into(), text_of, constraint, history: history.into(), generated: 0, surprise_bound }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn history(&self) -> &[Token] {
        &self.history
    }

    /// Picks the next token, with DoLa if there are `early` logits. Call [`Self::accept`] with it.
    pub fn choose(&mut self, logits: &[f32], early: &[&[f32]]) -> Result<Token, Error> {
        let mut scores = logits.to_vec();
        if let Some(early) = dola::most_different(logits, early) {
            dola::contrast(&mut scores, early);
            if !self.ban(&mut scores)? {
                // The bans hit all of DoLa's few survivors, so it chooses again among the allowed tokens.
                scores.copy_from_slice(logits);
                self.ban_or_end(&mut scores)?;
                dola::contrast(&mut scores, early);
            }
        } else {
            self.ban_or_end(&mut scores)?;
        }
        let mut random = self.random(0);
        let mut candidates = self.shape(&mut scores, 1, 1, &mut random);
        let Some(mirostat) = self.settings.mirostat.filter(|_| self.settings.temperature > 0.0) else {
            return Ok(candidates.scored[candidates.draw(random.random())].0);
        };
        candidates.keep(candidates.mirostat_count(mirostat.version, self.surprise_bound, logits.len()));
        let index = candidates.draw(random.random());
        self.surprise_bound -=
            mirostat.learning_rate * (-candidates.probabilities()[index].log2() as f32 - mirostat.target);
        Ok(candidates.scored[index].0)
    }

    /// For a beam: up to `count` next tokens with their processed scores, and the noise that turns taking the best
    /// totals into drawing without replacement. The noise is zero when greedy.
    pub fn continuations(
        &mut self,
        log_probabilities: &mut [f32],
        count: usize,
        beam: usize,
    ) -> Result<Vec<(Token, f32, f32)>, Error> {
        self.ban_or_end(log_probabilities)?;
        let mut random = self.random(beam as u64);
        let candidates = self.shape(log_probabilities, count, self.settings.end_tokens.len() + 1, &mut random);
        let mut noise =
            || if self.settings.temperature > 0.0 { -(-random.random::<f64>().ln()).ln() as f32 } else { 0.0 };
        Ok(candidates.scored.into_iter().map(|(token, score)| (token, score, noise())).collect())
    }

    pub fn accept(&mut self, token: Token) -> Result<(), Error> {
        self.history.push(token);
        self.generated += 1;
        match &mut self.constraint {
            Some(constraint) if !self.settings.end_tokens.contains(&token) => constraint.accept(token),
            _ => Ok(()),
        }
    }

    /// Whether the text so far meets the constraint, if there is one.
    pub fn is_satisfied(&mut self) -> bool {
        self.constraint.as_mut().is_none_or(Constraint::is_satisfied)
    }

    /// Keyed on the seed and the output position, so a draw does not depend on how the position was reached.
    fn random(&self, beam: u64) -> ChaCha8Rng {
        let mut key = [0; 32];
        key[..24]
            .copy_from_slice([self.settings.seed, self.generated as u64, beam].map(u64::to_le_bytes).as_flattened());
        ChaCha8Rng::from_seed(key)
    }

    /// Applies the logit biases and every hard rule. Returns whether a token is left.
    fn ban(&mut self, scores: &mut [f32]) -> Result<bool, Error> {
        let settings = &*self.settings;
        settings.logit_bias.iter().for_each(|&(token, bias)| scores[token as usize] += bias);
        penalties::ban_repeated_ngrams(settings.no_repeat_ngram, &self.history, scores);
        if self.generated < settings.min_new_tokens {
            settings.end_tokens.iter().for_each(|&token| scores[token as usize] = f32::NEG_INFINITY);
        }
        if let Some(constraint) = &mut self.constraint {
            constraint.ban(scores, &settings.end_tokens)?;
        }
        Ok(scores.iter().any(|&score| score > f32::NEG_INFINITY))
    }

    /// A finished constraint outranks a minimum length.
    fn ban_or_end(&mut self, scores: &mut [f32]) -> Result<(), Error> {
        if !self.ban(scores)? {
            let finished = self.constraint.as_mut().is_some_and(Constraint::is_satisfied);
            scores[*self.settings.end_tokens.first().filter(|_| finished).ok_or(Error::NothingAllowed)? as usize] = 0.0;
        }
        Ok(())
    }

    /// Runs the stages. Greedy decoding skips those that only shape a draw, and keeps the best `greedy_count`.
    fn shape(&self, scores: &mut [f32], greedy_count: usize, least: usize, random: &mut ChaCha8Rng) -> Candidates {
        let settings = &*self.settings;
        let (sampling, ties) = (settings.temperature > 0.0, settings.keep_ties);
        // Scores stay a plain row until a stage needs them sorted.
        let mut sorted: Option<Candidates> = None;
        for &stage in &settings.stages {
            macro_rules! sorted {
                ($count:expr) => {
                    sorted.get_or_insert_with(|| Candidates::best(scores, $count, ties, least))
                };
            }
            match stage {
                Stage::Penalties | Stage::Dry => {
                    sorted.take().inspect(|sorted| sorted.write_back(scores));
                    match (stage, &settings.dry) {
                        (Stage::Penalties, _) => penalties::repetition(settings, &self.history, scores),
                        (_, Some(dry)) => penalties::dry(dry, &self.history, &*self.text_of, scores),
                        (_, None) => {}
                    }
                }
                Stage::Temperature if sampling => {
                    // Any lower would overflow, and is greedy in effect.
                    let temperature = settings.temperature.max(1e-6);
                    match &mut sorted {
                        Some(sorted) => sorted.scored.iter_mut().for_each(|(_, score)| *score /= temperature),
                        None => scores.iter_mut().for_each(|score| *score /= temperature),
                    }
                }
                _ if !sampling || settings.mirostat.is_some() => {}
                Stage::TopK if settings.top_k > 0 => sorted!(settings.top_k).top_k(settings.top_k, ties),
                Stage::TopP if settings.top_p < 1.0 => sorted!(usize::MAX).top_p(settings.top_p),
                Stage::MinP if settings.min_p > 0.0 => sorted!(usize::MAX).min_p(settings.min_p),
                Stage::Typical if settings.typical < 1.0 => sorted!(usize::MAX).typical(settings.typical, ties),
                Stage::TopNSigma if settings.top_n_sigma > 0.0 => sorted!(usize::MAX).top_n_sigma(settings.top_n_sigma),
                Stage::Xtc if random.random::<f32>() < settings.xtc_probability => {
                    sorted!(usize::MAX).exclude_top(settings.xtc_threshold)
                }
                _ => {}
            }
        }
        sorted.unwrap_or_else(|| Candidates::best(scores, if sampling { usize::MAX } else { greedy_count }, false, 1))
    }
}
