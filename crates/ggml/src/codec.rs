//! ggml's per-row routines for one tensor type.

use ggml_sys as sys;
use gguf::TensorType;

/// Encodes, decodes and multiplies rows of one type. Rows must be aligned as they are in a GGUF file.
#[derive(Clone, Copy, Debug)]
pub struct Codec {
    kind: TensorType,
    /// The type that `dot` wants its input in.
    input_kind: TensorType,
}

fn cpu_traits(kind: TensorType) -> &'static sys::ggml_type_traits_cpu {
    // SAFETY: every `TensorType` is a ggml type, and ggml's table is static.
    unsafe { &*sys::ggml_get_type_traits_cpu(kind as _) }
}

fn check_row(kind: TensorType, width: usize, row: &[u8]) {
    let alignment = 1
        << kind.block().1.trailing_zeros().min(if matches!(kind, TensorType::F32 | TensorType::Q8_K) { 2 } else { 1 });
    assert!(kind.row_bytes(width) == Some(row.len()) && row.as_ptr().addr().is_multiple_of(alignment));
}

/// Finite importances that are not negative, in the range that [`Codec::encode_weighted`] takes.
///
/// ggml's codebook searches abort on a group in which nothing counts, and their sums overflow on large weights.
pub fn usable_importance(importance: &[f32]) -> Vec<f32> {
    let mean = importance.iter().map(|&weight| f64::from(weight)).sum::<f64>() / importance.len() as f64;
    importance
        .iter()
        .map(|&weight| if mean > 0.0 { (f64::from(weight) / mean).max(1e-6) as f32 } else { 1.0 })
        .collect()
}

impl Codec {
    /// `None` if ggml cannot compute with weights of this type.
    pub fn of(kind: TensorType) -> Option<Self> {
        crate::system::initialize();
        let traits = cpu_traits(kind);
        let input_kind = *TensorType::ALL.iter().find(|input| **input as sys::ggml_type == traits.vec_dot_type)?;
        traits.vec_dot.map(|_| Self { kind, input_kind })
    }

    /// Turns stored rows into F32.
    pub fn decode(self, row: &[u8], out: &mut [f32]) {
        check_row(self.kind, out.len(), row);
        // SAFETY: the table is static, and the lengths and the alignment were just checked.
        unsafe {
            match (*sys::ggml_get_type_traits(self.kind as _)).to_float {
                Some(to_float) => to_float(row.as_ptr().cast(), out.as_mut_ptr(), out.len() as i64),
                None => out.copy_from_slice(bytemuck::cast_slice(row)),
            }
        }
    }

    /// Whether [`Self::encode`] works: the smallest types need an importance matrix.
    pub fn can_encode(self) -> bool {
        // SAFETY: a pure function of a valid type.
        !unsafe { sys::ggml_quantize_requires_imatrix(self.kind as _) }
    }

    /// Encodes finite `values`, a whole number of blocks.
    pub fn encode(self, values: &[f32], out: &mut [u8]) {
        self.encode_weighted(values, None, out);
    }

    /// The same. With `importance`, each value's squared error counts as much as its entry there.
    pub fn encode_weighted(self, values: &[f32], importance: Option<&[f32]>, out: &mut [u8]) {
        check_row(self.kind, values.len(), out);
        assert!(values.iter().all(|value| value.is_finite()));
        let is_usable = |weights: &[f32]| weights.iter().all(|weight| (1e-9..=1e9).contains(weight));
        assert!(importance.map_or(self.can_encode(), |weights| weights.len() == values.len() && is_usable(weights)));
        let (source, target) = (values.as_ptr(), out.as_mut_ptr().cast());
        let importance = importance.map_or(std::ptr::null(), <[f32]>::as_ptr);
        // SAFETY: the lengths and the alignment were just checked, and a type that needs an importance matrix has one.
        unsafe { sys::ggml_quantize_chunk(self.kind as _, source, target, 0, 1, values.len() as i64, importance) };
    }

    /// Bytes that [`Self::prepare`] writes for `width` inputs.
    pub fn prepared_bytes(self, width: usize) -> usize {
        self.input_kind.row_bytes(width).expect("an input block divides a weight block")
    }

    /// Converts `input` to the form that [`Self::dot`] takes.
    pub fn prepare(self, input: &[f32], prepared: &mut [u8]) {
        check_row(self.input_kind, input.len(), prepared);
        let from_float = cpu_traits(self.input_kind).from_float.expect("ggml can write its own input types");
        // SAFETY: the lengths and the alignment were just checked.
        unsafe { from_float(input.as_ptr(), prepared.as_mut_ptr().cast(), input.len() as i64) }
    }

    /// One stored row of `width` values times a prepared input.
    pub fn dot(self, width: usize, row: &[u8], prepared: &[u8]) -> f32 {
        check_row(self.kind, width, row);
        check_row(self.input_kind, width, prepared);
        let dot = cpu_traits(self.kind).vec_dot.expect("checked in `of`");
        let mut sum = 0.0;
        let width = width.try_into().expect("a row is shorter than 2^31");
        // SAFETY: both rows were just checked; with one row each, the strides are unused.
        unsafe { dot(width, &mut sum, 0, row.as_ptr().cast(), 0, prepared.as_ptr().cast(), 0, 1) };
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_sizes_agree_with_ggml() {
        for &kind in TensorType::ALL {
            // SAFETY: pure functions of a valid type.
            let block = unsafe { (sys::ggml_blck_size(kind as _) as usize, sys::ggml_type_size(kind as _)) };
            assert_eq!(kind.block(), block, "{kind}");
        }
    }
}
