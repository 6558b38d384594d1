//! The state of one sequence's sampling, and the order of its steps.

use std::rc::Rc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::candidates::Candidates;
use crate::constraint_hint::{self, Hint};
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

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The tokens that it started with, and those accepted since.
    pub fn history(&self) -> &[Token] {
        &self.history
    }

    /// The text that its constraint makes likely next. Without one, that is none.
    pub fn hint(&self) -> Hint {
        let Some(constraint) = &self.constraint else { return Hint::default() };
        let output = &self.history[self.history.len() - self.generated..];
        let start: Vec<_> = output.iter().take(16).flat_map(|&token| (self.text_of)(token)).collect();
        constraint_hint::hint(constraint, &start, output.last().and_then(|&token| (self.text_of)(token).pop()))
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
        let mut candidates = match self.shape(&mut scores, 1, &mut random)? {
            Some(sorted) => sorted,
            None => self.sort(&scores, 1)?,
        };
        let Some(mirostat) = self.settings.mirostat.filter(|_| self.settings.temperature > 0.0) else {
            return Ok(candidates.scored[candidates.draw(random.random())].0);
        };
        candidates.keep(candidates.mirostat_count(mirostat.version, self.surprise_bound, logits.len()));
        let index = candidates.draw(random.random());
        self.surprise_bound -=
            mirostat.learning_rate * (-libm::log2(candidates.probabilities()[index]) as f32 - mirostat.target);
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
        self.continuations_if(log_probabilities, count, beam, |_| true)
    }

    /// The same, but greedy decoding leaves out the tokens whose processed score is not `promising`, which spares
    /// sorting them. Every score above a promising one must be promising too.
    pub fn continuations_if(
        &mut self,
        log_probabilities: &mut [f32],
        count: usize,
        beam: usize,
        promising: impl Fn(f32) -> bool,
    ) -> Result<Vec<(Token, f32, f32)>, Error> {
        let scores = log_probabilities;
        self.ban_or_end(scores)?;
        let mut random = self.random(beam as u64);
        let least = self.settings.end_tokens.len() + 1;
        let shaped = self.shape(scores, least, &mut random)?;
        if self.settings.temperature > 0.0 {
            let candidates = match shaped {
                Some(sorted) => sorted,
                None => self.sort(scores, count)?,
            };
            let kept: Vec<_> = candidates.scored.iter().map(|&(_, score)| score).collect();
            let excess = if self.settings.renormalize { kernels::log_sum_exp(&kept) } else { 0.0 };
            let mut gumbel_noise = || -libm::log(-libm::log(random.random::<f64>())) as f32;
            return Ok(candidates
                .scored
                .into_iter()
                .map(|(token, score)| (token, score - excess, gumbel_noise()))
                .collect());
        }
        if !scores[kernels::argmax(scores)].is_finite() {
            return Err(Error::Overflow);
        }
        let excess = if self.settings.renormalize { kernels::log_sum_exp(scores) } else { 0.0 };
        for score in scores.iter_mut() {
            *score = if promising(*score - excess) { *score - excess } else { f32::NEG_INFINITY };
        }
        Ok(kernels::top_k(scores, count).into_iter().map(|(token, score)| (token, score, 0.0)).collect())
    }

    /// Makes `token` the next of the sequence.
    pub fn accept(&mut self, token: Token) -> Result<(), Error> {
        let is_hidden = self.is_at_hidden_token();
        self.history.push(token);
        self.generated += 1;
        match &mut self.constraint {
            Some(constraint) if !is_hidden && !self.settings.end_tokens.contains(&token) => constraint.accept(token),
            _ => Ok(()),
        }
    }

    fn is_at_hidden_token(&self) -> bool {
        self.generated == 0 && self.settings.is_first_token_hidden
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
        for &(token, bias) in &settings.logit_bias {
            scores[token as usize] += bias;
        }
        penalties::bias_sequences(&settings.sequence_bias, &self.history, scores);
        if let Some(source) = &settings.source_penalties {
            penalties::source(source, &self.history, scores);
        }
        penalties::ban_ngrams(settings.no_repeat_ngram, &self.history, &self.history, scores);
        if self.generated < settings.min_new_tokens {
            for &token in &settings.end_tokens {
                scores[token as usize] = f32::NEG_INFINITY;
            }
        }
        if let Some(forced) = settings.forced.iter().rfind(|forced| forced.position == self.generated) {
            scores.fill(f32::NEG_INFINITY);
            for &token in &forced.tokens {
                scores[token as usize] = 0.0;
            }
        }
        if !self.is_at_hidden_token()
            && let Some(constraint) = &mut self.constraint
        {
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

    /// The candidates for a draw from `scores`: all that are not banned, or the best `greedy_count` if there is no draw.
    fn sort(&self, scores: &[f32], greedy_count: usize) -> Result<Candidates, Error> {
        let count = if self.settings.temperature > 0.0 { usize::MAX } else { greedy_count };
        Candidates::best(scores, count, false, 1)
    }

    /// Runs the stages, of which greedy decoding skips those that only shape a draw. No stage leaves fewer than
    /// `least` tokens. The result stays in `scores`, unless a stage had to sort it.
    fn shape(&self, scores: &mut [f32], least: usize, random: &mut ChaCha8Rng) -> Result<Option<Candidates>, Error> {
        let settings = &*self.settings;
        let is_sampling = settings.temperature > 0.0;
        let truncates = is_sampling && settings.mirostat.is_none();
        let mut sorted: Option<Candidates> = None;
        for &stage in &settings.stages {
            match stage {
                Stage::Penalties | Stage::Dry => {
                    if let Some(sorted) = sorted.take() {
                        sorted.write_back(scores);
                    }
                    if stage == Stage::Penalties {
                        penalties::repetition(settings, &self.history, scores);
                    } else if let Some(dry) = &settings.dry {
                        penalties::dry(dry, &self.history, &*self.text_of, scores);
                    }
                }
                Stage::Temperature if is_sampling => {
                    // Any lower would overflow, and is greedy in effect.
                    let temperature = settings.temperature.max(1e-6);
                    match &mut sorted {
                        Some(sorted) => sorted.divide(temperature)?,
                        None => scores.iter_mut().for_each(|score| *score /= temperature),
                    }
                }
                _ if truncates && settings.truncation.is_on(stage, || random.random()) => {
                    let count = if stage == Stage::TopK { settings.truncation.top_k } else { usize::MAX };
                    let mut candidates = match sorted {
                        Some(sorted) => sorted,
                        None => Candidates::best(scores, count, settings.truncation.keep_ties, least)?,
                    };
                    settings.truncation.apply(stage, &mut candidates);
                    sorted = Some(candidates);
                }
                _ => {}
            }
        }
        Ok(sorted)
    }
}
