//! DoLa (arXiv 2309.03883), as transformers computes it.

use std::cmp::Ordering;
use std::str::FromStr;

use kernels::{argmax, log_sum_exp, reverse_divergence};

use crate::Error;

/// The early layers that the final one is contrasted with.
#[derive(Clone, Debug, PartialEq)]
pub enum DolaLayers {
    /// Every second layer of the lower half.
    Low,
    /// Every second layer of the upper half.
    High,
    /// These layers.
    List(Vec<usize>),
}

impl FromStr for DolaLayers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "low" => Ok(Self::Low),
            "high" => Ok(Self::High),
            list => {
                list.split(',').map(|layer| layer.trim().parse()).collect::<Result<_, _>>().map(Self::List).map_err(
                    |_| Error::DolaLayers(format!("{text:?} is not low, high or a list of layer numbers such as 6,20")),
                )
            }
        }
    }
}

impl DolaLayers {
    /// The layers for a model of `blocks` blocks. As in transformers, listed layers that it lacks are dropped.
    pub fn resolve(&self, blocks: usize, tied_embeddings: bool) -> Result<Vec<usize>, Error> {
        // With tied embeddings, layer 0 would only predict the input token.
        let start = if tied_embeddings { blocks.saturating_sub(1).min(2) } else { 0 };
        let layers: Vec<_> = match self {
            Self::Low if start == blocks / 2 => vec![start],
            Self::Low => (start..(blocks / 2).min(20)).step_by(2).collect(),
            Self::High => (if blocks <= 40 { blocks / 2 } else { blocks - 20 }..blocks).step_by(2).collect(),
            Self::List(listed) => listed.iter().copied().filter(|&layer| layer < blocks).collect(),
        };
        if layers.is_empty() {
            return Err(Error::DolaLayers(format!(
                "that leaves no layer of this model's {blocks}; list some from 0 to {}",
                blocks - 1
            )));
        }
        Ok(layers)
    }
}

/// The early logits that differ most from the final ones; the first, on ties.
pub(crate) fn most_different<'a>(logits: &[f32], early: &[&'a [f32]]) -> Option<&'a [f32]> {
    let divergence = |layer: &[f32]| if early.len() == 1 { 0.0 } else { reverse_divergence(logits, layer) };
    let scored = early.iter().map(|&layer| (divergence(layer), layer));
    scored.min_by(|a, b| b.0.partial_cmp(&a.0).unwrap_or(Ordering::Equal)).map(|(_, layer)| layer)
}

/// Turns final logits into `ln P - ln Q` for the tokens with a tenth of the top probability, and bans the rest.
pub(crate) fn contrast(scores: &mut [f32], early: &[f32]) {
    let total = log_sum_exp(scores);
    let early_total = log_sum_exp(early);
    let floor = (scores[argmax(scores)] - total) + kernels::maths::ln(0.1);
    for (score, early) in scores.iter_mut().zip(early) {
        *score = if *score - total >= floor { (*score - total) - (early - early_total) } else { f32::NEG_INFINITY };
    }
}
