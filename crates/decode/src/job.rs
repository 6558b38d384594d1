//! A request that is running.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use graph::{Adapters, Batch, Model, Node, Outputs, Session, Token};
use sampler::Sampler;
use text::{TextStream, Tokenizer};

use crate::beam::BeamSearch;
use crate::choosing::Chooser;
use crate::drafters::Experiences;
use crate::fairness::{Claim, Priority};
use crate::logprobs::Logprobs;
use crate::prefixes::PrefixTree;
use crate::prompt_cache::{self, Fork, PromptCache};
use crate::prompt_scoring::PromptScorer;
use crate::sampling::Sampling;
use crate::scoring::Scorer;
use crate::sequence::{Limit, Sequence};
use crate::strategy::{Pass, Strategy};
use crate::{Completion, Continuation, Error, Finish, Request, Speculation, Task, Timings, Variant};

/// A prompt as a model takes it. Only sequences with the same adapters and source can share tokens.
struct Prompt {
    adapters: Adapters,
    /// `None` keeps it out of the prompt cache.
    adapters_hash: Option<u64>,
    /// The encoder's input, if there is an encoder.
    source: Vec<Token>,
    /// The decoder's tokens before the output.
    history: Vec<Token>,
}

impl Prompt {
    fn new(request: &Request, model: &Model) -> Self {
        let adapters = request.adapters.clone();
        let adapters_hash = request.adapters_hash.filter(|_| !request.prompt_logprobs);
        match model.decoder_start() {
            Some(start) => Self { adapters, adapters_hash, source: request.prompt.clone(), history: vec![start] },
            None => Self { adapters, adapters_hash, source: Vec::new(), history: request.prompt.clone() },
        }
    }

    fn suits(&self, start: &Node) -> bool {
        start.began_with(&self.adapters, &self.source)
    }

    /// The sequence of `tokens` that starts with this prompt, if the prompt cache may have it.
    fn for_cache<'a>(&'a self, tokens: &'a [Token]) -> Option<prompt_cache::Sequence<'a>> {
        Some(prompt_cache::Sequence { adapters: self.adapters_hash?, source: &self.source, tokens })
    }
}

/// What earlier requests have left that spares later ones work.
#[derive(Default)]
pub(crate) struct Reuse {
    pub prefixes: PrefixTree,
    pub prompt_cache: Option<PromptCache>,
    pub experiences: Experiences,
}

pub(crate) struct Job {
    pub id: usize,
    pub strategy: Box<dyn Strategy>,
    pub tokenizer: Arc<Tokenizer>,
    prompt: Prompt,
    /// With this, every token of the prompt is computed for its logits, so the request shares none with others.
    prompt_scorer: Option<PromptScorer>,
    /// The last token before the output.
    pub prompt_end: Node,
    fork: Option<Fork>,
    /// Whether it generates nothing, and has yet to compute its prompt for the prompt cache.
    pub is_priming: bool,
    pub claim: Claim,
    /// How many requests came before it.
    pub arrival: u64,
    /// `None` while others have all the places in a pass.
    pub place: Option<Priority>,
    /// The number of the last pass that it was in, and how long it took there outside the model.
    pub last_pass: u64,
    pub own_time: Duration,
    /// The bytes of its text that have been given out.
    pub released: usize,
    /// The tokens of its prompt that passes have taken so far.
    pub prefilled: usize,
    pub timings: Timings,
    pub error: Option<Error>,
}

/// Refuses what would otherwise fail a whole pass.
pub(crate) fn check(request: &Request, model: &Model) -> Result<(), Error> {
    model.check_generates()?;
    let size = model.vocabulary_size();
    let check_tokens = |tokens: &[Token]| match tokens.iter().find(|&&token| token as usize >= size) {
        Some(&token) => Err(graph::Error::Token { token, size }),
        None => Ok(()),
    };
    check_tokens(&request.prompt)?;
    check_tokens(&Vec::from_iter(request.sampling.named_tokens()))?;
    if request.prompt.is_empty() {
        return Err(Error::EmptyPrompt);
    }
    model.check_length(request.prompt.len())?;
    let tokens = if model.has_encoder() { 1 } else { request.prompt.len() };
    match &request.task {
        Task::Sample { dola_layers, .. } => {
            if dola_layers.iter().any(|&layer| !model.has_early_exits() || layer >= model.decoder_blocks()) {
                return Err(Error::Request("DoLa needs layers of a decoder-only model"));
            }
        }
        Task::Search(beams) => {
            if beams.count == 0 || !beams.count.is_multiple_of(beams.groups) {
                return Err(Error::Request("the number of beams must be a multiple of the number of groups"));
            }
        }
        Task::Choose(continuations) => {
            let is_valid = |one: &Continuation| !one.tokens.is_empty() && one.replaced < tokens;
            if continuations.is_empty() || !continuations.iter().all(is_valid) {
                return Err(Error::Request(
                    "a continuation needs tokens of its own, and one of the prompt's before them",
                ));
            }
            for continuation in continuations {
                check_tokens(&continuation.tokens)?;
                model.check_length(tokens - continuation.replaced + continuation.tokens.len() - 1)?;
            }
        }
        Task::Read(_) => unreachable!("it is no job"),
        Task::Score(scoring) => {
            check_tokens(&scoring.tokens)?;
            // The last token that is scored is not computed.
            model.check_length(tokens + scoring.tokens.len().saturating_sub(1))?;
        }
    }
    if request.prompt_logprobs && model.has_encoder() {
        return Err(Error::Request("only a decoder-only model gives its prompt log-probabilities"));
    }
    if tokens > request.context {
        return Err(Error::PromptTooLong { tokens, context: request.context });
    }
    Ok(())
}

impl Job {
    /// Starts a request that has passed [`check`], from the longest prefix that is known.
    pub fn start(
        id: usize,
        mut request: Request,
        Variant { model, tokenizer }: Variant,
        session: &mut Session,
        draft_session: Option<&Rc<RefCell<Session>>>,
        Reuse { prefixes, prompt_cache, experiences }: &mut Reuse,
    ) -> Result<Self, Error> {
        let prompt = Prompt::new(&request, &model);
        request.context = request.context.min(model.position_limit().unwrap_or(usize::MAX));
        let prompt_scorer =
            request.prompt_logprobs.then(|| PromptScorer::new(prompt.history.clone(), Logprobs::new(&request)));
        let known = prefixes.longest_prefix(|start| prompt.suits(start) && prompt_scorer.is_none(), &prompt.history);
        let mut has_source = known.is_some();
        let mut known = known.unwrap_or_else(|| session.begin_on(&model, &prompt.adapters, &prompt.source));
        let mut in_file = prompt_cache.as_mut().zip(prompt.for_cache(&prompt.history));
        let fork = in_file.as_mut().and_then(|(cache, sequence)| cache.restore(session, sequence, &known));
        let is_saved = in_file.is_some_and(|(cache, _)| !cache.is_read_only());
        if let Some(fork) = fork.as_ref().filter(|fork| fork.node.depth() > known.depth()) {
            known = fork.node.clone();
            has_source = true;
        }
        // The last token is computed again for its logits.
        let cached_tokens = usize::from(has_source) * prompt.source.len() + known.depth().min(prompt.history.len() - 1);
        let prompt_end = known.extend(&prompt.history[known.depth()..]);

        let tip = prompt_end.clone();
        let strategy: Box<dyn Strategy> = match request.task.clone() {
            Task::Read(_) => unreachable!("it is no job"),
            Task::Score(scoring) => Box::new(Scorer::new(scoring, tip)),
            Task::Choose(continuations) => {
                let blank = Logprobs::new(&request);
                Box::new(Chooser::new(
                    continuations,
                    &blank,
                    request.sampling.end_tokens,
                    request.reader.is_some(),
                    tip,
                ))
            }
            Task::Search(beams) => {
                let wants_distinct_texts = request.constraint.is_some() && beams.returned > 1;
                let sequence = new_sequence(&mut request, &prompt.history, &tokenizer);
                let padding = tokenizer.padding().or(tokenizer.eos());
                Box::new(BeamSearch::new(sequence, tip, beams, padding, wants_distinct_texts))
            }
            Task::Sample { dola_layers, speculation } => {
                let takes_hints = request.constraint.is_some() && matches!(speculation, Speculation::Auto);
                let sequence = new_sequence(&mut request, &prompt.history, &tokenizer);
                let experience = experiences.of(&prompt.adapters);
                let drafter = speculation.into_drafter(&model, draft_session, &prompt.source, experience)?;
                let mut sampling = Sampling::new(sequence, tip, dola_layers, drafter, model.vocabulary_size());
                sampling.hint_tokenizer = (takes_hints && draft_session.is_none()).then(|| tokenizer.clone());
                Box::new(sampling)
            }
        };
        if prompt_scorer.is_none() {
            prefixes.insert(|start| prompt.suits(start), &prompt.history, &prompt_end);
        }
        Ok(Self {
            id,
            is_priming: is_saved && strategy.is_done(),
            fork,
            strategy,
            tokenizer,
            prompt,
            prompt_scorer,
            prompt_end,
            claim: request.claim,
            arrival: 0,
            place: None,
            last_pass: 0,
            own_time: Duration::ZERO,
            released: 0,
            prefilled: 0,
            timings: Timings { cached_tokens, ..Timings::default() },
            error: None,
        })
    }

    pub fn is_running(&self) -> bool {
        self.error.is_none() && (self.is_priming || self.is_scoring_prompt() || !self.strategy.is_done())
    }

    pub fn is_scoring_prompt(&self) -> bool {
        self.prompt_scorer.as_ref().is_some_and(|scorer| !scorer.is_done())
    }

    /// Whether the strategy's first logits come next, for which the prompt must be computed.
    pub fn is_at_first_token(&self) -> bool {
        self.timings.forward_passes == 0 && !self.is_scoring_prompt()
    }

    /// About how many tokens its next ones attend to.
    pub fn depth(&self) -> usize {
        match &self.prompt_scorer {
            Some(scorer) if !scorer.is_done() => scorer.logprobs.own.len(),
            _ if self.is_at_first_token() => self.timings.cached_tokens + self.prefilled,
            _ => self.prompt_end.tokens_held() + self.strategy.final_tokens().len().max(self.timings.forward_passes),
        }
    }

    /// Asks for the logits of the next step. `others` more requests share the pass.
    pub fn extend(&mut self, batch: &mut Batch, others: usize) -> Result<(), Error> {
        match &mut self.prompt_scorer {
            Some(scorer) if !scorer.is_done() => {
                scorer.extend(batch, &self.prompt_end, others);
                Ok(())
            }
            _ => self.strategy.extend(batch, others),
        }
    }

    pub fn consume(&mut self, outputs: &Outputs, elapsed: Duration) -> Result<(), Error> {
        match &mut self.prompt_scorer {
            Some(scorer) if !scorer.is_done() => scorer.consume(outputs),
            _ => self.strategy.consume(&Pass { outputs, tokenizer: &self.tokenizer, elapsed }),
        }
    }

    /// Ends it, and leaves its tokens for requests to come.
    pub fn finish(mut self, session: &Session, Reuse { prefixes, prompt_cache, .. }: &mut Reuse) -> Completion {
        let continuations = self.strategy.scores();
        let (mut outputs, tip) = self.strategy.finish();
        if self.prompt_scorer.is_none() {
            let end = tip.unwrap_or(self.prompt_end.clone());
            let mut tokens = [&self.prompt.history[..], &outputs[0].tokens].concat();
            // After an error, the output may have a token or two that the tree lacks.
            tokens.truncate(end.depth());
            prefixes.insert(|start| self.prompt.suits(start), &tokens, &end);
            if let Some((cache, sequence)) = prompt_cache.as_mut().zip(self.prompt.for_cache(&tokens))
                && self.error.is_none()
            {
                cache.keep(session, &sequence, if cache.saves_output() { &end } else { &self.prompt_end }, self.fork);
            }
        } else if self.error.is_some() {
            // A strategy with nothing to generate is done before the prompt has been scored.
            outputs[0].finish = Finish::Error;
        }
        let prompt_top_logprobs = self.prompt_scorer.as_mut().and_then(|scorer| scorer.logprobs.take_top());
        let prompt_logprobs = self.prompt_scorer.map(|scorer| scorer.logprobs.own);
        Completion {
            outputs,
            prompt_logprobs,
            prompt_top_logprobs,
            continuations,
            values: Vec::new(),
            error: self.error,
            timings: self.timings,
        }
    }
}

/// An empty output, which takes the request's sampler settings, constraint and text options.
fn new_sequence(request: &mut Request, history: &[Token], tokenizer: &Arc<Tokenizer>) -> Sequence {
    let room = request.context - history.len();
    let limit = if room < request.max_tokens {
        Limit { tokens: room, finish: Finish::Context }
    } else {
        Limit { tokens: request.max_tokens, finish: Finish::Length }
    };
    let tokenizer = tokenizer.clone();
    let bytes_of = Rc::new(move |token| tokenizer.bytes(token));
    let sampler = Sampler::new(std::mem::take(&mut request.sampling), history, request.constraint.take(), bytes_of);
    let stream = TextStream::new(std::mem::take(&mut request.text)).read_by(request.reader.take());
    Sequence::new(sampler, stream, limit, Logprobs::new(request))
}
