//! The levels and the codebooks of the types that store indices.
//!
//! A codebook is part of GGUF's format, but ggml does not export it. So each is read from ggml when it is first needed,
//! by decoding one block for every entry.

use std::sync::LazyLock;

use ggml::Codec;
use gguf::TensorType;
use half::f16;

pub(crate) const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of a four-bit float.
pub(crate) const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
pub(crate) const IQ3_S_LEVELS: [i8; 8] = [1, 3, 5, 7, 9, 11, 13, 15];
pub(crate) const IQ3_XXS_LEVELS: [i8; 8] = [4, 12, 20, 28, 36, 44, 52, 62];
pub(crate) const IQ2_LEVELS: [i8; 3] = [8, 25, 43];
pub(crate) const IQ1_LEVELS: [i8; 3] = [-1, 0, 1];

/// An entry has a nibble for each weight, which indexes the type's levels. The first four weights have the low nibbles
/// of its bytes, and the other four, if it has eight, the high ones.
pub(crate) type Codebook<const N: usize> = LazyLock<[u32; N]>;

pub(crate) static IQ3_S: Codebook<512> = LazyLock::new(|| read(TensorType::IQ3_S, 66, 4, 1.0, &IQ3_S_LEVELS));
pub(crate) static IQ3_XXS: Codebook<256> = LazyLock::new(|| read(TensorType::IQ3_XXS, 3, 4, 4.0, &IQ3_XXS_LEVELS));
pub(crate) static IQ2_S: Codebook<1024> = LazyLock::new(|| read(TensorType::IQ2_S, 66, 8, 8.0, &IQ2_LEVELS));
pub(crate) static IQ2_XS: Codebook<512> = LazyLock::new(|| read(TensorType::IQ2_XS, 3, 8, 8.0, &IQ2_LEVELS));
pub(crate) static IQ2_XXS: Codebook<256> = LazyLock::new(|| read(TensorType::IQ2_XXS, 3, 8, 8.0, &IQ2_LEVELS));
pub(crate) static IQ1: Codebook<2048> = LazyLock::new(|| read(TensorType::IQ1_S, 34, 8, 1.0, &IQ1_LEVELS));

/// A block's first index has its low byte after the step, and its other bits at `high_byte`. With `step` and all else
/// zero, the block's first `weights` values round to their levels.
fn read<const N: usize>(kind: TensorType, high_byte: usize, weights: usize, step: f32, levels: &[i8]) -> [u32; N] {
    let codec = Codec::of(kind).expect("ggml decodes the type");
    let mut words = vec![f16::ZERO; kind.block().1 / 2];
    words[0] = f16::from_f32(step);
    let block: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    let mut values = [0.0; 256];
    std::array::from_fn(|index| {
        block[2] = index as u8;
        block[high_byte] = (index >> 8) as u8;
        codec.decode(block, &mut values);
        let mut entry = 0;
        for (weight, value) in values[..weights].iter().enumerate() {
            let level = levels.iter().position(|&level| f32::from(level) == value.round()).expect("one of the levels");
            entry |= (level as u32) << (weight % 4 * 8 + weight / 4 * 4);
        }
        entry
    })
}
