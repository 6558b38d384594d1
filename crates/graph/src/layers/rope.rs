//! Rotary position embeddings, with the angles that transformers computes.

use std::f32::consts::TAU;
use std::sync::Arc;

use gguf::TensorType;
use gguf::names::GENERATION_CONFIG;
use kernels::Pairing;
use kernels::maths::{ln, pow};

use crate::Error;
use crate::loader::Loader;
use crate::matrix::Floats;
use crate::pass::{Lowered, Pass, Value};

pub(crate) struct Rope {
    pub head_size: usize,
    pairing: Pairing,
    base: f32,
    /// What each pair's frequency is divided by: all kinds of scaling come down to this and `magnitude`.
    divisors: Floats,
    frequencies: Vec<f32>,
    /// LongRoPE's, for sequences that have outgrown the short context. Others have none.
    long_frequencies: Vec<f32>,
    magnitude: f32,
}

impl Rope {
    /// The rotation of whole heads, with no scaling.
    pub fn plain(head_size: usize, pairing: Pairing, base: f32) -> Self {
        let divisors = vec![1.0; head_size / 2];
        let frequencies = frequencies(base, &divisors);
        let divisors = divisors.into();
        Self { head_size, pairing, base, divisors, frequencies, long_frequencies: Vec::new(), magnitude: 1.0 }
    }

    /// The rotation that the file's `rope` settings describe.
    pub fn load(loader: &mut Loader, head_size: usize, pairing: Pairing) -> Result<Self, Error> {
        let size = loader.size("rope.dimension_count", Some(head_size))?;
        if size > head_size || size % 2 != 0 {
            return Err(loader
                .bad_setting("rope.dimension_count", format!("is {size}, but must be even and at most {head_size}")));
        }
        let base = loader.positive("rope.freq_base", 10_000.0)?;
        let long_divisors = loader.floats("rope_factors_long.weight", [size / 2, 1])?;
        let stored_divisors = match long_divisors {
            Some(_) => Some(loader.require_floats("rope_factors_short.weight", [size / 2, 1])?),
            None => loader.floats("rope_freqs.weight", [size / 2, 1])?,
        };
        let mut divisors = stored_divisors.map_or(vec![1.0; size / 2], |stored| stored.to_vec());
        let mut magnitude = loader.positive("rope.scaling.attn_factor", 1.0)?;
        // Zero stands for no scaling in some files, and old ones use another key.
        let factor = loader.setting::<f32>("rope.scaling.factor")?.or(loader.setting("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor > 0.0).unwrap_or(1.0);
        match loader.setting("rope.scaling.type")?.unwrap_or("linear") {
            "none" => {}
            "longrope" | "linear" if long_divisors.is_some() && factor == 1.0 => {}
            _ if long_divisors.is_some() => {
                return Err(loader.bad_setting("rope.scaling.type", "cannot add other scaling to LongRoPE".into()));
            }
            "linear" => divisors.iter_mut().for_each(|divisor| *divisor *= factor),
            "yarn" => {
                magnitude *= yarn_magnitude(loader, factor)?;
                let ramp = yarn_ramp(loader, size, base)?;
                for (divisor, slowed) in divisors.iter_mut().zip(ramp) {
                    *divisor /= slowed / factor + (1.0 - slowed);
                }
            }
            other => {
                return Err(loader
                    .bad_setting("rope.scaling.type", format!("is {other:?}; none, linear and yarn are supported")));
            }
        }
        let long_frequencies = long_divisors.map_or(Vec::new(), |divisors| frequencies(base, &divisors));
        let frequencies = frequencies(base, &divisors);
        Ok(Self { head_size, pairing, base, divisors: divisors.into(), frequencies, long_frequencies, magnitude })
    }

    pub fn has_long_factors(&self) -> bool {
        !self.long_frequencies.is_empty()
    }

    /// The cosine and sine of each pair in each row.
    fn table(&self, rows: &Lowered) -> Arc<[[f32; 2]]> {
        let mut table = Vec::new();
        for (&position, &is_long) in rows.positions.iter().zip(&rows.are_long) {
            for frequency in if is_long { &self.long_frequencies } else { &self.frequencies } {
                let (sin, cos) = libm::sincos(f64::from(position as f32 * frequency));
                table.push([cos as f32 * self.magnitude, sin as f32 * self.magnitude]);
            }
        }
        table.into()
    }
}

fn frequencies(base: f32, divisors: &[f32]) -> Vec<f32> {
    let size = 2 * divisors.len();
    let frequency = |(pair, divisor)| 1.0 / pow(base, (2 * pair) as f32 / size as f32) / divisor;
    divisors.iter().enumerate().map(frequency).collect()
}

/// What YaRN multiplies queries and keys by.
///
/// runner's converter stores config.json's `attention_factor`, which replaces the usual value in transformers.
/// llama.cpp's stores `attn_factor` under the same key, and transformers ignores that. YaRN's own values are never
/// below 1, while `attn_factor` is used to cancel them, which tells most files apart.
fn yarn_magnitude(loader: &mut Loader, factor: f32) -> Result<f32, Error> {
    const KEY: &str = "rope.scaling.yarn_attn_factor";
    let growth = 0.1 * ln(factor.max(1.0));
    // Ministral's `mscale_all_dim`.
    let taken_back: f32 = loader.setting("rope.scaling.yarn_log_multiplier")?.unwrap_or(0.0);
    let usual = (growth + 1.0) / (growth * taken_back + 1.0);
    let stored = loader.positive(KEY, usual)?;
    if stored == usual || loader.file.metadata.get::<&str>(GENERATION_CONFIG)?.is_some() {
        return Ok(stored);
    }
    let (taken, other, meaning) = if stored < 1.0 {
        (usual, stored, "`attn_factor`, which transformers ignores. If it is `attention_factor`")
    } else {
        (stored, usual, "`attention_factor`, which transformers applies. If it is `attn_factor`")
    };
    loader.notes.push(format!(
        "the file's {KEY} of {stored} is taken for config.json's {meaning}, set yarn_attn_factor to {}",
        other / taken
    ));
    Ok(taken)
}

/// For each pair, how much of YaRN's slowing applies: none for fast pairs, all for slow ones.
fn yarn_ramp(loader: &Loader, size: usize, base: f32) -> Result<Vec<f32>, Error> {
    let trained = loader.size("rope.scaling.original_context_length", loader.setting("context_length")?)? as f32;
    let pair_that_turns = |times: f32| size as f32 * ln(trained / (times * TAU)) / (2.0 * ln(base));
    let low = pair_that_turns(loader.positive("rope.scaling.yarn_beta_fast", 32.0)?).floor().max(0.0);
    let high = pair_that_turns(loader.positive("rope.scaling.yarn_beta_slow", 1.0)?).ceil().min(size as f32 - 1.0);
    let share = 1.0 - loader.setting("rope.scaling.yarn_ext_factor")?.filter(|&mix: &f32| mix >= 0.0).unwrap_or(1.0);
    let ramp = |pair: usize| ((pair as f32 - low) / (high - low).max(0.001)).clamp(0.0, 1.0);
    Ok((0..size / 2).map(|pair| ramp(pair) + (1.0 - ramp(pair)) * share).collect())
}

impl<'a> Pass<'a> {
    pub fn rotate(&mut self, x: &Value<'a>, rope: &'a Rope, rows: &'a Lowered<'a>) -> Value<'a> {
        let positions = &rows.positions[..];
        let pairs = rope.frequencies.len();
        if self.on_device {
            let divisors = self.floats_on_device(&rope.divisors);
            let halves = rope.pairing == Pairing::Halves;
            let as_integers = || positions.iter().map(|&position| position as i32).collect();
            let positions = self.shared_input(positions, None, TensorType::I32, &[x.rows()], as_integers);
            return self.by_head(x, rope.head_size, |graph, heads| {
                graph.rope([heads, positions, divisors], 2 * pairs, halves, rope.base, rope.magnitude)
            });
        }
        let addresses = [std::ptr::from_ref(rope).addr(), positions.as_ptr().addr()];
        let table = self.rotations.entry(addresses).or_insert_with(|| rope.table(rows)).clone();
        self.map_rows(&[x], move |sources, row, out| {
            out.copy_from_slice(sources[0].row(row));
            kernels::rotate(out, rope.head_size, &table[row * pairs..][..pairs], rope.pairing);
        })
    }
}
