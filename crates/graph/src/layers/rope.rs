//! Rotary position embeddings, with the angles that transformers computes.

use std::f32::consts::TAU;
use std::sync::Arc;

use gguf::TensorType;
use gguf::names::GENERATION_CONFIG;
use kernels::Pairing;

use crate::Error;
use crate::loader::Loader;
use crate::matrix::Floats;
use crate::pass::{Pass, Value};

pub(crate) struct Rope {
    head_size: usize,
    pairing: Pairing,
    base: f32,
    /// What each pair's frequency is divided by: all kinds of scaling come down to this and `magnitude`.
    divisors: Floats,
    frequencies: Vec<f32>,
    magnitude: f32,
}

impl Rope {
    pub fn load(loader: &mut Loader, head_size: usize, pairing: Pairing) -> Result<Self, Error> {
        let size = loader.size("rope.dimension_count", Some(head_size))?;
        if size > head_size || size % 2 != 0 {
            return Err(loader
                .bad_setting("rope.dimension_count", format!("is {size}, but must be even and at most {head_size}")));
        }
        let base = loader.positive("rope.freq_base", 10_000.0)?;
        let mut divisors =
            loader.floats("rope_freqs.weight", [size / 2, 1])?.map_or(vec![1.0; size / 2], |stored| stored.to_vec());
        let mut magnitude = loader.positive("rope.scaling.attn_factor", 1.0)?;
        // Zero stands for no scaling in some files, and old ones use another key.
        let factor = loader.setting::<f32>("rope.scaling.factor")?.or(loader.setting("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor > 0.0).unwrap_or(1.0);
        match loader.setting("rope.scaling.type")?.unwrap_or("linear") {
            "none" => {}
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
        let frequency = |(pair, divisor)| 1.0 / base.powf((2 * pair) as f32 / size as f32) / divisor;
        let frequencies = divisors.iter().enumerate().map(frequency).collect();
        Ok(Self { head_size, pairing, base, divisors: divisors.into(), frequencies, magnitude })
    }

    /// The cosine and sine of each pair at each position.
    fn table(&self, positions: &[usize]) -> Arc<[[f32; 2]]> {
        let turn = |position: usize, frequency: f32| {
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            [cos as f32 * self.magnitude, sin as f32 * self.magnitude]
        };
        let row = |&position| self.frequencies.iter().map(move |&frequency| turn(position, frequency));
        positions.iter().flat_map(row).collect()
    }
}

/// What YaRN multiplies queries and keys by.
///
/// runner's converter stores config.json's `attention_factor`, which replaces the usual value in transformers.
/// llama.cpp's stores `attn_factor` under the same key, and transformers ignores that. YaRN's own values are never
/// below 1, while `attn_factor` is used to cancel them, which tells most files apart.
fn yarn_magnitude(loader: &mut Loader, factor: f32) -> Result<f32, Error> {
    const KEY: &str = "rope.scaling.yarn_attn_factor";
    let usual = 0.1 * factor.max(1.0).ln() + 1.0;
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
        "the file's {KEY} of {stored} is taken for config.json's {meaning}, give --yarn-attn-factor {}",
        other / taken
    ));
    Ok(taken)
}

/// For each pair, how much of YaRN's slowing applies: none for fast pairs, all for slow ones.
fn yarn_ramp(loader: &Loader, size: usize, base: f32) -> Result<Vec<f32>, Error> {
    let trained = loader.size("rope.scaling.original_context_length", loader.setting("context_length")?)? as f32;
    let pair_that_turns = |times: f32| size as f32 * (trained / (times * TAU)).ln() / (2.0 * base.ln());
    let low = pair_that_turns(loader.positive("rope.scaling.yarn_beta_fast", 32.0)?).floor().max(0.0);
    let high = pair_that_turns(loader.positive("rope.scaling.yarn_beta_slow", 1.0)?).ceil().min(size as f32 - 1.0);
    let share = 1.0 - loader.setting("rope.scaling.yarn_ext_factor")?.filter(|&mix: &f32| mix >= 0.0).unwrap_or(1.0);
    let ramp = |pair: usize| ((pair as f32 - low) / (high - low).max(0.001)).clamp(0.0, 1.0);
    Ok((0..size / 2).map(|pair| ramp(pair) + (1.0 - ramp(pair)) * share).collect())
}

impl<'a> Pass<'a> {
    /// `positions` must be the same throughout a pass.
    pub fn rotate(&mut self, x: &Value<'a>, rope: &'a Rope, positions: &'a [usize]) -> Value<'a> {
        let pairs = rope.frequencies.len();
        if self.on_device {
            let divisors = self.floats_on_device(&rope.divisors);
            let halves = rope.pairing == Pairing::Halves;
            let as_integers = || positions.iter().map(|&position| position as i32).collect();
            let positions = self.shared_input(positions, None, TensorType::I32, &[x.rows()], as_integers);
            return self.by_head(x, rope.head_size, |graph, heads| {
                graph.rope(heads, positions, divisors, 2 * pairs, halves, rope.base, rope.magnitude)
            });
        }
        let address = std::ptr::from_ref(rope).addr();
        let table = self.rotations.entry(address).or_insert_with(|| rope.table(positions)).clone();
        self.map_rows(&[x], move |sources, row, out| {
            out.copy_from_slice(sources[0].row(row));
            kernels::rotate(out, rope.head_size, &table[row * pairs..][..pairs], rope.pairing);
        })
    }
}
