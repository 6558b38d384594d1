//! Attention over an encoder's output.

use super::attend::Scores;
use super::attention::load_three;
use super::kv_cache::{Heads, KvCache};
use super::linear::Linear;
use crate::Error;
use crate::loader::Loader;
use crate::pass::{Pass, Sight, Value};

pub(crate) struct CrossAttention {
    pub heads: Heads,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    /// What dot products are multiplied by.
    scale: f32,
}

impl CrossAttention {
    /// Loads `PREFIX_q`, `PREFIX_k`, `PREFIX_v` and `PREFIX_o`.
    pub fn load(loader: &mut Loader, prefix: &str, width: usize, heads: Heads, scale: f32) -> Result<Self, Error> {
        let query_width = heads.queries * heads.size;
        let [query, key, value] = load_three(loader, prefix, width, query_width, heads)?;
        let output = Linear::load(loader, &format!("{prefix}_o"), query_width, width)?;
        Ok(Self { heads, query, key, value, output, scale })
    }

    /// Caches the keys and values of the encoder's output.
    pub fn store<'a>(&'a self, pass: &mut Pass<'a>, encoded: &Value<'a>, cache: &'a KvCache, slots: &'a [u32]) {
        let [keys, values] = pass.linears(encoded, [&self.key, &self.value]);
        pass.store(cache, slots, &keys, &values);
    }

    pub fn forward<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        cache: &'a KvCache,
        sight: &'a Sight,
    ) -> Value<'a> {
        let queries = pass.linear(x, &self.query);
        let mixed = pass.attend(&queries, cache, sight, Scores { scale: self.scale, bias: None });
        pass.linear(&mixed, &self.output)
    }
}
