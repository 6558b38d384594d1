//! Quantised weights on a CPU that has no file of intrinsics: one row times one token at a time.

use ggml::Codec;

use crate::product::{Kernel, Sink, Weights};
use crate::reference::layouts::decode;
use crate::reference::products::Rounded;
use crate::{Pool, Rows};

/// Very slow, and the same to the bit as the other kernels.
pub(crate) fn by_reference<'a>(pool: &Pool, weights: Weights<'a>, input: Rows, sink: Sink<'a>) -> Kernel<'a> {
    let round = |&token: &usize| Rounded::new(&weights, input.row(token), pool.activation_bytes());
    let inputs: Vec<_> = sink.tokens.iter().map(round).collect();
    Kernel::new(1, move |rows| {
        for row in rows {
            let groups = decode(weights.kind, weights.row(row));
            for (token, input) in inputs.iter().enumerate() {
                sink.put(token, row, &[input.times(&groups)]);
            }
        }
    })
}

/// Fast enough to use, and repeatable, but with ggml's rounding and not ours.
pub(crate) fn by_ggml<'a>(pool: &Pool, weights: Weights<'a>, input: Rows, sink: Sink<'a>) -> Kernel<'a> {
    let codec = Codec::of(weights.kind).expect("ggml computes with the type");
    let bytes = codec.prepared_bytes(weights.width);
    // Whole words keep each token's blocks aligned.
    let words = bytes.div_ceil(8);
    let mut prepared = vec![0u64; sink.tokens.len() * words];
    pool.for_chunks(&mut prepared, words, |token, out| {
        codec.prepare(input.row(sink.tokens[token]), &mut bytemuck::cast_slice_mut(out)[..bytes]);
    });
    // Quantising would hide a NaN.
    let finite: Vec<_> = sink.tokens.iter().map(|&token| crate::all_finite(input.row(token))).collect();
    Kernel::new(16, move |rows| {
        for (token, prepared) in prepared.chunks(words).enumerate() {
            for row in rows.clone() {
                let sum = codec.dot(weights.width, weights.row(row), &bytemuck::cast_slice(prepared)[..bytes]);
                sink.put(token, row, &[if finite[token] { sum } else { f32::NAN }]);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use gguf::TensorType;

    use super::*;
    use crate::Isa;
    use crate::rows::SharedRows;

    #[test]
    fn ggml_s_products_are_close_to_ours() {
        let values: Vec<_> = (0..192).map(|index| (index * 37 % 19) as f32 / 9.0 - 1.0).collect();
        let mut stored = [0u16; 54];
        Codec::of(TensorType::Q4_0).unwrap().encode(&values, bytemuck::cast_slice_mut(&mut stored));
        let weights = Weights::new(TensorType::Q4_0, bytemuck::cast_slice(&stored), 64);
        let pool = Pool::new(1, Isa::Portable).unwrap();
        let mut out = [0.0; 6];
        let sink = Sink { out: SharedRows::new(&mut out, 6), tokens: &[0], column: 0, add_scaled: None, bias: None };
        (by_reference(&pool, weights, Rows::new(&values[..64], 64), sink).multiply)(0..3);
        (by_ggml(&pool, weights, Rows::new(&values[..64], 64), Sink { column: 3, ..sink }).multiply)(0..3);
        assert!(out[0] > 10.0 && (0..3).all(|row| (out[row] - out[row + 3]).abs() < 0.05), "{out:?}");
    }
}
