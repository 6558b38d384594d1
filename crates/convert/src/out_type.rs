//! The types of file that can be asked for.

use std::fmt;
use std::str::FromStr;

use gguf::{Metadata, TensorType};

macro_rules! out_types {
    ($($name:ident = $number:literal, $usual:ident;)*) => {
        /// The type of a converted file, under llama.cpp's name.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each variant is the name that GGUF gives the type")]
        pub enum OutType {
            /// Each matrix as the checkpoint has it.
            Auto,
            $($name,)*
        }

        impl OutType {
            const ALL: &[Self] = &[Self::Auto, $(Self::$name,)*];

            /// Its number under `general.file_type`, and the type of most of its matrices.
            fn described(self) -> Option<(u32, TensorType)> {
                match self {
                    Self::Auto => None,
                    $(Self::$name => Some(($number, TensorType::$usual)),)*
                }
            }
        }
    };
}

out_types! {
    F32 = 0, F32;
    F16 = 1, F16;
    BF16 = 32, BF16;
    Q8_0 = 7, Q8_0;
    Q4_0 = 2, Q4_0;
    Q4_K_M = 15, Q4_K;
    Q5_K_M = 17, Q5_K;
    Q6_K = 18, Q6_K;
    Q5_0 = 8, Q5_0;
    Q5_K_S = 16, Q5_K;
    Q4_K_S = 14, Q4_K;
    Q3_K_L = 13, Q3_K;
    Q3_K_M = 12, Q3_K;
    Q3_K_S = 11, Q3_K;
    Q2_K = 10, Q2_K;
    IQ4_NL = 25, IQ4_NL;
    IQ4_XS = 30, IQ4_XS;
    IQ3_M = 27, IQ3_S;
    IQ3_S = 26, IQ3_S;
    IQ3_XS = 22, IQ3_S;
    IQ3_XXS = 23, IQ3_XXS;
    IQ2_M = 29, IQ2_S;
    IQ2_S = 28, IQ2_XS;
    IQ2_XS = 20, IQ2_XS;
    IQ2_XXS = 19, IQ2_XXS;
}

impl FromStr for OutType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
        let found = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        found.map(|index| Self::ALL[index]).ok_or_else(|| format!("{name:?} is not one of {}", names.join(", ")))
    }
}

impl fmt::Display for OutType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{self:?}")
    }
}

impl OutType {
    /// The type of most of its matrices; `None` for `Auto`.
    pub(crate) fn usual(self) -> Option<TensorType> {
        self.described().map(|(_, kind)| kind)
    }

    /// Whether its matrices are stored in blocks that share a scale.
    pub fn is_quantized(self) -> bool {
        self.usual().is_some_and(TensorType::is_quantized)
    }

    /// Whether it is of no use without an importance matrix or calibration.
    pub fn needs_data(self) -> bool {
        use TensorType::{IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS};
        matches!(self.usual(), Some(IQ3_S | IQ3_XXS | IQ2_S | IQ2_XS | IQ2_XXS))
    }

    pub(crate) fn label(self, metadata: &mut Metadata) {
        if let Some((number, _)) = self.described() {
            metadata.set("general.file_type", number);
            metadata.set("general.quantization_version", 2u32);
        }
    }
}
