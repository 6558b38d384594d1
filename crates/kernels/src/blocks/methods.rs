//! Which kernel multiplies each type, for each number of tokens.

use gguf::TensorType;

use super::inputs::Form;
use super::layout::Layout;
use super::layouts::{grids, k_quants, plain, tables, ternary};
use super::repacked::{Expanded, InLanes, InPairs, Repacked};
use super::task::Task;
use super::{panels, streaming};
use crate::lanes::Integers;
use crate::product::Weights;

/// How one type is multiplied.
pub(super) struct Method<L> {
    pub form: Form,
    pub multiply: fn(L, &Task),
    /// The rows that `multiply` takes at a time.
    pub rows: usize,
}

impl<L: Integers> Method<L> {
    fn of<F: Layout>(columns: usize) -> Self {
        let (multiply, vectors): (fn(L, &Task), _) = match columns {
            1 => (streaming::multiply::<L, F, 1>, 1),
            2 => (streaming::multiply::<L, F, 2>, 1),
            _ => (panels::multiply::<L, F>, panels::VECTORS),
        };
        Self { form: F::form::<L>(), multiply, rows: vectors * L::COUNT }
    }

    /// The types of most files have a kernel of their own for three and four tokens too.
    fn of_common<F: Layout>(columns: usize) -> Self {
        match columns {
            3 => Self { multiply: streaming::multiply::<L, F, 3>, ..Self::of::<F>(1) },
            4 => Self { multiply: streaming::multiply::<L, F, 4>, ..Self::of::<F>(1) },
            _ => Self::of::<F>(columns),
        }
    }

    fn with_limited_sums(columns: usize) -> Self {
        let mut method = Self::of_common::<plain::Q8_0>(columns);
        if L::PREFERS_WORDS && method.rows > L::COUNT {
            method.form = plain::Q8_0InWords::form::<L>();
            method.multiply = panels::multiply::<L, plain::Q8_0InWords>;
        }
        method.form.limits_sums = true;
        method
    }

    pub fn new(weights: &Weights, columns: usize) -> Self {
        let method = match weights.kind {
            TensorType::Q8_0 if weights.limits_sums => Self::with_limited_sums,
            TensorType::Q8_0 => Self::of_common::<plain::Q8_0>,
            TensorType::Q5_1 => Self::of::<plain::Q5_1>,
            TensorType::Q5_0 => Self::of_common::<plain::Q5_0>,
            TensorType::Q4_1 => Self::of::<plain::Q4_1>,
            TensorType::Q4_0 => Self::of_common::<plain::Q4_0>,
            TensorType::Q2_0 => Self::of::<plain::Q2_0>,
            TensorType::Q1_0 => Self::of::<plain::Q1_0>,
            TensorType::Q6_K => Self::of_common::<k_quants::Q6_K>,
            TensorType::Q5_K => Self::of_common::<k_quants::Q5_K>,
            TensorType::Q4_K => Self::of_common::<k_quants::Q4_K>,
            TensorType::Q3_K => Self::of::<k_quants::Q3_K>,
            TensorType::Q2_K => Self::of::<k_quants::Q2_K>,
            TensorType::IQ4_NL => Self::of::<tables::IQ4_NL>,
            TensorType::IQ4_XS => Self::of::<tables::IQ4_XS>,
            TensorType::MXFP4 => Self::of::<tables::MXFP4>,
            TensorType::NVFP4 => Self::of::<tables::NVFP4>,
            TensorType::IQ3_S => Self::of::<grids::IQ3_S>,
            TensorType::IQ3_XXS => Self::of::<grids::IQ3_XXS>,
            TensorType::IQ2_S => Self::of::<grids::IQ2_S>,
            TensorType::IQ2_XS => Self::of::<grids::IQ2_XS>,
            TensorType::IQ2_XXS => Self::of::<grids::IQ2_XXS>,
            TensorType::IQ1_M => Self::of::<grids::IQ1_M>,
            TensorType::IQ1_S => Self::of::<grids::IQ1_S>,
            TensorType::TQ2_0 => Self::of::<ternary::TQ2_0>,
            TensorType::TQ1_0 => Self::of::<ternary::TQ1_0>,
            kind => panic!("weights cannot be of type {kind}"),
        };
        method(columns)
    }
}

/// How a type's repacked copy is made and multiplied.
pub(super) struct CopyMethod<L> {
    pub method: Method<L>,
    pub copy_rows: fn(L, &[u8], &mut [u8]),
    /// The values and the bytes of a block.
    pub block: (usize, usize),
}

impl<L: Integers> CopyMethod<L> {
    fn of<R: Repacked>(columns: usize) -> Self {
        Self { method: Method::of::<R>(columns), copy_rows: R::copy_rows::<L>, block: (32 * R::GROUPS, R::BYTES) }
    }

    fn of_common<R: Repacked>(columns: usize) -> Self {
        Self { method: Method::of_common::<R>(columns), ..Self::of::<R>(columns) }
    }

    /// `None` for the types that stay in the file.
    pub fn new(weights: &Weights, columns: usize) -> Option<Self> {
        let method = match weights.kind {
            TensorType::Q8_0 if !weights.limits_sums => Self::of_common::<InPairs<plain::Q8_0>>,
            TensorType::Q4_0 => Self::of_common::<InPairs<plain::Q4_0>>,
            TensorType::Q6_K => Self::of_common::<InLanes<k_quants::Q6_K>>,
            TensorType::Q5_K => Self::of_common::<InLanes<k_quants::Q5_K>>,
            TensorType::Q4_K => Self::of_common::<InLanes<k_quants::Q4_K>>,
            TensorType::Q3_K => Self::of::<InLanes<k_quants::Q3_K>>,
            TensorType::Q2_K => Self::of::<InLanes<k_quants::Q2_K>>,
            TensorType::IQ4_XS => Self::of::<InLanes<tables::IQ4_XS>>,
            TensorType::IQ4_NL => Self::of::<InPairs<tables::IQ4_NL>>,
            TensorType::TQ2_0 => Self::of::<InLanes<ternary::TQ2_0>>,
            TensorType::TQ1_0 => Self::of::<InLanes<ternary::TQ1_0>>,
            TensorType::IQ3_S => Self::of::<Expanded<grids::IQ3_S>>,
            TensorType::IQ3_XXS => Self::of::<Expanded<grids::IQ3_XXS>>,
            TensorType::IQ2_S => Self::of::<Expanded<grids::IQ2_S>>,
            TensorType::IQ2_XS => Self::of::<Expanded<grids::IQ2_XS>>,
            TensorType::IQ2_XXS => Self::of::<Expanded<grids::IQ2_XXS>>,
            TensorType::IQ1_M => Self::of::<Expanded<grids::IQ1_M>>,
            TensorType::IQ1_S => Self::of::<Expanded<grids::IQ1_S>>,
            _ => return None,
        };
        Some(method(columns)).filter(|method| weights.width.is_multiple_of(method.block.0))
    }
}
