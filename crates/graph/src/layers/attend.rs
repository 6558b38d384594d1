//! Writing keys and values to the cache, and attending to them.

use std::rc::Rc;

use bytemuck::Pod;
use ggml::{Device, Tensor};
use gguf::TensorType;
use half::f16;
use half::slice::HalfFloatSliceExt;
use kernels::{Attention, Bias, CacheType, PositionBias};

use super::kv_cache::{Heads, KvCache};
use crate::pass::{Pass, Sight, Value};

/// With several sequences, or this many rows, CUDA's flash attention scans the mask for parts to skip.
const SCANNED_ROWS: usize = 1024;
/// That scan reads whole tiles of up to this many rows, without a bound.
const SCAN_TILE: usize = 64;

/// How a layer turns dot products into scores.
#[derive(Clone, Copy)]
pub(crate) struct Scores<'a> {
    pub scale: f32,
    pub bias: Option<&'a PositionBias>,
}

impl<'a> Pass<'a> {
    pub fn store(&mut self, cache: &'a KvCache, slots: &'a [u32], keys: &Value<'a>, values: &Value<'a>) {
        if self.on_device {
            let indices = || slots.iter().map(|&slot| i64::from(slot)).collect();
            let indices = self.shared_input(slots, None, TensorType::I64, &[slots.len()], indices);
            for (side, rows) in [keys, values].into_iter().enumerate() {
                let table = self.table_on_device(cache, side, cells_for(slots));
                let rows = self.matrix_of(rows);
                self.graph.set_rows(table, rows, indices);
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
        cache: &'a KvCache,
        sight: &'a Sight,
        scores: Scores<'a>,
    ) -> Value<'a> {
        let Scores { scale, bias } = scores;
        let tensor = if self.on_device {
            self.attend_on_device(queries, cache, sight, scale, bias)
        } else {
            self.kernel([queries.width(), queries.rows()], &[queries], move |pool, sources, out| {
                let (store, bias) = (&cache.host.borrow(), bias.map(Bias::OfDistance));
                Attention { queries: sources[0], store, slots: &sight.slots, views: &sight.views, scale, bias }
                    .run(pool, out);
            })
        };
        queries.with(tensor, queries.width())
    }

    fn attend_on_device(
        &mut self,
        queries: &Value<'a>,
        cache: &'a KvCache,
        sight: &'a Sight,
        scale: f32,
        bias: Option<&'a PositionBias>,
    ) -> Tensor {
        let Heads { queries: count, keys, size } = cache.heads;
        let rows = queries.rows();
        let cells = cells_for(&sight.slots);
        let is_flash = self.device_state().has_flash_attention(size)
            && cache.types == [CacheType::F16; 2]
            && (bias.is_none() || count == keys);
        // CUDA's flash attention takes a mask for each sequence but not for each head, so biased heads pose as those.
        let axes = |length, heads| if is_flash && bias.is_some() { [length, 1, heads] } else { [length, heads, 1] };
        let by_head = |pass: &mut Self, tensor, [length, heads]: [usize; 2], stride, offset| {
            let [length, inner, outer] = axes(length, heads);
            let strides = [stride, size, if outer > 1 { size } else { stride * length }];
            pass.graph.view(tensor, [size, length, inner, outer], strides, offset)
        };
        let q = by_head(self, queries.tensor, [rows, count], queries.stride, queries.columns.start);
        let [k, v] = [0, 1].map(|side| {
            let table = self.table_on_device(cache, side, cells);
            by_head(self, table, [cells, keys], keys * size, 0)
        });
        let planes = if bias.is_some() { count } else { 1 };
        let variant = bias.map(|bias| &bias.table[..]);
        let [_, inner, outer] = axes(rows, planes);
        let is_scanned = is_flash && (bias.is_some() || rows >= SCANNED_ROWS);
        let mask_rows = if is_scanned { rows.next_multiple_of(SCAN_TILE) } else { rows };
        let shape = [cells, mask_rows, inner, outer];
        let mut mixed = if is_flash {
            let halves = || mask(sight, shape, bias, |scores, out: &mut [f16]| out.convert_from_f32_slice(scores));
            let mask = self.shared_input(&sight.views, variant, TensorType::F16, &shape, halves);
            self.graph.flash_attention(q, k, v, mask, scale)
        } else {
            let floats = || mask(sight, shape, bias, |scores, out| out.copy_from_slice(scores));
            let mask = self.shared_input(&sight.views, variant, TensorType::F32, &shape, floats);
            let scores = self.graph.mul_mat(k, q, true);
            let weights = self.graph.soft_max(scores, mask, scale);
            let transposed = self.graph.transpose(v);
            let transposed = self.graph.cont(transposed);
            self.graph.mul_mat(transposed, weights, true)
        };
        // Only flash attention over true heads leaves a row's heads side by side.
        if rows > 1 && (!is_flash || bias.is_some()) {
            let by_row = self.graph.view(mixed, [size, count, rows, 1], [size * rows, size, size * rows * count], 0);
            mixed = self.graph.cont(by_row);
        }
        self.graph.matrix_view(mixed, [queries.width(), rows], queries.width(), 0)
    }

    /// The layer's keys (side 0) or values on the device, grown to at least `cells` rows.
    fn table_on_device(&mut self, cache: &KvCache, side: usize, cells: usize) -> Tensor {
        let kind = match cache.types[side] {
            CacheType::F32 => TensorType::F32,
            CacheType::F16 => TensorType::F16,
            CacheType::BF16 => TensorType::BF16,
            other => unreachable!("a session refuses a {other:?} cache on a device"),
        };
        // Growing copies the table, so it comes in steps, which waste a quarter at most.
        let step = (cells.next_power_of_two() / 8).max(Device::CACHE_STEP);
        let shape = [cache.heads.keys * cache.heads.size, cells.next_multiple_of(step)];
        let table = &mut cache.device.borrow_mut()[side];
        self.resident(|state| {
            if let Some(table) = table.as_ref().filter(|table| table.rows() >= cells) {
                return Ok(table.clone());
            }
            let grown = state.cache_arena.matrix(kind, shape)?;
            if let Some(table) = table {
                grown.copy_from(table);
            }
            Ok(table.insert(Rc::new(grown)).clone())
        })
    }
}

fn cells_for(slots: &[u32]) -> usize {
    slots.iter().max().map_or(1, |&last| last as usize + 1).next_multiple_of(Device::CACHE_STEP)
}

/// What to add to each score of each plane: the bias where a row sees a cell, and minus infinity elsewhere.
fn mask<T: Pod>(
    sight: &Sight,
    [cells, rows, inner, outer]: [usize; 4],
    bias: Option<&PositionBias>,
    convert: impl Fn(&[f32], &mut [T]),
) -> Vec<T> {
    let mut mask = vec![T::zeroed(); cells * rows * inner * outer];
    let mut row = vec![0.0; cells];
    let mut seen = vec![];
    for (index, out) in mask.chunks_mut(cells).enumerate() {
        row.fill(f32::NEG_INFINITY);
        // The rows beyond the views are padding.
        if let Some(view) = sight.views.get(index % rows) {
            seen.clear();
            seen.resize(view.length, 0.0);
            if let Some(bias) = bias {
                bias.add(index / rows, view.position, &mut seen);
            }
            for (&slot, &value) in sight.slots[view.start..].iter().zip(&seen) {
                row[slot as usize] = value;
            }
        }
        convert(&row, out);
    }
    mask
}
