//! The statistics of what some matrices get, in the unquantised model and in the one that is being quantised.

use kernels::{Dense, Pool, Product, Rows};

/// The damping of an input, as a share of its own sum of squares and of the usual one: with endless data, and what is
/// added to that with one token for each input. With less, errors are pushed to where other kinds of text meet them.
const OWN_DAMPING: [f32; 2] = [0.05, 0.02];
const SHARED_DAMPING: [f32; 2] = [0.15, 0.5];

/// Some tokens' inputs to a site.
#[derive(Default)]
pub(crate) struct Sample {
    /// In the quantised model.
    pub inputs: Vec<f32>,
    /// What those lack of the unquantised model's.
    pub gaps: Vec<f32>,
    /// If the output is added to the residual stream, what that lacks. Otherwise it is empty.
    pub drifts: Vec<f32>,
}

impl Sample {
    /// Adds a token whose inputs are `exact` in the unquantised model. It counts as much as the square of `weight`.
    pub fn push(&mut self, exact: &[f32], rounded: &[f32], weight: f32) {
        self.inputs.extend(rounded.iter().map(|value| value * weight));
        self.gaps.extend(exact.iter().zip(rounded).map(|(exact, rounded)| (exact - rounded) * weight));
    }

    /// Adds every `stride`th row. Each pair is that of the unquantised model and of the quantised one, and a residual
    /// comes with what the output is multiplied by.
    pub fn extend(&mut self, [exact, rounded]: [Rows; 2], residuals: Option<([Rows; 2], f32)>, stride: usize) {
        for row in (0..exact.count()).step_by(stride) {
            let Some(([wanted, reached], scale)) = residuals else {
                self.push(exact.row(row), rounded.row(row), 1.0);
                continue;
            };
            // Norms follow, so an error counts by its share of the stream. A few tokens' streams are huge.
            let squares: f32 = wanted.row(row).iter().map(|value| value * value).sum();
            let weight = (squares / wanted.width() as f32).max(1e-12).sqrt().recip();
            self.push(exact.row(row), rounded.row(row), weight);
            let drift = |(wanted, reached): (&f32, &f32)| (wanted - reached) * weight / scale;
            self.drifts.extend(wanted.row(row).iter().zip(reached.row(row)).map(drift));
        }
    }

    /// What the outputs of `weights` lack. Their transpose has a row for each input.
    pub fn misses(&self, pool: &Pool, transposed: &[f32], outputs: usize) -> Vec<f32> {
        let width = transposed.len() / outputs;
        let mut misses = self.drifts.clone();
        misses.resize(self.gaps.len() / width * outputs, 0.0);
        Product::new(Dense::new(&self.gaps, width), Dense::new(transposed, outputs)).add_to(pool, &mut misses, outputs);
        misses
    }
}

/// How the inputs go with what is lacking. Each has a row for each input.
pub(crate) enum Cross {
    /// The weights are not to be moved.
    None,
    /// With the gaps, which serves any matrix.
    Gaps(Vec<f32>),
    /// With the misses of one matrix, whose transpose is kept.
    Misses { sums: Vec<f32>, transposed: Vec<f32> },
}

pub(crate) struct Moments {
    pub width: usize,
    /// The upper triangle of the inputs' products.
    second: Vec<f32>,
    pub cross: Cross,
    tokens: usize,
}

impl Moments {
    pub fn new(width: usize, cross: Cross) -> Self {
        Self { width, second: vec![0.0; width * width], cross, tokens: 0 }
    }

    pub fn add(&mut self, pool: &Pool, sample: &Sample) {
        let width = self.width;
        let inputs = Dense::new(&sample.inputs, width);
        Product::new(inputs.transposed(), inputs).upper_triangle().add_to(pool, &mut self.second, width);
        match &mut self.cross {
            Cross::None => {}
            Cross::Gaps(sums) => {
                Product::new(inputs.transposed(), Dense::new(&sample.gaps, width)).add_to(pool, sums, width)
            }
            Cross::Misses { sums, transposed } => {
                let outputs = transposed.len() / width;
                let misses = sample.misses(pool, transposed, outputs);
                Product::new(inputs.transposed(), Dense::new(&misses, outputs)).add_to(pool, sums, outputs);
            }
        }
        self.tokens += sample.inputs.len() / width;
    }

    /// Each input's sum of squares.
    pub fn squares(&self) -> Vec<f32> {
        self.second.iter().step_by(self.width + 1).copied().collect()
    }

    /// What is added to each of those. The fewer the tokens for each input, the less their correlations are believed.
    ///
    /// Of all tokens, `distinct_share` told something new.
    pub fn damping(&self, distinct_share: f32) -> Vec<f32> {
        let squares = self.squares();
        let mut sorted = squares.clone();
        sorted.sort_by(f32::total_cmp);
        // A few inputs can be thousands of times larger than the rest.
        let ceiling = sorted[self.width * 49 / 50];
        let usual = sorted.iter().map(|square| square.min(ceiling)).sum::<f32>() / self.width as f32;
        let doubt = self.width as f32 / (distinct_share * self.tokens as f32).max(1.0);
        let own = OWN_DAMPING[0] + OWN_DAMPING[1] * doubt.min(1.0);
        let shared = SHARED_DAMPING[0] + SHARED_DAMPING[1] * doubt;
        squares.iter().map(|square| (own * square + shared * usual).max(1e-20)).collect()
    }

    /// The upper triangle of the inputs' products, which it then no longer holds.
    pub fn take_second(&mut self) -> Vec<f32> {
        std::mem::take(&mut self.second)
    }
}
