//! The floating-point types that weights, keys and values are stored in.

use half::{bf16, f16};

use super::traits::Lanes;

/// A stored number that widens to F32 exactly.
pub(crate) trait Element: bytemuck::Pod + Default + Send + Sync {
    /// The first `L::COUNT` values.
    fn load<L: Lanes>(lanes: L, values: &[Self]) -> L::Floats;
    /// The same values in every eight lanes.
    fn repeat<L: Lanes>(lanes: L, values: &[Self; 8]) -> L::Floats;
    fn round_from(values: &[f32], out: &mut [Self]);
}

macro_rules! element {
    ($type:ty, $load:ident, $repeat:ident, $round:expr) => {
        impl Element for $type {
            #[inline(always)]
            fn load<L: Lanes>(lanes: L, values: &[Self]) -> L::Floats {
                lanes.$load(values)
            }

            #[inline(always)]
            fn repeat<L: Lanes>(lanes: L, values: &[Self; 8]) -> L::Floats {
                lanes.$repeat(values)
            }

            fn round_from(values: &[f32], out: &mut [Self]) {
                $round(out, values);
            }
        }
    };
}

element!(f32, load_f32, repeat_f32, <[f32]>::copy_from_slice);
element!(f16, load_f16, repeat_f16, half::slice::HalfFloatSliceExt::convert_from_f32_slice);
element!(bf16, load_bf16, repeat_bf16, half::slice::HalfFloatSliceExt::convert_from_f32_slice);
