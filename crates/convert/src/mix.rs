//! Which type each tensor gets. The mixes are those that llama.cpp's names stand for.

use gguf::names::{block_of, is_of_readout};
use gguf::{Metadata, TensorInfo, TensorType};
use graph::Treatment;

use crate::OutType;

/// Small matrices that every type leaves in F32: tables of positions and types, routers and convolutions.
const ALWAYS_F32: [&str; 8] = [
    "token_types.weight",
    "distance_embd.weight",
    "rel_b.weight",
    "position_embd.weight",
    "ffn_gate_inp.weight",
    "ffn_gate_inp_shexp.weight",
    "ssm_conv1d.weight",
    "shortconv.conv.weight",
];

/// A type of file, for one model.
#[derive(Clone, Copy)]
pub(crate) struct Mix {
    out_type: OutType,
    blocks: usize,
    experts: usize,
    /// Whether four query heads or more share each key head, so that the values are few and count for much.
    has_few_values: bool,
    /// Whether the weights are rounded with the help of data.
    pub is_informed: bool,
}

impl Mix {
    /// For an adapter, whose matrices are all alike.
    pub fn plain(out_type: OutType) -> Self {
        Self { out_type, blocks: 0, experts: 0, has_few_values: false, is_informed: false }
    }

    pub fn new(out_type: OutType, metadata: &Metadata) -> Self {
        let architecture = metadata.architecture().unwrap_or_default();
        let count = |key: &str| {
            let key = format!("{architecture}.{key}");
            let of_blocks = metadata.get::<Vec<u32>>(&key).ok().flatten().and_then(|counts| counts.into_iter().max());
            metadata.get::<u32>(&key).ok().flatten().or(of_blocks).unwrap_or(0) as usize
        };
        let has_few_values = count("attention.head_count").checked_div(count("attention.head_count_kv")) >= Some(4);
        Self { blocks: count("block_count"), experts: count("expert_count"), has_few_values, ..Self::plain(out_type) }
    }

    /// The type for a tensor that is now stored as `info` says.
    pub fn for_tensor(self, info: &TensorInfo, treatment: Treatment, is_head: bool) -> TensorType {
        use TensorType::*;
        let TensorInfo { name, shape, kind: source } = info;
        let wanted = match self.out_type.usual() {
            _ if shape.len() < 2 || is_of_readout(name) || ALWAYS_F32.iter().any(|ending| name.ends_with(ending)) => {
                F32
            }
            Some(F16) if treatment == Treatment::WideInputs => F32,
            None => *source,
            Some(usual @ (F32 | F16 | BF16 | Q8_0)) => usual,
            Some(IQ3_XXS | IQ2_S | IQ2_XS | IQ2_XXS) if is_head => Q5_K,
            Some(_) if is_head => Q6_K,
            Some(usual) => self.exception(name).unwrap_or(usual),
        };
        // Rows that are not whole blocks take the nearest type with smaller ones.
        let smaller_blocks = match wanted {
            IQ4_XS | IQ3_S | IQ3_XXS | IQ2_S | IQ2_XS | IQ2_XXS => IQ4_NL,
            Q2_K | Q3_K => Q4_0,
            Q4_K => Q5_0,
            Q5_K => Q5_1,
            _ => Q8_0,
        };
        [wanted, smaller_blocks].into_iter().find(|kind| kind.row_bytes(shape[0]).is_some()).unwrap_or(F32)
    }

    /// The type of a matrix that the mix treats otherwise than the rest.
    fn exception(self, name: &str) -> Option<TensorType> {
        use OutType::{IQ2_M, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_XS, IQ3_XXS};
        let block = block_of(name).unwrap_or(0);
        let is = |part: &str| name.ends_with(&format!("{part}.weight"));
        match self.out_type {
            // Without data, these two give the file that they always have, so that users' suites keep passing.
            OutType::Q4_K_M | OutType::Q5_K_M if (is("attn_qkv") || is("ffn_down_shexp")) && !self.is_informed => None,
            _ if is("attn_v") || is("attn_qkv") => self.for_values(block),
            _ if name.contains("ffn_down") && name.ends_with(".weight") => self.for_down(block),
            _ if is("attn_output") => self.for_attention_output(),
            IQ2_XXS | IQ2_XS if is("token_embd") => Some(TensorType::Q2_K),
            IQ2_S | IQ2_M | IQ3_XXS if is("token_embd") => Some(TensorType::IQ3_S),
            _ if is("attn_k") && self.experts == 8 => {
                Some(if self.is_two_bit() { TensorType::Q4_K } else { TensorType::Q8_0 })
            }
            IQ3_XXS if is("attn_q") || is("attn_k") => Some(TensorType::IQ2_S),
            IQ3_XS if is("attn_q") || is("attn_k") => Some(TensorType::IQ3_XXS),
            IQ3_XS if (name.contains("ffn_gate") || name.contains("ffn_up")) && self.is_inner(block) => {
                Some(TensorType::IQ3_XXS)
            }
            _ => None,
        }
    }

    fn is_two_bit(self) -> bool {
        matches!(self.out_type, OutType::IQ2_XXS | OutType::IQ2_XS | OutType::IQ2_S | OutType::IQ2_M)
    }

    /// What those mixes give the matrices that they spare.
    fn above_two_bits(self) -> TensorType {
        if matches!(self.out_type, OutType::IQ2_S | OutType::IQ2_M) { TensorType::IQ3_S } else { TensorType::Q2_K }
    }

    fn is_inner(self, block: usize) -> bool {
        (self.blocks / 8..7 * self.blocks / 8).contains(&block)
    }

    /// The "M" mixes spend more bits in the outer blocks, and in every third between.
    fn is_sensitive(self, block: usize) -> bool {
        !self.is_inner(block) || (block - self.blocks / 8) % 3 == 2
    }

    fn for_values(self, block: usize) -> Option<TensorType> {
        use OutType::*;
        Some(match self.out_type {
            _ if self.is_two_bit() && (self.has_few_values || self.experts >= 4) => TensorType::Q4_K,
            _ if self.is_two_bit() => self.above_two_bits(),
            _ if self.experts == 8 => TensorType::Q8_0,
            Q2_K | IQ3_XXS | IQ3_XS | IQ3_S if self.has_few_values => TensorType::Q4_K,
            IQ4_NL | IQ4_XS if self.has_few_values => TensorType::Q5_K,
            Q2_K => TensorType::Q3_K,
            Q3_K_M if block < 2 => TensorType::Q5_K,
            Q3_K_M | IQ3_M => TensorType::Q4_K,
            Q3_K_L => TensorType::Q5_K,
            Q4_K_S if block < 4 => TensorType::Q5_K,
            Q4_K_M | Q5_K_M if self.is_sensitive(block) => TensorType::Q6_K,
            _ => return None,
        })
    }

    fn for_down(self, block: usize) -> Option<TensorType> {
        use OutType::*;
        let is_early = block < self.blocks / 8;
        Some(match self.out_type {
            _ if self.is_two_bit() && is_early => self.above_two_bits(),
            Q2_K => TensorType::Q3_K,
            Q3_K_M if block < self.blocks / 16 => TensorType::Q5_K,
            Q3_K_M => TensorType::Q4_K,
            Q3_K_L => TensorType::Q5_K,
            IQ3_M if is_early || self.experts == 8 && self.is_sensitive(block) => TensorType::Q4_K,
            Q4_K_S if is_early => TensorType::Q5_K,
            Q4_K_M | Q5_K_M if self.is_sensitive(block) => TensorType::Q6_K,
            IQ4_NL | IQ4_XS if is_early && !self.is_informed => TensorType::Q5_K,
            Q4_0 if is_early && self.is_informed => TensorType::Q4_1,
            Q5_0 if is_early && self.is_informed => TensorType::Q5_1,
            _ => return None,
        })
    }

    fn for_attention_output(self) -> Option<TensorType> {
        use OutType::*;
        Some(match self.out_type {
            Q4_0 | Q5_0 | Q5_K_S | Q5_K_M | Q6_K => return None,
            Q3_K_L if self.experts == 8 => return None,
            _ if self.experts == 8 => TensorType::Q5_K,
            IQ2_S | IQ2_M | IQ3_XXS => TensorType::IQ3_S,
            Q2_K => TensorType::Q3_K,
            Q3_K_M | IQ3_M => TensorType::Q4_K,
            Q3_K_L => TensorType::Q5_K,
            _ => return None,
        })
    }
}
