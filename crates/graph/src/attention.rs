//! Writing keys and values to the cache, and attending to them.

use std::rc::Rc;

use ggml::{Resident, Tensor};
use gguf::TensorType;
use half::f16;
use kernels::{Attention, PositionBias, Precision};

use crate::batch::Sight;
use crate::cache::LayerCache;
use crate::pass::{Pass, Value};

/// GPU attention kernels want the cache's length to be a multiple of this.
const DEVICE_CELLS: usize = 256;

/// How a layer turns dot products into scores.
#[derive(Clone, Copy)]
pub(crate) enum Scores<'a> {
    /// Divided by the square root of the head size.
    Scaled,
    /// T5's: unscaled, with a bias for the distance in self-attention.
    Raw(Option<&'a PositionBias>),
}

impl<'a> Pass<'a> {
    pub fn store(&mut self, cache: &'a LayerCache, slots: &'a [u32], keys: &Value<'a>, values: &Value<'a>) {
        if self.on_device {
            let indices = || slots.iter().map(|&slot| i64::from(slot)).collect();
            let indices = self.shared_input(slots, None, TensorType::I64, &[slots.len()], indices);
            for (side, rows) in [keys, values].into_iter().enumerate() {
                let table = self.table_on_device(cache, side, cells_for(slots));
                self.graph.set_rows(table, rows.tensor, indices);
            }
        } else {
            self.kernel([1, 1], &[keys, values], move |pool, sources, _| {
                cache.host.borrow_mut().write(pool, slots, sources[0], sources[1]);
            });
        }
    }

    pub fn attend(
        &mut self,
        queries: &Value<'a>,
        cache: &'a LayerCache,
        sight: &'a Sight,
        scores: Scores<'a>,
    ) -> Value<'a> {
        let (scale, bias) = match scores {
            Scores::Scaled => ((cache.heads.size as f32).sqrt().recip(), None),
            Scores::Raw(bias) => (1.0, bias),
        };
        let tensor = if self.on_device {
            self.attend_on_device(queries, cache, sight, scale, bias)
        } else {
            self.kernel([queries.width(), queries.rows()], &[queries], move |pool, sources, out| {
                let store = &cache.host.borrow();
                Attention { queries: sources[0], store, slots: &sight.slots, views: &sight.views, scale, bias }
                    .run(pool, out);
            })
        };
        queries.with(tensor, queries.width())
    }

    fn attend_on_device(
        &mut self,
        queries: &Value<'a>,
        cache: &'a LayerCache,
        sight: &'a Sight,
        scale: f32,
        bias: Option<&'a PositionBias>,
    ) -> Tensor {
        let (heads, rows, cells) = (cache.heads, queries.rows(), cells_for(&sight.slots));
        let by_head = |pass: &mut Self, tensor, count, length| {
            let split = pass.graph.reshape(tensor, [heads.size, count, length]);
            pass.graph.permute(split, [0, 2, 1])
        };
        let q = by_head(self, queries.tensor, heads.queries, rows);
        let [k, v] = [0, 1].map(|side| {
            let table = self.table_on_device(cache, side, cells);
            let used = self.graph.first_rows(table, cells);
            by_head(self, used, heads.keys, cells)
        });
        let mut mixed = None;
        if bias.is_none() && cache.precisions == [Precision::F16; 2] {
            let halves = || mask(sight, cells, 1, None).into_iter().map(f16::from_f32).collect();
            let mask = self.shared_input(&sight.views, None, TensorType::F16, &[cells, rows], halves);
            let device = self.residents().device;
            mixed = self.graph.flash_attention(device, [q, k, v, mask], scale);
        }
        let mixed = mixed.unwrap_or_else(|| {
            let (planes, variant) = (if bias.is_some() { heads.queries } else { 1 }, bias.map(|bias| &bias.table[..]));
            let shape = [cells, rows, planes];
            let mask =
                self.shared_input(&sight.views, variant, TensorType::F32, &shape, || mask(sight, cells, planes, bias));
            let graph = &mut self.graph;
            let scores = graph.mul_mat(k, q);
            let scores = graph.sum_in_f32(scores);
            let weights = graph.soft_max(scores, mask, scale);
            let transposed = graph.permute(v, [1, 0, 2]);
            let transposed = graph.cont(transposed);
            let mixed = graph.mul_mat(transposed, weights);
            let mixed = graph.sum_in_f32(mixed);
            let by_row = graph.permute(mixed, [0, 2, 1]);
            graph.cont(by_row)
        });
        self.graph.reshape(mixed, [queries.width(), rows, 1])
    }

    /// The layer's keys (side 0) or values on the device, grown to at least `cells` rows.
    fn table_on_device(&mut self, cache: &LayerCache, side: usize, cells: usize) -> Tensor {
        let kind = match cache.precisions[side] {
            Precision::F32 => TensorType::F32,
            Precision::F16 => TensorType::F16,
            Precision::BF16 => TensorType::BF16,
        };
        let shape = [cache.heads.keys * cache.heads.size, cells.next_power_of_two()];
        let table = &mut cache.device.borrow_mut()[side];
        let resident = table.clone().filter(|table| table.rows() >= cells).map(Ok).unwrap_or_else(|| {
            let contents = table.as_ref().map(|table| table.download()).unwrap_or_default();
            Resident::new(self.residents().device, kind, shape, &contents)
                .map(|grown| table.insert(Rc::new(grown)).clone())
        });
        self.resident_or_fail(resident, kind, shape)
    }
}

fn cells_for(slots: &[u32]) -> usize {
    slots.iter().max().map_or(1, |&last| last as usize + 1).next_multiple_of(DEVICE_CELLS)
}

/// What to add to each score of each plane: the bias where a row sees a cell, and minus infinity elsewhere.
fn mask(sight: &Sight, cells: usize, planes: usize, bias: Option<&PositionBias>) -> Vec<f32> {
    let mut mask = vec![f32::NEG_INFINITY; cells * sight.views.len() * planes];
    for (index, (row, view)) in mask.chunks_mut(cells).zip(sight.views.iter().cycle()).enumerate() {
        let mut seen = vec![0.0; view.length];
        bias.inspect(|bias| bias.add(index / sight.views.len(), view.position, &mut seen));
        sight.slots[view.start..].iter().zip(seen).for_each(|(&slot, value)| row[slot as usize] = value);
    }
    mask
}
