//! T5: the original, the gated-GELU line (v1.1, Flan, mT5), and UMT5 with a position bias in every block.

use std::sync::Arc;

use kernels::{Activation, PositionBias};

use crate::Error;
use crate::attention::Scores;
use crate::batch::{Lowered, Sight};
use crate::cache::{Cache, Heads, LayerCache};
use crate::embedding::Embedding;
use crate::linear::Linear;
use crate::loader::Loader;
use crate::model::{Network, Shape};
use crate::pass::{Norm, Pass, Value};

pub(crate) struct T5 {
    shape: Shape,
    encoder_embedding: Embedding,
    decoder_embedding: Embedding,
    encoder: Vec<Block>,
    encoder_norm: Norm,
    decoder: Vec<(Block, Attention)>,
    decoder_norm: Norm,
    head: Linear,
}

#[derive(Clone, Copy)]
struct Sizes {
    width: usize,
    heads: Heads,
    epsilon: f32,
}

struct Attention {
    norm: Norm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

impl Attention {
    fn load(loader: &mut Loader, name: &str, Sizes { width, heads, epsilon }: Sizes) -> Result<Self, Error> {
        Ok(Self {
            norm: loader.norm(&format!("{name}_norm"), width, epsilon)?,
            query: Linear::load(loader, &format!("{name}_q"), width, heads.queries * heads.size)?,
            key: Linear::load(loader, &format!("{name}_k"), width, heads.keys * heads.size)?,
            value: Linear::load(loader, &format!("{name}_v"), width, heads.keys * heads.size)?,
            output: Linear::load(loader, &format!("{name}_o"), heads.queries * heads.size, width)?,
        })
    }

    /// Cross-attention, over keys and values that the encoder left in `cache`.
    fn to_memory<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        cache: &'a LayerCache,
        sight: &'a Sight,
    ) -> Value<'a> {
        let normed = pass.norm(x, &self.norm);
        let q = pass.linear(&normed, &self.query);
        let mixed = pass.attend(&q, cache, sight, Scores::Raw(None));
        let change = pass.linear(&mixed, &self.output);
        pass.add(x, &change)
    }
}

struct Block {
    attention: Attention,
    bias: Arc<PositionBias>,
    feed_forward_norm: Norm,
    activation: Activation,
    gate: Option<Linear>,
    up: Linear,
    down: Linear,
}

impl Block {
    fn load_stack(loader: &mut Loader, stack: &str, count: usize, sizes: Sizes) -> Result<Vec<Self>, Error> {
        let (width, inner) = (sizes.width, loader.size("feed_forward_length", None)?);
        let gated = loader.find("enc.blk.0.ffn_gate.weight").is_some();
        let activation = match loader.setting("feed_forward_activation")? {
            None if gated => Activation::Gelu,
            None | Some("relu") => Activation::Relu,
            Some("gelu") => Activation::Gelu,
            Some("silu") => Activation::Silu,
            Some(other) => {
                return Err(
                    loader.bad_setting("feed_forward_activation", format!("is {other:?}, not relu, gelu or silu"))
                );
            }
        };
        let mut blocks: Vec<Self> = Vec::new();
        for index in 0..count {
            let name = |part: &str| format!("{stack}.blk.{index}.{part}");
            let bias = load_bias(loader, &name("attn_rel_b.weight"), sizes.heads.queries, stack == "enc")?;
            let bias = bias.map(Arc::new).or_else(|| Some(blocks.first()?.bias.clone()));
            blocks.push(Self {
                attention: Attention::load(loader, &name("attn"), sizes)?,
                bias: bias.ok_or_else(|| Error::MissingTensor(name("attn_rel_b.weight")))?,
                feed_forward_norm: loader.norm(&name("ffn_norm"), width, sizes.epsilon)?,
                activation,
                gate: gated.then(|| Linear::load(loader, &name("ffn_gate"), width, inner)).transpose()?,
                up: Linear::load(loader, &name("ffn_up"), width, inner)?,
                down: Linear::load(loader, &name("ffn_down"), inner, width)?,
            });
        }
        Ok(blocks)
    }

    fn attend<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        cache: &'a LayerCache,
        rows: &'a Lowered<'a>,
    ) -> Value<'a> {
        let Attention { norm, query, key, value, output } = &self.attention;
        let normed = pass.norm(x, norm);
        let [q, k, v] = pass.linears(&normed, [query, key, value]);
        pass.store(cache, &rows.slots, &k, &v);
        let mixed = pass.attend(&q, cache, &rows.own, Scores::Raw(Some(&self.bias)));
        let change = pass.linear(&mixed, output);
        pass.add(x, &change)
    }

    fn feed_forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>) -> Value<'a> {
        let normed = pass.norm(x, &self.feed_forward_norm);
        let activated = if let Some(gate) = &self.gate {
            let [gate, up] = pass.linears(&normed, [gate, &self.up]);
            pass.activate(self.activation, &gate, Some(&up))
        } else {
            let up = pass.linear(&normed, &self.up);
            pass.activate(self.activation, &up, None)
        };
        let change = pass.linear(&activated, &self.down);
        pass.add(x, &change)
    }
}

/// Spreads a table of buckets out to one entry for each distance.
fn load_bias(loader: &mut Loader, name: &str, heads: usize, both_ways: bool) -> Result<Option<PositionBias>, Error> {
    let buckets = loader.size("attention.relative_buckets_count", None)?;
    let reach = loader.size("attention.relative_max_distance", Some(128))?;
    if buckets < 4 || !(buckets / 2 + 1..=1 << 14).contains(&reach) {
        return Err(loader.bad_setting(
            "attention.relative_buckets_count",
            format!("is {buckets}, which does not suit a maximum distance of {reach}"),
        ));
    }
    let Some(by_bucket) = loader.floats(name, [heads, buckets])? else { return Ok(None) };
    let of_distance: Vec<_> =
        (-(reach as isize)..=reach as isize).map(|distance| bucket(distance, buckets, reach, both_ways)).collect();
    let table = (0..heads).flat_map(|head| of_distance.iter().map(move |bucket| bucket * heads + head));
    Ok(Some(PositionBias { table: table.map(|index| by_bucket[index]).collect(), reach }))
}

/// The bucket of a key `distance` places after its query: one each for near keys, then logarithmically wider.
fn bucket(distance: isize, buckets: usize, reach: usize, both_ways: bool) -> usize {
    let (count, first, apart) = match both_ways {
        true => (buckets / 2, if distance > 0 { buckets / 2 } else { 0 }, distance.unsigned_abs()),
        false => (buckets, 0, distance.min(0).unsigned_abs()),
    };
    let exact = count / 2;
    let share = (apart as f64 / exact as f64).ln() / (reach as f64 / exact as f64).ln();
    // Some boundaries fall exactly on a whole distance, which belongs to the further bucket.
    first
        + if apart < exact { apart } else { (exact + (share * (count - exact) as f64 + 1e-9) as usize).min(count - 1) }
}

impl T5 {
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let width = loader.size("embedding_length", None)?;
        let (heads, epsilon) =
            (Heads::load(loader, width)?, loader.positive("attention.layer_norm_rms_epsilon", 1e-6)?);
        let (sizes, depth) = (Sizes { width, heads, epsilon }, loader.size("block_count", None)?);
        let (embedding, head) = Embedding::load_with_head(loader, width)?;
        let encoder = Block::load_stack(loader, "enc", depth, sizes)?;
        let mut decoder = Vec::new();
        for block in Block::load_stack(loader, "dec", loader.size("decoder_block_count", Some(depth))?, sizes)? {
            let name = format!("dec.blk.{}.cross_attn", decoder.len());
            // Some checkpoints carry this table, and transformers ignores it too.
            loader.find(&format!("{name}_rel_b.weight"));
            decoder.push((block, Attention::load(loader, &name, sizes)?));
        }

        let (tied, mut decoder_norm) = (Embedding::is_tied(loader), loader.norm("dec.output_norm", width, epsilon)?);
        if loader.setting("scale_decoder_outputs")?.unwrap_or(tied) {
            decoder_norm.weights = decoder_norm.weights.iter().map(|weight| weight / (width as f32).sqrt()).collect();
        }
        let start =
            loader.setting("decoder_start_token_id")?.or(loader.file.metadata.get("tokenizer.ggml.bos_token_id")?);
        let start = start.filter(|&start: &u32| (start as usize) < embedding.vocabulary());
        let start = start.ok_or_else(|| {
            loader.bad_setting("decoder_start_token_id", "is missing or outside the vocabulary".into())
        })?;
        let shape = Shape {
            vocabulary: embedding.vocabulary(),
            heads,
            encoder_blocks: encoder.len(),
            decoder_blocks: decoder.len(),
            context: None,
            window: None,
            decoder_start: Some(start),
            tied,
        };
        let encoder_norm = loader.norm("enc.output_norm", width, epsilon)?;
        let encoder_embedding = embedding.for_stack(loader, "enc")?;
        let decoder_embedding = embedding.for_stack(loader, "dec")?;
        Ok(Self { shape, encoder_embedding, decoder_embedding, encoder, encoder_norm, decoder, decoder_norm, head })
    }
}

impl Network for T5 {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn encode<'a>(&'a self, pass: &mut Pass<'a>, cache: &'a Cache, rows: &'a Lowered<'a>) {
        let mut x = pass.embed(&self.encoder_embedding, rows);
        for (layer, block) in self.encoder.iter().enumerate() {
            pass.enter(layer);
            x = block.attend(pass, &x, &cache.encoder, rows);
            x = block.feed_forward(pass, &x);
        }
        let memory = pass.norm(&x, &self.encoder_norm);
        for (layer, ((_, cross), cache)) in self.decoder.iter().zip(&cache.memory).enumerate() {
            pass.enter(self.encoder.len() + layer);
            let [k, v] = pass.linears(&memory, [&cross.key, &cross.value]);
            pass.store(cache, &rows.memory.slots, &k, &v);
        }
    }

    fn decode<'a>(&'a self, pass: &mut Pass<'a>, cache: &'a Cache, rows: &'a Lowered<'a>) -> Option<Value<'a>> {
        let mut x = pass.embed(&self.decoder_embedding, rows);
        for (layer, (block, cross)) in self.decoder.iter().enumerate() {
            pass.enter(self.encoder.len() + layer);
            x = block.attend(pass, &x, &cache.own[layer], rows);
            x = cross.to_memory(pass, &x, &cache.memory[layer], &rows.memory);
            x = block.feed_forward(pass, &x);
        }
        rows.outputs.first()?;
        pass.enter(self.encoder.len() + self.decoder.len());
        let read = pass.select(&x, &rows.outputs);
        let normed = pass.norm(&read, &self.decoder_norm);
        Some(pass.linear(&normed, &self.head))
    }
}

#[cfg(test)]
mod tests {
    use super::bucket;

    #[test]
    fn buckets_start_where_transformers_starts_them() {
        let first_in =
            |wanted, both_ways| (0..200).find(|&apart| bucket(-apart, 32, 128, both_ways) == wanted).unwrap();
        assert_eq!((8..16).map(|wanted| first_in(wanted, true)).collect::<Vec<_>>(), [8, 12, 16, 23, 32, 46, 64, 91]);
        let decoder = [16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113];
        assert_eq!((16..32).map(|wanted| first_in(wanted, false)).collect::<Vec<_>>(), decoder);
        assert_eq!((bucket(3, 32, 128, true), bucket(3, 32, 128, false)), (19, 0));
    }
}
