//! Attention layers: over a sequence's own tokens, and over an encoder's output.

use std::sync::Arc;

use kernels::PositionBias;

use super::attend::Scores;
use super::kv_cache::{Heads, KvCache};
use super::linear::Linear;
use super::norm::Norm;
use super::rope::Rope;
use crate::Error;
use crate::loader::Loader;
use crate::pass::{Lowered, Pass, Sight, Value};

/// The four matrices of an attention layer, each with its bias if the file has one.
pub(crate) struct Projections {
    pub heads: Heads,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

impl Projections {
    /// Loads `PREFIX_q`, `PREFIX_k` and `PREFIX_v`, or else `PREFIX_qkv`, and `PREFIX_OUTPUT`.
    pub fn load(loader: &mut Loader, prefix: &str, output: &str, width: usize, heads: Heads) -> Result<Self, Error> {
        let name = |part: &str| format!("{prefix}_{part}");
        let query_width = heads.queries * heads.size;
        let key_width = heads.keys * heads.size;
        loader.unfuse(&name("qkv"), &[(name("q"), query_width), (name("k"), key_width), (name("v"), key_width)])?;
        Ok(Self {
            heads,
            query: Linear::load(loader, &name("q"), width, query_width)?,
            key: Linear::load(loader, &name("k"), width, key_width)?,
            value: Linear::load(loader, &name("v"), width, key_width)?,
            output: Linear::load(loader, &name(output), query_width, width)?,
        })
    }
}

/// Norms of the queries and the keys, which come before RoPE.
pub(crate) struct HeadNorms {
    pub query: Norm,
    pub key: Norm,
}

pub(crate) struct SelfAttention {
    pub projections: Projections,
    pub head_norms: Option<HeadNorms>,
    pub rope: Option<Arc<Rope>>,
    pub position_bias: Option<Arc<PositionBias>>,
    /// What dot products are multiplied by.
    pub scale: f32,
    /// How many tokens each token sees, itself included. `None` is all of them.
    pub window: Option<usize>,
}

impl SelfAttention {
    /// Scaled dot-product attention over all tokens, with nothing that tells positions apart.
    pub fn new(projections: Projections) -> Self {
        let scale = (projections.heads.size as f32).sqrt().recip();
        Self { projections, head_norms: None, rope: None, position_bias: None, scale, window: None }
    }

    /// Caches the rows' keys and values, and gives each row its heads' results.
    pub fn mix<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        cache: &'a KvCache,
        rows: &'a Lowered<'a>,
    ) -> Value<'a> {
        let Projections { query, key, value, .. } = &self.projections;
        let [mut queries, mut keys, values] = pass.linears(x, [query, key, value]);
        if let Some(norms) = &self.head_norms {
            queries = pass.norm(&queries, &norms.query);
            keys = pass.norm(&keys, &norms.key);
        }
        if let Some(rope) = &self.rope {
            queries = pass.rotate(&queries, rope, &rows.positions);
            keys = pass.rotate(&keys, rope, &rows.positions);
        }
        let own = rows.own_tokens(self.window);
        pass.store(cache, &own.slots, &keys, &values);
        pass.attend(&queries, cache, &own.sight, Scores { scale: self.scale, bias: self.position_bias.as_deref() })
    }

    /// The layer's output, from what `mix` gave.
    pub fn project<'a>(&'a self, pass: &mut Pass<'a>, mixed: &Value<'a>) -> Value<'a> {
        pass.linear(mixed, &self.projections.output)
    }
}

pub(crate) struct CrossAttention {
    /// Of the decoder's states.
    pub norm: Norm,
    pub projections: Projections,
    /// What dot products are multiplied by.
    pub scale: f32,
}

impl CrossAttention {
    /// Caches the keys and values of the encoder's output.
    pub fn store<'a>(&'a self, pass: &mut Pass<'a>, encoded: &Value<'a>, cache: &'a KvCache, slots: &'a [u32]) {
        let [keys, values] = pass.linears(encoded, [&self.projections.key, &self.projections.value]);
        pass.store(cache, slots, &keys, &values);
    }

    pub fn forward<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        cache: &'a KvCache,
        sight: &'a Sight,
    ) -> Value<'a> {
        let normed = pass.norm(x, &self.norm);
        let queries = pass.linear(&normed, &self.projections.query);
        let mixed = pass.attend(&queries, cache, sight, Scores { scale: self.scale, bias: None });
        pass.linear(&mixed, &self.projections.output)
    }
}
