//! Rounds the matrices that share an input.

use std::ops::Range;

use ggml::Codec;
use gguf::{Tensor, TensorType};
use kernels::{Dense, Pool, Product};

use crate::cholesky::Factor;
use crate::grid::Grid;
use crate::moments::{Cross, Moments, Sample};
use crate::{Error, rounding};

/// The rows of a large matrix that are in memory at once.
pub(crate) const SLAB_ROWS: usize = 2048;
/// The held-out tokens are like the fitted ones and other text is not, so the weights move less than is best for them.
const TRUST: f32 = 0.8;

/// Some rows of an unquantised tensor, and the type that they are to have.
pub(crate) struct Source<'a> {
    pub exact: &'a Tensor,
    pub rows: Range<usize>,
    pub kind: TensorType,
}

impl Source<'_> {
    pub fn decode(&self, rows: Range<usize>) -> Vec<f32> {
        let row_bytes = self.exact.kind.row_bytes(self.exact.shape[0]).expect("the model has loaded");
        let mut values = vec![0.0; rows.len() * self.exact.shape[0]];
        let codec = Codec::of(self.exact.kind).expect("the model has loaded");
        codec.decode(&self.exact.data()[rows.start * row_bytes..rows.end * row_bytes], &mut values);
        self.exact.release_rows(rows);
        values
    }
}

fn transposed(values: &[f32], width: usize) -> Vec<f32> {
    let rows = values.len() / width;
    let mut out = vec![0.0; values.len()];
    // In bands, so that each line of memory is read once.
    for first in (0..rows).step_by(16) {
        for (column, out) in out.chunks_mut(rows).enumerate() {
            for row in first..rows.min(first + 16) {
                out[row] = values[row * width + column];
            }
        }
    }
    out
}

/// The rounding of some matrices.
pub(crate) struct Site<'a> {
    pub pool: &'a Pool,
    pub sources: Vec<Source<'a>>,
    /// Tokens that the moments do not have.
    pub held_out: Sample,
    /// Whether the weights may move to make up for earlier matrices. Those that are embeddings too may not.
    pub may_move: bool,
    pub distinct_share: f32,
    pub goes_on: &'a dyn Fn() -> bool,
}

impl Site<'_> {
    /// Gives each source's stored rows.
    pub fn round(&self, samples: impl Iterator<Item = Sample>) -> Result<Vec<Vec<u8>>, Error> {
        let first = &self.sources[0];
        let mut moments = Moments::new(first.exact.shape[0], self.cross());
        for sample in samples {
            self.check_goes_on()?;
            moments.add(self.pool, &sample);
        }
        let squares = moments.squares();
        if !kernels::all_finite(&squares) {
            return Err(Error::NotFinite(first.exact.name.clone()));
        }
        let damping = moments.damping(self.distinct_share);
        let importance: Vec<_> = squares.iter().zip(&damping).map(|(square, damping)| square + damping).collect();
        let factors = self.factors(&mut moments, &damping);
        let round = |source: &Source| {
            let grid = Grid::of(source.kind);
            let group = grid.map_or(32, |grid| grid.group);
            let factor = &factors.iter().find(|(known, _)| *known == group).expect("each size has one").1;
            let slab_rows = if matches!(moments.cross, Cross::Misses { .. }) { source.rows.len() } else { SLAB_ROWS };
            let mut stored = Vec::new();
            for first in source.rows.clone().step_by(slab_rows) {
                self.check_goes_on()?;
                let mut weights = source.decode(first..source.rows.end.min(first + slab_rows));
                self.correct(&mut weights, &moments, factor);
                stored.extend(match grid {
                    Some(grid) => rounding::round(self.pool, grid, factor, &weights),
                    None => self.round_by_importance(source.kind, &weights, &importance),
                });
            }
            Ok(stored)
        };
        self.sources.iter().map(round).collect()
    }

    fn check_goes_on(&self) -> Result<(), Error> {
        if (self.goes_on)() { Ok(()) } else { Err(graph::Error::Interrupted.into()) }
    }

    /// The cheaper way to gather what the weights should make up for.
    fn cross(&self) -> Cross {
        let width = self.sources[0].exact.shape[0];
        let Sample { gaps, drifts, .. } = &self.held_out;
        match &self.sources[..] {
            _ if !self.may_move || gaps.iter().chain(drifts).all(|&gap| gap == 0.0) => Cross::None,
            [only] if !drifts.is_empty() || 2 * only.rows.len() < width => {
                let transposed = transposed(&only.decode(only.rows.clone()), width);
                Cross::Misses { sums: vec![0.0; transposed.len()], transposed }
            }
            _ => Cross::Gaps(vec![0.0; width * width]),
        }
    }

    /// One for each size of group that the sources have.
    fn factors(&self, moments: &mut Moments, damping: &[f32]) -> Vec<(usize, Factor)> {
        let is_used = |size: &usize| {
            self.sources.iter().any(|source| Grid::of(source.kind).map_or(32, |grid| grid.group) == *size)
        };
        let second = moments.take_second();
        [16, 32]
            .into_iter()
            .filter(is_used)
            .map(|size| (size, Factor::new(self.pool, &second, damping, size)))
            .collect()
    }

    /// Moves `weights` towards those that give the unquantised model's outputs from the quantised one's inputs.
    ///
    /// The whole move would also fit the noise of the tokens that it was found from. The held-out ones say how far to go.
    fn correct(&self, weights: &mut [f32], moments: &Moments, factor: &Factor) {
        let (pool, width) = (self.pool, moments.width);
        let outputs = weights.len() / width;
        let (transposed_weights, pulls) = match &moments.cross {
            Cross::None => return,
            Cross::Misses { sums, transposed } => (transposed.clone(), sums.clone()),
            Cross::Gaps(sums) => {
                let (transposed, mut pulls) = (transposed(weights, width), vec![0.0; weights.len()]);
                Product::new(Dense::new(sums, width), Dense::new(&transposed, outputs))
                    .add_to(pool, &mut pulls, outputs);
                (transposed, pulls)
            }
        };
        let mut ordered: Vec<_> =
            factor.order.iter().flat_map(|at| &pulls[at * outputs..][..outputs]).copied().collect();
        factor.solve(pool, &mut ordered, outputs);
        let mut moves = pulls;
        for (at, solved) in factor.order.iter().zip(ordered.chunks(outputs)) {
            moves[at * outputs..][..outputs].copy_from_slice(solved);
        }

        let misses = self.held_out.misses(pool, &transposed_weights, outputs);
        let mut gains = vec![0.0; misses.len()];
        Product::new(Dense::new(&self.held_out.inputs, width), Dense::new(&moves, outputs))
            .add_to(pool, &mut gains, outputs);
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
        let best_share = (dot(&misses, &gains) / dot(&gains, &gains)) as f32;
        if best_share > 0.0 && kernels::all_finite(&moves) {
            let share = TRUST * best_share.min(1.0);
            for (weight, change) in weights.iter_mut().zip(transposed(&moves, outputs)) {
                *weight += share * change;
            }
        }
    }

    /// For the types with codebooks, which only ggml can search.
    fn round_by_importance(&self, kind: TensorType, weights: &[f32], importance: &[f32]) -> Vec<u8> {
        let (width, importance) = (importance.len(), ggml::usable_importance(importance));
        let codec = Codec::of(kind).expect("the model has loaded");
        let row_bytes = kind.row_bytes(width).expect("the model has loaded");
        let mut stored = vec![0; weights.len() / width * row_bytes];
        self.pool.for_chunks(&mut stored, row_bytes, |row, out| {
            codec.encode_weighted(&weights[row * width..][..width], Some(&importance), out);
        });
        stored
    }
}
