//! DeBERTa's attention, in which queries and keys also meet an embedding of their distance.

use std::rc::Rc;

use kernels::{Attention, Bias, ContentBias, Dense, Pool, Product, Rows};

use super::embedding::Embedding;
use super::kv_cache::{Heads, KvCache};
use super::linear::Linear;
use super::norm::Norm;
use crate::pass::{Lowered, Pass, RowAdapters, Value};
use crate::{Adapters, Token};

/// The embeddings of distances, which all blocks share.
pub(crate) struct Distances {
    pub table: Embedding,
    pub norm: Option<Norm>,
    /// If further distances share an embedding, the one that gets the last.
    pub log_limit: Option<usize>,
}

impl Distances {
    /// The row of the table for a key that is `distance` places before its query.
    fn row(&self, distance: isize) -> usize {
        let span = self.table.vocabulary() as isize / 2;
        let exact = span / 2;
        let mut bucket = distance.abs();
        if let Some(limit) = self.log_limit.filter(|_| bucket > exact) {
            let share = libm::logf(bucket as f32 / exact as f32) / libm::logf((limit - 1) as f32 / exact as f32);
            bucket = exact + (share * (exact - 1) as f32).ceil() as isize;
        }
        (span + bucket * distance.signum()).clamp(0, 2 * span - 1) as usize
    }

    /// Attends over whole texts, whose `keys` are in the `cache`. The embeddings go through the tokens' `projections`.
    pub fn attend<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        [queries, keys]: [&Value<'a>; 2],
        projections: [&'a Linear; 2],
        cache: &'a KvCache,
        rows: &'a Lowered<'a>,
        scale: f32,
    ) -> Value<'a> {
        let reach = rows.positions.iter().max().map_or(0, |&last| last as isize);
        let used = self.row(-reach)..self.row(reach) + 1;
        let embeddings: Vec<_> = (-reach..=reach).map(|after| self.row(-after) - used.start).collect();
        let mut sets: Vec<&Adapters> = Vec::new();
        let mut texts = Vec::new();
        for run in &rows.runs {
            let own = rows.adapters[run.rows.start];
            let set = sets.iter().position(|known| *known == own).unwrap_or(sets.len());
            sets.extend((set == sets.len()).then_some(own));
            texts.push((run.rows.clone(), set));
        }
        let count = used.len();
        let owners = RowAdapters::new(sets.iter().flat_map(|&set| std::iter::repeat_n(set, count)).collect());
        let indices = sets.iter().flat_map(|_| used.clone().map(|row| row as Token)).collect();
        // These rows are no data to calibrate on.
        let sites = pass.sites.take();
        let embedded = pass.embed(&self.table, indices, &Rc::new(owners));
        let embedded = pass.norm_if(&embedded, self.norm.as_ref());
        let [as_queries, as_keys] = pass.linears(&embedded, projections);
        pass.sites = sites;

        let sight = &rows.own_tokens(None).sight;
        let sources = [queries, keys, &as_keys, &as_queries];
        let tensor = pass.kernel([queries.width(), queries.rows()], &sources, move |pool, sources, out| {
            let [of_queries, of_keys] =
                [0, 1].map(|side| products(pool, [sources[side], sources[side + 2]], cache.heads, &texts, count));
            let shape = [sources[0].count(), count];
            let bias = ContentBias { of_queries: &of_queries, of_keys: &of_keys, shape, embeddings: &embeddings };
            let (store, bias) = (&cache.host.borrow(), Some(Bias::OfContent(&bias)));
            Attention { queries: sources[0], store, slots: &sight.slots, views: &sight.views, scale, bias }
                .run(pool, out);
        });
        queries.with(tensor, queries.width())
    }
}

/// For each head and token, its product with each of `count` embeddings. A text has its rows, and its set of those.
fn products(
    pool: &Pool,
    [tokens, embeddings]: [Rows; 2],
    heads: Heads,
    texts: &[(std::ops::Range<usize>, usize)],
    count: usize,
) -> Vec<f32> {
    let mut all = vec![0.0; heads.queries * tokens.count() * count];
    let mut by_head: Vec<_> = all.chunks_mut(tokens.count() * count).enumerate().collect();
    pool.for_each_with_loops(&mut by_head, |pool, (head, out)| {
        let [tokens, embeddings] = [tokens, embeddings].map(|rows| {
            Vec::from_iter(
                (0..rows.count()).flat_map(|row| &rows.row(row)[*head * heads.size..][..heads.size]).copied(),
            )
        });
        for (rows, set) in texts {
            let own = Dense::new(&tokens, heads.size).part(rows.clone(), 0..heads.size);
            let theirs = Dense::new(&embeddings, heads.size).part(set * count..(set + 1) * count, 0..heads.size);
            Product::new(own, theirs.transposed()).add_to(pool, &mut out[rows.start * count..], count);
        }
    });
    all
}
