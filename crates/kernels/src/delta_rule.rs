//! The gated delta rule (arXiv 2412.06464), token by token. A chunked closed form would round differently.
//!
//! Each value head has a matrix `S` with a row for each place of a key. A token does this:
//!
//! ```text
//! change = (value - decay * key S) * strength
//! output = decay * query S + (query . key) * change
//! S      = decay * S + outer(key, change)
//! ```

use bytemuck::cast;

use crate::elementwise::{exp, sigmoid, sum};
use crate::lanes::{Lanes, with_lanes};
use crate::rows::SharedRows;
use crate::snapshots::{LINE, Line};
use crate::{Pool, Rows, Run, Snapshots};

/// One layer's delta rule for a batch of rows.
pub struct DeltaRule<'a> {
    /// All queries, then all keys, then all values. Value head `h` uses key head `h % key_heads`.
    pub input: Rows<'a>,
    /// The number of heads of queries, and of keys.
    pub key_heads: usize,
    /// The size of each of those.
    pub key_size: usize,
    /// For each value head, the logit of how strongly a token writes.
    pub strengths: Rows<'a>,
    /// For each value head, what gives its decay: `exp(rate * softplus(step + bias))`.
    pub steps: Rows<'a>,
    /// Those biases.
    pub step_biases: &'a [f32],
    /// Those rates, which are negative.
    pub rates: &'a [f32],
    /// Each row of `input` is in one of these.
    pub runs: &'a [Run],
}

/// What one token needs in one value head, beside its query, key and value.
#[derive(Clone, Copy, Default)]
struct Factors {
    /// These two make the query and the key unit vectors, and the query then smaller as in attention.
    query_scale: f32,
    key_scale: f32,
    /// The dot product of the scaled two.
    overlap: f32,
    decay: f32,
    strength: f32,
}

impl DeltaRule<'_> {
    /// Writes one row of `out`, as wide as the values, for each row of the input.
    pub fn run(&self, pool: &Pool, snapshots: &mut Snapshots, out: &mut [f32]) {
        let heads = self.rates.len();
        let values = self.input.columns(2 * self.key_heads * self.key_size..self.input.width());
        let size = values.width() / heads;
        let isa = pool.isa;
        let mut factors = vec![Factors::default(); self.input.count() * heads];
        pool.for_chunks(&mut factors, heads, |row, out| with_lanes!(isa, |lanes| self.factors(lanes, row, out)));

        // The columns of `S` do not depend on each other, so a task takes one line of them, which stays in the L1 cache.
        let strips = size.div_ceil(LINE);
        let out = SharedRows::new(out, values.width());
        snapshots.advance(pool, [heads * strips, self.key_size], self.runs, |part, rows, state| {
            let head = part / strips;
            let first = head * size + part % strips * LINE;
            let count = LINE.min((head + 1) * size - first);
            for row in rows {
                let mut value = [0.0; LINE];
                value[..count].copy_from_slice(&values.row(row)[first..][..count]);
                let pair = self.query_and_key(row, head % self.key_heads);
                let output =
                    with_lanes!(isa, |lanes| step(lanes.eight(), state, pair, &value, factors[row * heads + head]));
                // SAFETY: each part is one task, and owns its columns of every row.
                unsafe { out.cells(row, first, count) }.copy_from_slice(&output[..count]);
            }
        });
    }

    #[inline(always)]
    fn query_and_key(&self, row: usize, key_head: usize) -> [&[f32]; 2] {
        [key_head, self.key_heads + key_head].map(|head| &self.input.row(row)[head * self.key_size..][..self.key_size])
    }

    #[inline(always)]
    fn factors<L: Lanes>(&self, lanes: L, row: usize, out: &mut [Factors]) {
        const EPSILON: f32 = 1e-6;
        for head in 0..out.len() {
            if head < self.key_heads {
                let [query, key] = self.query_and_key(row, head);
                let query_scale = 1.0 / ((sum::<_, true>(lanes, query) + EPSILON) * self.key_size as f32).sqrt();
                let key_scale = 1.0 / (sum::<_, true>(lanes, key) + EPSILON).sqrt();
                let overlap = dot(query, key) * query_scale * key_scale;
                out[head] = Factors { query_scale, key_scale, overlap, ..Factors::default() };
            } else {
                out[head] = out[head % self.key_heads];
            }
            let step = self.steps.row(row)[head] + self.step_biases[head];
            let softplus = if step > 20.0 { step } else { libm::log1pf(exp(step)) };
            out[head].decay = exp(self.rates[head] * softplus);
            out[head].strength = sigmoid(self.strengths.row(row)[head]);
        }
    }
}

/// Summed in eight lanes.
#[inline(always)]
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut sums = [0.0f32; 8];
    for (left, right) in left.chunks(8).zip(right.chunks(8)) {
        for ((sum, left), right) in sums.iter_mut().zip(left).zip(right) {
            *sum = left.mul_add(*right, *sum);
        }
    }
    crate::lanes::sum_lanes(sums)
}

/// Takes some columns of `S` through one token, and gives their outputs.
#[inline(always)]
fn step<L: Lanes>(
    lanes: L,
    state: &mut [Line],
    [query, key]: [&[f32]; 2],
    value: &[f32; LINE],
    Factors { query_scale, key_scale, overlap, decay, strength }: Factors,
) -> [f32; LINE] {
    const VECTORS: usize = LINE / 8;
    let mut recalled = [lanes.splat(0.0); VECTORS];
    let mut answered = [lanes.splat(0.0); VECTORS];
    for ((line, &query), &key) in state.iter().zip(query).zip(key) {
        for v in 0..VECTORS {
            let held = lanes.load_f32(&line.0[v]);
            recalled[v] = lanes.mul_add(held, lanes.splat(key), recalled[v]);
            answered[v] = lanes.mul_add(held, lanes.splat(query), answered[v]);
        }
    }
    let mut output = [0.0; LINE];
    let mut changes = [lanes.splat(0.0); VECTORS];
    for v in 0..VECTORS {
        let recalled = cast::<_, [f32; 8]>(recalled[v]);
        let answered = cast::<_, [f32; 8]>(answered[v]);
        let mut scaled = [0.0; 8];
        for lane in 0..8 {
            let change = (value[8 * v + lane] - decay * key_scale * recalled[lane]) * strength;
            output[8 * v + lane] = decay * query_scale * answered[lane] + overlap * change;
            scaled[lane] = key_scale * change;
        }
        changes[v] = lanes.load_f32(&scaled);
    }
    let decay = lanes.splat(decay);
    for (line, &key) in state.iter_mut().zip(key) {
        for v in 0..VECTORS {
            let faded = lanes.mul(lanes.load_f32(&line.0[v]), decay);
            line.0[v] = cast(lanes.mul_add(lanes.splat(key), changes[v], faded));
        }
    }
    output
}
