//! A request that is running.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use graph::{Adapters, Model, Node, Session, Token};
use sampler::Sampler;
use text::{TextStream, Tokenizer};

use crate::beam::BeamSearch;
use crate::prefixes::PrefixTree;
use crate::sampling::Sampling;
use crate::scoring::Scorer;
use crate::sequence::{Limit, Sequence};
use crate::strategy::Strategy;
use crate::{Completion, Error, Finish, Request, Timings, Variant};

/// A prompt as a model takes it. Only sequences with the same adapters and source can share tokens.
struct Prompt {
    adapters: Adapters,
    /// The encoder's input, if there is an encoder.
    source: Vec<Token>,
    /// The decoder's tokens before the output.
    history: Vec<Token>,
}

impl Prompt {
    fn new(request: &Request, model: &Model) -> Self {
        let adapters = request.adapters.clone();
        match model.decoder_start() {
            Some(start) => Self { adapters, source: request.prompt.clone(), history: vec![start] },
            None => Self { adapters, source: Vec::new(), history: request.prompt.clone() },
        }
    }

    fn suits(&self, start: &Node) -> bool {
        start.began_with(&self.adapters, &self.source)
    }
}

pub(crate) struct Job {
    pub id: usize,
    pub strategy: Box<dyn Strategy>,
    pub tokenizer: Arc<Tokenizer>,
    prompt: Prompt,
    /// The last token before the output.
    pub prompt_end: Node,
    pub reserved_bytes: usize,
    /// The bytes of its text that have been given out.
    pub released: usize,
    pub timings: Timings,
    pub error: Option<Error>,
}

/// Refuses what would otherwise fail a whole pass.
pub(crate) fn check(request: &Request, model: &Model) -> Result<(), Error> {
    let size = model.vocabulary_size();
    let scored = request.scoring.iter().flat_map(|scoring| &scoring.tokens);
    let mut tokens = request.prompt.iter().chain(scored).copied().chain(request.sampling.named_tokens());
    if let Some(token) = tokens.find(|&token| token as usize >= size) {
        return Err(graph::Error::Token { token, size }.into());
    }
    if request.prompt.is_empty() {
        return Err(Error::EmptyPrompt);
    }
    let readable_layers = if model.has_early_exits() && request.beams.is_none() { model.decoder_blocks() } else { 0 };
    if request.dola_layers.iter().any(|&layer| layer >= readable_layers) {
        return Err(Error::Request("DoLa needs layers of a decoder-only model, and no beams"));
    }
    if let Some(beams) = request.beams
        && (beams.count == 0 || !beams.count.is_multiple_of(beams.groups))
    {
        return Err(Error::Request("the number of beams must be a multiple of the number of groups"));
    }
    let tokens = if model.has_encoder() { 1 } else { request.prompt.len() };
    // The last token that is scored is not computed.
    let scored = request.scoring.as_ref().map_or(0, |scoring| scoring.tokens.len().saturating_sub(1));
    model.check_length(request.prompt.len().max(tokens + scored))?;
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
        session: &Session,
        draft_session: Option<&Rc<RefCell<Session>>>,
        prefixes: &mut PrefixTree,
    ) -> Result<Self, Error> {
        let prompt = Prompt::new(&request, &model);
        request.context = request.context.min(model.position_limit().unwrap_or(usize::MAX));
        let known = prefixes.longest_prefix(|start| prompt.suits(start), &prompt.history);
        let known = known.unwrap_or_else(|| session.begin_on(&model, &prompt.adapters, &prompt.source));
        let prompt_end = known.extend(&prompt.history[known.depth()..]);

        let tip = prompt_end.clone();
        let strategy: Box<dyn Strategy> = if let Some(scoring) = request.scoring.take() {
            Box::new(Scorer::new(scoring, tip))
        } else if let Some(beams) = request.beams {
            let sequence = new_sequence(&mut request, &prompt.history, &tokenizer);
            Box::new(BeamSearch::new(sequence, tip, beams, tokenizer.padding().or(tokenizer.eos())))
        } else {
            let sequence = new_sequence(&mut request, &prompt.history, &tokenizer);
            let drafter = request.speculation.into_drafter(&model, draft_session, &prompt.source)?;
            Box::new(Sampling::new(sequence, tip, request.dola_layers, drafter, model.vocabulary_size()))
        };
        prefixes.insert(|start| prompt.suits(start), &prompt.history, &prompt_end);
        Ok(Self {
            id,
            strategy,
            tokenizer,
            prompt,
            prompt_end,
            reserved_bytes: request.reserved_bytes,
            released: 0,
            timings: Timings::default(),
            error: None,
        })
    }

    pub fn is_running(&self) -> bool {
        self.error.is_none() && !self.strategy.is_done()
    }

    /// Ends it, and leaves its tokens for requests to come.
    pub fn finish(self, prefixes: &mut PrefixTree) -> Completion {
        let (outputs, tip) = self.strategy.finish();
        let end = tip.unwrap_or(self.prompt_end);
        let mut tokens = [&self.prompt.history[..], &outputs[0].tokens].concat();
        // After an error, the output may have a token or two that the tree lacks.
        tokens.truncate(end.depth());
        prefixes.insert(|start| self.prompt.suits(start), &tokens, &end);
        Completion { outputs, error: self.error, timings: self.timings }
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
    Sequence::new(sampler, TextStream::new(std::mem::take(&mut request.text)), limit, request.logprobs)
}
