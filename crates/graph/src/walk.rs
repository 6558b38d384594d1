//! Takes many texts through a model a matrix at a time, as calibration must.
//!
//! The graphs are those of an ordinary pass, so every family can be walked. Only the activations between two matrices
//! are in memory, and the weights of one.

use std::sync::atomic::AtomicBool;

use ggml::Stepper;
use gguf::Tensor;
use kernels::{CacheType, Pool, Rows};

use crate::lowering::whole_texts;
use crate::network::State;
use crate::pass::{Interrupt, Lowered, Pass, Site, Value};
use crate::reading::{self, Reading, Text};
use crate::{Adapters, Error, Model, Purpose, Token};

/// A text as a model was trained on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Passage {
    /// What the model is given.
    pub prompt: Vec<Token>,
    /// What it should say. Only a model with an encoder needs any.
    pub answer: Vec<Token>,
    /// For a pair of texts, which of them each token of the prompt belongs to.
    pub types: Vec<Token>,
}

impl Passage {
    /// One that is not a pair.
    pub fn new(prompt: Vec<Token>, answer: Vec<Token>) -> Self {
        Self { prompt, answer, types: Vec::new() }
    }

    /// The tokens of both parts.
    pub fn tokens(&self) -> usize {
        self.prompt.len() + self.answer.len()
    }

    /// What the encoder reads, and what the decoder does.
    fn sides(&self, model: &Model) -> [Vec<Token>; 2] {
        let fed = &self.answer[..self.answer.len().saturating_sub(1)];
        match model.decoder_start() {
            Some(start) => [self.prompt.clone(), [&[start], fed].concat()],
            None => [Vec::new(), [&self.prompt, fed].concat()],
        }
    }
}

/// A model with parts of a data set, each of which is some passages that share a graph.
pub struct Course<'a> {
    model: &'a Model,
    parts: Vec<([Lowered<'static>; 2], State)>,
    /// Those of each part, unless the model generates.
    readings: Vec<Vec<Reading>>,
    interrupt: Interrupt<'static>,
}

impl<'a> Course<'a> {
    /// Checks that the model has all their tokens and positions.
    pub fn new(model: &'a Model, parts: &[&[Passage]]) -> Result<Self, Error> {
        static NEVER: AtomicBool = AtomicBool::new(false);
        let mut course = Self { model, parts: Vec::new(), readings: Vec::new(), interrupt: Interrupt::new(&NEVER) };
        for passages in parts {
            let rows = if model.check_generates().is_ok() {
                let sides: Vec<_> = passages.iter().map(|passage| passage.sides(model)).collect();
                let texts = sides.iter().map(|[source, own]| ([&source[..], own], Adapters::none()));
                whole_texts(&model.network, &texts.collect::<Vec<_>>())
            } else {
                let purpose = model.purpose().unwrap_or(Purpose::Embed);
                let reading =
                    |one: &Passage| Reading { types: one.types.clone(), ..Reading::new(one.prompt.clone(), purpose) };
                let texts = texts_of(model, course.readings.push_mut(passages.iter().map(reading).collect()));
                texts.iter().try_for_each(Text::check)?;
                reading::lower(model, &texts, |_| Adapters::none())
            };
            rows.iter().try_for_each(|rows| model.check_rows(rows))?;
            course.parts.push((rows, model.network.passing_state([CacheType::F16; 2])));
        }
        Ok(course)
    }

    /// A walk that has not reached its first matrix yet.
    pub fn walk<'c>(&'c self, pool: &'c Pool) -> Walk<'c> {
        let network = &self.model.network;
        let lay_out = |(rows, state): &'c ([Lowered<'static>; 2], State)| {
            let mut pass = Pass::new(pool, &self.interrupt, None);
            pass.sites = Some(Vec::new());
            let states = network.read_whole(&mut pass, state, rows);
            let output =
                network.head.as_ref().map_or(states.clone(), |head| head.forward(&mut pass, &states, states.rows()));
            Part { sites: pass.sites.unwrap_or_default(), output, stepper: Stepper::new(pass.graph) }
        };
        Walk {
            model: self.model,
            readings: &self.readings,
            pool,
            parts: self.parts.iter().map(lay_out).collect(),
            sites_reached: 0,
        }
    }
}

fn texts_of<'a>(model: &'a Model, readings: &'a [Reading]) -> Vec<Text<'a>> {
    readings.iter().map(|reading| Text { model, adapters: Adapters::none(), reading }).collect()
}

struct Part<'a> {
    stepper: Stepper<'a>,
    sites: Vec<Site<'a>>,
    output: Value<'a>,
}

impl Part<'_> {
    fn rows(&self, value: &Value) -> Rows<'_> {
        Rows::new(self.stepper.values(value.tensor), value.stride).columns(value.columns.clone())
    }
}

/// Stands before some matrices that share an input, in all parts of a [`Course`].
pub struct Walk<'a> {
    model: &'a Model,
    readings: &'a [Vec<Reading>],
    pool: &'a Pool,
    parts: Vec<Part<'a>>,
    sites_reached: usize,
}

impl<'a> Walk<'a> {
    fn site(&self, part: usize) -> &Site<'a> {
        &self.parts[part].sites[self.sites_reached - 1]
    }

    /// The number of weights that a token meets at each site, in order.
    pub fn work(&self) -> Vec<usize> {
        let weights = |site: &Site| site.targets.iter().map(|target| target.weight.width() * target.outputs()).sum();
        let repeats = |site: &Site| site.routing.as_ref().map_or(1, |routing| routing.used);
        self.parts[0].sites.iter().map(|site| repeats(site).saturating_mul(weights(site))).collect()
    }

    /// Goes on to the next matrices, while `goes_on` says so. There are as many sites as [`Self::work`] lists.
    pub fn advance(&mut self, goes_on: &dyn Fn() -> bool) -> Result<(), Error> {
        for part in &mut self.parts {
            if !goes_on() {
                return Err(Error::Interrupted);
            }
            part.stepper.run_before(part.sites[self.sites_reached].output);
        }
        self.sites_reached += 1;
        for target in self.model.targets.values() {
            target.weight.current().release();
        }
        Ok(())
    }

    /// The matrices here. Each is a tensor of the model's file, or some of its rows.
    pub fn matrices(&self) -> Vec<&'a Tensor> {
        let mut tensors: Vec<_> = self.site(0).targets.iter().map(|target| &*target.weight.tensor).collect();
        // Two projections of the experts may take turns in one tensor.
        tensors.dedup_by_key(|tensor| tensor.data().as_ptr());
        tensors
    }

    /// Has the model read `rounded` wherever it read `matrix`, for good.
    pub fn substitute(&self, matrix: &Tensor, rounded: &Tensor) {
        for target in
            self.model.targets.values().filter(|target| std::ptr::eq(target.weight.tensor.data(), matrix.data()))
        {
            target.weight.substitute(rounded);
        }
    }

    /// What the matrices are about to get, unless they are those of experts.
    pub fn inputs(&self, part: usize) -> Rows<'_> {
        self.parts[part].rows(&self.site(part).input)
    }

    /// What the output of the one matrix here is added to, and what it is multiplied by before.
    pub fn residual(&self, part: usize) -> Option<(Rows<'_>, f32)> {
        self.site(part).residual.as_ref().map(|(value, scale)| (self.parts[part].rows(value), *scale))
    }

    /// If the matrices are those of experts, the router's logits and how many experts each token takes.
    pub fn routing(&self, part: usize) -> Option<(Rows<'_>, usize)> {
        self.site(part).routing.as_ref().map(|routing| (self.parts[part].rows(&routing.logits), routing.used))
    }

    /// What the matrices of `expert` would get for some whole rows of the [inputs](Self::inputs).
    pub fn inputs_of_expert(&self, expert: usize, rows: Vec<f32>) -> Vec<f32> {
        let Site { input, routing, .. } = self.site(0);
        match routing.as_ref().and_then(|routing| routing.widening.as_ref()) {
            Some(widen) => widen(self.pool, expert, Rows::new(&rows, input.width())),
            None => rows,
        }
    }

    /// Takes a part to its end, and gives rows with their width: the logits after each of the decoder's tokens, or what
    /// the model's head gives.
    pub fn finish(&mut self, part: usize) -> (Vec<f32>, usize) {
        let Part { stepper, output, .. } = &mut self.parts[part];
        let values = stepper.take(output.tensor);
        let Some(readings) = self.readings.get(part) else { return (values, output.stride) };
        let results = reading::finish(self.pool, &texts_of(self.model, readings), &values);
        let labels = self.model.head().labels.len();
        (results.concat(), if labels > 0 { labels } else { results[0].len() })
    }
}
