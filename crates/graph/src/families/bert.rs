//! BERT. GGUF also calls DistilBERT, RoBERTa and XLM-RoBERTa `bert`.

use super::encoder::{self, ENCODER};
use super::family::Family;
use crate::Error;
use crate::head_config::Nonlinearity;
use crate::loader::Loader;
use crate::network::Network;

pub(super) const BERT: Family = Family { model_types: &["bert"], build, ..ENCODER };

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let mut network = encoder::build(loader, |_| {})?;
    // In llama.cpp's files, only the lack of token types tells DistilBERT from the others.
    if network.stack.token_types.is_none() {
        network.classifier.hidden = Some(Nonlinearity::Relu);
    }
    Ok(network)
}
