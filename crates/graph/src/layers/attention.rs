//! Attention over a sequence's own tokens.

use std::sync::Arc;

use kernels::PositionBias;

use super::attend::Scores;
use super::disentangled::Distances;
use super::kv_cache::{Heads, KvCache};
use super::linear::Linear;
use super::norm::Norm;
use super::rope::Rope;
use crate::Error;
use crate::loader::Loader;
use crate::pass::{Lowered, Pass, Value};

/// Where a layer's queries, keys and values come from.
pub(crate) enum Inputs {
    Separate {
        query: Linear,
        key: Linear,
        value: Linear,
    },
    /// The same, but in each head a gate for its result follows the query. It has no lowering for a GPU.
    Gated {
        query: Linear,
        key: Linear,
        value: Linear,
    },
    /// One matrix gives all three, and adapters change it as one.
    Fused(Linear),
    /// The values are the keys as they are before their norm and RoPE.
    KeysAsValues {
        query: Linear,
        key: Linear,
    },
    /// The layer reads the keys and values of an earlier `block`.
    Borrowed {
        query: Linear,
        block: usize,
    },
}

impl Inputs {
    /// Loads `PREFIX_q`, `PREFIX_k` and `PREFIX_v`, which the file may hold as `PREFIX_qkv`.
    pub fn separate(loader: &mut Loader, prefix: &str, width: usize, heads: Heads) -> Result<Self, Error> {
        let [query, key, value] = load_three(loader, prefix, width, heads.queries * heads.size, heads)?;
        Ok(Self::Separate { query, key, value })
    }

    pub fn gated(loader: &mut Loader, prefix: &str, width: usize, heads: Heads) -> Result<Self, Error> {
        let [query, key, value] = load_three(loader, prefix, width, 2 * heads.queries * heads.size, heads)?;
        Ok(Self::Gated { query, key, value })
    }

    /// Loads `PREFIX_qkv`.
    pub fn fused(loader: &mut Loader, prefix: &str, width: usize, heads: Heads) -> Result<Self, Error> {
        let outputs = (heads.queries + 2 * heads.keys) * heads.size;
        Ok(Self::Fused(Linear::load(loader, &format!("{prefix}_qkv"), width, outputs)?))
    }
}

pub(super) fn load_three(
    loader: &mut Loader,
    prefix: &str,
    width: usize,
    query_width: usize,
    heads: Heads,
) -> Result<[Linear; 3], Error> {
    let name = |part: &str| format!("{prefix}_{part}");
    let key_width = heads.keys * heads.size;
    loader.unfuse(&name("qkv"), &[(name("q"), query_width), (name("k"), key_width), (name("v"), key_width)])?;
    Ok([
        Linear::load(loader, &name("q"), width, query_width)?,
        Linear::load(loader, &name("k"), width, key_width)?,
        Linear::load(loader, &name("v"), width, key_width)?,
    ])
}

/// Norms of the queries, keys and values, which come before RoPE.
#[derive(Default)]
pub(crate) struct HeadNorms {
    pub query: Option<Norm>,
    pub key: Option<Norm>,
    pub value: Option<Norm>,
}

/// Queries grow by `1 + rate * ln(1 + position / period)`, with the quotient rounded down.
#[derive(Clone, Copy)]
pub(crate) struct QueryGrowth {
    pub rate: f32,
    pub period: usize,
}

pub(crate) struct SelfAttention {
    pub heads: Heads,
    pub inputs: Inputs,
    pub output: Linear,
    pub norms: HeadNorms,
    pub rope: Option<Arc<Rope>>,
    pub query_growth: Option<QueryGrowth>,
    pub position_bias: Option<Arc<PositionBias>>,
    /// Only with [`Inputs::Separate`], on whole texts.
    pub distances: Option<Arc<Distances>>,
    /// What dot products are multiplied by.
    pub scale: f32,
    /// How many tokens each token sees, itself included. `None` is all of them.
    pub window: Option<usize>,
}

/// What a layer's `Inputs` gave.
struct Projected<'a> {
    queries: Value<'a>,
    keys_and_values: Option<[Value<'a>; 2]>,
    gates: Option<Value<'a>>,
}

impl SelfAttention {
    /// Scaled dot-product attention over all tokens, with nothing that tells positions apart.
    pub fn new(heads: Heads, inputs: Inputs, output: Linear) -> Self {
        Self {
            heads,
            inputs,
            output,
            norms: HeadNorms::default(),
            rope: None,
            query_growth: None,
            position_bias: None,
            distances: None,
            scale: (heads.size as f32).sqrt().recip(),
            window: None,
        }
    }

    /// The block whose keys and values it reads, if it has none of its own.
    pub fn lender(&self) -> Option<usize> {
        if let Inputs::Borrowed { block, .. } = self.inputs { Some(block) } else { None }
    }

    /// Caches the rows' keys and values, and gives each row its heads' results.
    pub fn mix<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        cache: &'a KvCache,
        rows: &'a Lowered<'a>,
    ) -> Value<'a> {
        let Projected { queries, keys_and_values, gates } = self.project_inputs(pass, x);
        let mut queries = self.norm_and_rotate(pass, &queries, self.norms.query.as_ref(), rows);
        if let Some(QueryGrowth { rate, period }) = self.query_growth {
            let factor = |position: &usize| 1.0 + rate * libm::logf(1.0 + (position / period) as f32);
            queries = pass.scale_rows(&queries, rows.positions.iter().map(factor).collect());
        }
        let own = rows.own_tokens(self.window);
        if let Some([keys, values]) = keys_and_values {
            let values = pass.norm_if(&values, self.norms.value.as_ref());
            let keys = self.norm_and_rotate(pass, &keys, self.norms.key.as_ref(), rows);
            pass.store(cache, &own.slots, &keys, &values);
            if let (Some(distances), Inputs::Separate { query, key, .. }) = (&self.distances, &self.inputs) {
                return distances.attend(pass, [&queries, &keys], [query, key], cache, rows, self.scale);
            }
        }
        let scores = Scores { scale: self.scale, bias: self.position_bias.as_deref() };
        let mixed = pass.attend(&queries, cache, &own.sight, scores);
        let Some(gates) = gates else { return mixed };
        pass.map_rows(&[&mixed, &gates], |sources, row, out| {
            out.copy_from_slice(sources[0].row(row));
            kernels::sigmoid_gate(out, sources[1].row(row));
        })
    }

    fn project_inputs<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>) -> Projected<'a> {
        let Heads { queries: query_heads, keys: key_heads, size } = self.heads;
        let plain = |[queries, keys, values]: [Value<'a>; 3]| Projected {
            queries,
            keys_and_values: Some([keys, values]),
            gates: None,
        };
        match &self.inputs {
            Inputs::Separate { query, key, value } => plain(pass.linears(x, [query, key, value])),
            Inputs::Gated { query, key, value } => {
                let [both, keys, values] = pass.linears(x, [query, key, value]);
                let [queries, gates] = part_queries_from_gates(pass, &both, size);
                Projected { gates: Some(gates), ..plain([queries, keys, values]) }
            }
            Inputs::Fused(all) => {
                let mut all = pass.linear(x, all);
                plain([query_heads, key_heads, key_heads].map(|heads| all.take(heads * size)))
            }
            Inputs::KeysAsValues { query, key } => {
                let [queries, keys] = pass.linears(x, [query, key]);
                plain([queries, keys.clone(), keys])
            }
            Inputs::Borrowed { query, .. } => {
                Projected { queries: pass.linear(x, query), keys_and_values: None, gates: None }
            }
        }
    }

    fn norm_and_rotate<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        norm: Option<&'a Norm>,
        rows: &'a Lowered<'a>,
    ) -> Value<'a> {
        let normed = pass.norm_if(x, norm);
        match &self.rope {
            Some(rope) => pass.rotate(&normed, rope, rows),
            None => normed,
        }
    }
}

fn part_queries_from_gates<'a>(pass: &mut Pass<'a>, both: &Value<'a>, size: usize) -> [Value<'a>; 2] {
    let half = both.width() / 2;
    let parted = pass.map_rows(&[both], move |sources, row, out| {
        for (head, pair) in sources[0].row(row).chunks(2 * size).enumerate() {
            out[head * size..][..size].copy_from_slice(&pair[..size]);
            out[half + head * size..][..size].copy_from_slice(&pair[size..]);
        }
    });
    [0, 1].map(|index| parted.part(index, half))
}
