//! The tokens that go before and after every text.

use gguf::Metadata;
use text::keys;
use tokenizers::processors::PostProcessorWrapper;
use tokenizers::{Encoding, PostProcessor, Token};

use super::languages;
use super::saved::{Class, Saved};
use super::table::Table;
use crate::Error;
use crate::json::Json;

struct Frame {
    prefix: Vec<u32>,
    suffix: Vec<u32>,
}

/// `metadata` must have the ids of BOS and EOS already.
pub(super) fn convert(
    saved: &Saved,
    pipeline: Option<&Json>,
    table: &Table,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let mut bos = metadata.get("tokenizer.ggml.bos_token_id")?;
    let mut eos = metadata.get("tokenizer.ggml.eos_token_id")?;
    let follows_steps = metadata.get(keys::FOLLOWS_STEPS)? == Some(true);
    let id_of = |key: &str, usual: &str| table.find(saved.special_token(key).unwrap_or(usual)).map(|id| id as u32);
    let has_json = saved.folder.join("tokenizer.json").exists();
    let model = metadata.get("tokenizer.ggml.model")?;
    let frame = match pipeline {
        _ if saved.class == Class::Nllb || model == Some("m2m100") => {
            let language = languages::usual_source(saved, table)?;
            let end = Vec::from_iter(id_of("eos_token", "</s>"));
            if saved.config.is_set("legacy_behaviour") {
                Frame { prefix: Vec::new(), suffix: [end, vec![language]].concat() }
            } else {
                Frame { prefix: vec![language], suffix: end }
            }
        }
        // In version 4, Llama's class lets the settings overrule tokenizer.json.
        Some(pipeline) if (has_json || follows_steps) && (saved.is_version_5 || saved.class != Class::Llama) => {
            from_post_processor(pipeline)?
        }
        _ if saved.class == Class::Roberta => Frame {
            prefix: Vec::from_iter(id_of("cls_token", "<s>")),
            suffix: Vec::from_iter(id_of("sep_token", "</s>")),
        },
        _ if matches!(model, Some("t5" | "marian")) => {
            Frame { prefix: Vec::new(), suffix: Vec::from_iter(id_of("eos_token", "</s>")) }
        }
        _ => {
            let usually_has_bos = saved.class == Class::Llama || model == Some("llama");
            let has_bos = saved.config.get("add_bos_token")?.unwrap_or(usually_has_bos);
            let has_eos = saved.config.get("add_eos_token")?.unwrap_or(false);
            Frame {
                prefix: Vec::from_iter(id_of("bos_token", "<s>").or(bos).filter(|_| has_bos)),
                suffix: Vec::from_iter(id_of("eos_token", "</s>").or(eos).filter(|_| has_eos)),
            }
        }
    };
    // GGUF calls an encoder's first and last tokens these, whatever its tokenizer does.
    if follows_steps && let ([first], [last]) = (&frame.prefix[..], &frame.suffix[..]) {
        (bos, eos) = (Some(*first), Some(*last));
        for (name, token) in [("bos", first), ("eos", last), ("seperator", last)] {
            metadata.set(format!("tokenizer.ggml.{name}_token_id"), *token);
        }
        metadata.set("tokenizer.ggml.add_sep_token", true);
    }
    for (name, key, usual, tokens) in
        [("bos", keys::PREFIX, bos, frame.prefix), ("eos", keys::SUFFIX, eos, frame.suffix)]
    {
        metadata.set(format!("tokenizer.ggml.add_{name}_token"), !tokens.is_empty());
        if !tokens.is_empty() && tokens != usual.as_slice() {
            metadata.set(key, &tokens.iter().map(|&token| token as i32).collect::<Vec<_>>()[..]);
        }
    }
    Ok(())
}

/// Runs the pipeline's own post-processor on a text of one token.
fn from_post_processor(pipeline: &Json) -> Result<Frame, Error> {
    const TEXT: u32 = u32::MAX;
    let mut ids = vec![TEXT];
    if let Some(processor) = pipeline.get::<PostProcessorWrapper>("post_processor")? {
        let text = Encoding::from_tokens(vec![Token::new(TEXT, "a".into(), (0, 1))], 0);
        // The library trusts the template to name only tokens that it lists.
        let framed = std::panic::catch_unwind(|| processor.process(text, None, true).ok());
        ids = framed.ok().flatten().map_or(Vec::new(), |framed| framed.get_ids().into());
    }
    match ids.split(|&id| id == TEXT).collect::<Vec<_>>()[..] {
        [prefix, suffix] => Ok(Frame { prefix: prefix.into(), suffix: suffix.into() }),
        _ => Err(pipeline.unsupported("post_processor")),
    }
}
