//! RoBERTa and XLM-RoBERTa count positions from after the padding token's id. Their classifier has its own dense layer.

use super::bert::BERT;
use super::encoder::{Names, UNUSED, count_after, read_config, tensor_name};
use super::family::Family;

pub(super) const ROBERTA: Family = Family {
    model_types: &["roberta", "xlm-roberta"],
    read_config: |json, checkpoint| {
        count_after(json.require("pad_token_id")?, checkpoint);
        read_config(json, checkpoint)
    },
    tensor_name: |module| tensor_name(module, HEAD_NAMES),
    ..BERT
};

pub(super) const HEAD_NAMES: Names =
    &[("pooler.dense", UNUSED), ("classifier.dense", "cls"), ("classifier.out_proj", "cls.output")];
