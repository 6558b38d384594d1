//! Requests whose whole text is read in one pass, for a vector or for labels. They hold nothing between passes.

use std::collections::VecDeque;
use std::time::Instant;

use graph::{Reading, Session, Text};
use rustc_hash::FxHashMap;

use crate::error::catching_panics;
use crate::{Completion, Error, Finish, Output, Request, Task};

#[derive(Default)]
pub(crate) struct Readers {
    waiting: VecDeque<(usize, Request)>,
}

/// The text of `request`, if it is one of these. Without a variant of its own, it has `model`.
pub(crate) fn text_of<'a>(request: &'a Request, model: &'a graph::Model) -> Option<Text<'a>> {
    let Task::Read(reading) = &request.task else { return None };
    let model = request.variant.as_ref().map_or(model, |variant| &variant.model);
    Some(Text { model, adapters: &request.adapters, reading })
}

fn length(request: &Request) -> usize {
    if let Task::Read(Reading { tokens, .. }) = &request.task { tokens.len() } else { 0 }
}

impl Readers {
    pub fn push(&mut self, id: usize, request: Request) {
        self.waiting.push_back((id, request));
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Removes the requests whose ids `is_unwanted`, and gives those ids.
    pub fn remove_if(&mut self, is_unwanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let ids = self.waiting.iter().map(|(id, _)| *id).filter(|&id| is_unwanted(id)).collect();
        self.waiting.retain(|(id, _)| !is_unwanted(*id));
        ids
    }

    /// Puts the callers' requests in turn, so that one with many holds up no other.
    fn take_turns(&mut self) {
        let mut tokens_before = FxHashMap::<usize, usize>::default();
        self.waiting.make_contiguous().sort_by_cached_key(|(_, request)| {
            let total = tokens_before.entry(request.claim.group).or_default();
            std::mem::replace(total, *total + length(request))
        });
    }

    /// Reads as many as one graph holds. After an error they are all still there.
    pub fn step(&mut self, session: &mut Session, is_shared: bool) -> Result<Vec<(usize, Completion)>, Error> {
        if is_shared {
            self.take_turns();
        }
        let began = Instant::now();
        let model = session.model().clone();
        let mut total = 0;
        let fitting = self.waiting.iter().enumerate().take_while(|(index, (_, request))| {
            total += length(request);
            *index == 0 || total <= session.rows_per_graph()
        });
        let texts: Vec<_> = fitting.filter_map(|(_, (_, request))| text_of(request, &model)).collect();
        let results = catching_panics(|| Ok(session.read(&texts)?))?;
        let elapsed = began.elapsed();
        let complete = |((id, _), values): ((usize, Request), Vec<f32>)| {
            if !kernels::all_finite(&values) {
                return (id, Completion::failed(graph::Error::NotFinite.into()));
            }
            let mut completion = Completion { values, ..Completion::of(Output::of_tokens(Vec::new(), Finish::Stop)) };
            completion.timings.add_pass(elapsed);
            (id, completion)
        };
        Ok(self.waiting.drain(..results.len()).zip(results).map(complete).collect())
    }
}
