//! Makes a model's file mean to llama.cpp what it means to runner, or else makes llama.cpp refuse it.
//!
//! llama.cpp assumes the usual value for some settings, and reads no key for them. What runner computes stays as it is.

use gguf::names::{ONLY_FOR_RUNNER, UNSCALED};
use gguf::{FromValue, Metadata, Scalar, Strings, Value};
use graph::{HeadConfig, Nonlinearity, Pooling, Purpose};
use text::{Kind, keys};

use crate::Error;
use crate::plan::{Plan, Source};

/// llama-server finds Gemma 4's thinking and calls only if it is shown these, which it is not if they are special.
const GEMMA4_MARKERS: [&str; 7] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"];

/// A model's settings, under their keys without the architecture.
struct Settings<'a> {
    metadata: &'a Metadata,
    architecture: &'a str,
}

impl<'a> Settings<'a> {
    fn of(metadata: &'a Metadata) -> Result<Self, Error> {
        Ok(Self { metadata, architecture: metadata.architecture()? })
    }

    fn get<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.metadata.get(&format!("{}.{key}", self.architecture))?)
    }

    fn require<T: FromValue<'a>>(&self, key: &str) -> Result<T, Error> {
        Ok(self.metadata.require(&format!("{}.{key}", self.architecture))?)
    }

    /// Whether the file gives `key` another value than this.
    fn differs<T: FromValue<'a> + PartialEq>(&self, key: &str, assumed: T) -> Result<bool, Error> {
        Ok(self.get::<T>(key)?.is_some_and(|value| value != assumed))
    }
}

pub(crate) fn adapt(plan: &mut Plan) -> Result<(), Error> {
    let architecture = plan.metadata.architecture()?.to_owned();
    match architecture.as_str() {
        "t5" => scale_t5_outputs(plan)?,
        "gemma3" | "gemma-embedding" => scale_gemma3_queries(plan)?,
        // Otherwise llama.cpp hides later tokens from this encoder.
        "t5encoder" => _ = plan.metadata.set("t5encoder.attention.causal", false),
        "gemma4" => adapt_gemma4(&mut plan.metadata)?,
        _ => {}
    }
    restate_yarn_magnitude(&mut plan.metadata)?;
    let missed_of_head = restate_head(plan, &architecture)?;

    let settings = Settings::of(&plan.metadata)?;
    if plan.items.iter().any(|item| item.info.name == "rope_factors_long.weight") {
        let short: u32 = settings.require("rope.scaling.original_context_length")?;
        plan.notes.push(format!(
            "llama.cpp chooses LongRoPE's factors by its -c and not by the text, so give it -c {short} for shorter texts"
        ));
    }
    let missed = [missed_settings(&settings)?, missed_of_head].concat();
    let mut stored_name = architecture.clone();
    if !missed.is_empty() {
        stored_name.insert_str(0, ONLY_FOR_RUNNER);
        plan.notes.push(format!(
            "llama.cpp would compute something else, because it ignores {}; so that it refuses the file, the architecture \
             is called {stored_name} (its --override-kv general.architecture=str:{architecture} runs it all the same)",
            missed.join(" and ")
        ));
    }
    plan.metadata.set("general.architecture", stored_name.as_str());
    Ok(())
}

/// What llama.cpp cannot be made to follow.
fn missed_settings(settings: &Settings) -> Result<Vec<&'static str>, Error> {
    let Settings { metadata, architecture } = *settings;
    let has_window = ["llama", "mistral3", "phi3"].contains(&architecture)
        && (1..settings.require("context_length")?)
            .contains(&settings.get("attention.sliding_window")?.unwrap_or(0u32));
    let rotated_layers = metadata.iter().find(|(key, _)| *key == "smollm3.rope.rotated_layers");
    let mut rotations = (1..).zip(rotated_layers.into_iter().flat_map(|(_, flags)| flags.items()).flatten());
    let has_other_activation = match architecture {
        "gpt2" => settings.differs("feed_forward_activation", "gelu")?,
        // The key is there only if the activation is unusual.
        "t5" | "t5encoder" => settings.get::<&str>("feed_forward_activation")?.is_some(),
        "bert" => settings.get("feed_forward_activation")?.is_some_and(|name: &str| !name.starts_with("gelu")),
        _ => false,
    };
    let has_other_ramp = architecture != "mistral3"
        && (settings.differs("rope.scaling.yarn_beta_fast", 32.0)?
            || settings.differs("rope.scaling.yarn_beta_slow", 1.0)?);
    // Whenever llama.cpp's Unigram shortens runs of spaces, it also puts one before the text.
    let has_no_first_space = metadata.get("tokenizer.ggml.model")? == Some("t5")
        && metadata.get("tokenizer.ggml.add_space_prefix")? == Some(false)
        && metadata.get("tokenizer.ggml.remove_extra_whitespaces")? == Some(true);
    let has_other_frame = metadata.iter().any(|(key, _)| [keys::PREFIX, keys::SUFFIX].contains(&key));
    let findings = [
        (has_window, "the sliding window"),
        (rotations.any(|(number, flag)| flag != Value::Bool(number % 4 != 0)), "no_rope_layers"),
        (settings.differs("expert_weights_norm", true)?, "that norm_topk_prob is false"),
        (settings.differs("attention.relative_max_distance", 128u32)?, "relative_attention_max_distance"),
        (has_other_activation, "the activation"),
        (has_other_ramp, "YaRN's beta_fast and beta_slow"),
        (has_no_first_space, "that no space is put before a text"),
        (has_other_frame && !["bart", "marian", "m2m100"].contains(&architecture), "the tokens around a prompt"),
    ];
    Ok(findings.into_iter().filter(|(is_found, _)| *is_found).map(|(_, setting)| setting).collect())
}

/// Gives llama.cpp its own keys for a model's head, and says what it cannot be made to follow.
fn restate_head(plan: &mut Plan, architecture: &str) -> Result<Vec<&'static str>, Error> {
    let types = plan.items.iter().find(|item| item.info.name == "token_types.weight");
    let types = types.map(|item| item.info.shape.get(1).copied().unwrap_or(1) as u32);
    let metadata = &mut plan.metadata;
    if architecture == "bert" {
        metadata.set("tokenizer.ggml.token_type_count", types.unwrap_or(1));
    }
    let head = HeadConfig::read(metadata).map_err(|error| Error::file("the model", error))?;
    let is_classifier = head.purpose == Some(Purpose::Classify);
    let pooling = match (head.purpose, &head.pooling[..]) {
        (None, _) => return Ok(Vec::new()),
        (Some(Purpose::Embed), [Pooling::Mean]) => 1u32,
        (Some(Purpose::Embed), [Pooling::Cls]) => 2,
        (Some(Purpose::Embed), [Pooling::Last]) => 3,
        _ if is_classifier => 4,
        _ => 0,
    };
    metadata.set(format!("{architecture}.pooling_type"), pooling);
    if !head.labels.is_empty() {
        metadata.set(format!("{architecture}.classifier.output_labels"), head.labels.iter().collect::<Strings>());
    }
    for item in plan.items.iter().filter(|item| item.info.name.starts_with("dense_") && item.info.shape.len() == 2) {
        let name = item.info.name.trim_end_matches(".weight");
        for (side, &count) in ["in", "out"].into_iter().zip(&item.info.shape) {
            metadata.set(format!("{architecture}.{name}_feat_{side}"), count as u32);
        }
    }
    let steps: serde_json::Value = serde_json::from_str(metadata.get(keys::STEPS)?.unwrap_or("")).unwrap_or_default();
    if is_classifier && types > Some(1) && steps["has_types"] == true {
        plan.notes
            .push("llama.cpp gives both texts of a pair the first token type, so its scores for pairs differ".into());
    }
    if head.is_chat || head.default_prompt.is_some() {
        plan.notes.push(
            "llama.cpp puts no prompt or template around a text to embed, so give it texts that have them".into(),
        );
    }
    let adds_space =
        steps["pre_tokenizer"]["type"] == "ByteLevel" && steps["pre_tokenizer"]["add_prefix_space"] == true;
    let has_its_classifier = match architecture {
        "bert" => types.is_some(),
        "modern-bert" => metadata.get("modern-bert.classifier.activation")?.unwrap_or("gelu") == "gelu",
        _ => false,
    };
    let width = metadata.get::<usize>(&format!("{architecture}.embedding_length"))?;
    let dense = || plan.items.iter().map(|item| &item.info).filter(|info| info.name.starts_with("dense_"));
    let has_its_dense_layers = architecture == "gemma-embedding"
        && head.dense.len() <= 2
        && dense().count() == head.dense.len()
        && dense().next_back().and_then(|last| last.shape.get(1).copied()) == width;
    let findings = [
        (!head.dense.is_empty() && !has_its_dense_layers, "such dense layers"),
        (is_classifier && !has_its_classifier, "this kind of classifier"),
        (pooling == 0 && !head.pooling.is_empty(), "this kind of pooling"),
        (head.dense.iter().any(|&kind| kind != Nonlinearity::Identity), "the activations of the dense layers"),
        (adds_space, "that a space is put before a text"),
    ];
    Ok(findings.into_iter().filter(|(is_found, _)| *is_found).map(|(_, setting)| setting).collect())
}

fn scale_t5_outputs(plan: &mut Plan) -> Result<(), Error> {
    let settings = Settings::of(&plan.metadata)?;
    if settings.get("scale_decoder_outputs")? != Some(true) {
        return Ok(());
    }
    let factor = settings.require::<f32>("embedding_length")?.sqrt().recip();
    scale_vectors(plan, "dec.output_norm.weight", factor)
}

fn scale_gemma3_queries(plan: &mut Plan) -> Result<(), Error> {
    const BLOCKS_OF_27B: u32 = 62;
    let settings = Settings::of(&plan.metadata)?;
    let assumed_size: u32 = match settings.require("block_count")? {
        BLOCKS_OF_27B => {
            settings.require::<u32>("embedding_length")? / settings.require::<u32>("attention.head_count")?.max(1)
        }
        _ => settings.require("attention.key_length")?,
    };
    let Some(scale) = settings.get::<f32>("attention.scale")? else { return Ok(()) };
    scale_vectors(plan, "attn_q_norm.weight", scale * (assumed_size as f32).sqrt())
}

fn is_one(factor: f32) -> bool {
    (factor - 1.0).abs() < 1e-6
}

/// Multiplies the vectors whose names have this `ending`. Their own values go in the metadata, where runner reads them.
fn scale_vectors(plan: &mut Plan, ending: &str, factor: f32) -> Result<(), Error> {
    for item in plan.items.iter_mut().filter(|item| item.info.name.ends_with(ending) && !is_one(factor)) {
        let key = format!("{UNSCALED}{}", item.info.name);
        let values = plan.metadata.get(&key)?.map_or_else(|| item.vector(), Ok)?;
        item.replace_source(Source::Values(values.iter().map(|value| value * factor).collect()));
        plan.metadata.set(key, &values[..]);
    }
    Ok(())
}

/// llama.cpp ignores a factor that replaces YaRN's usual one, and follows one that multiplies it.
fn restate_yarn_magnitude(metadata: &mut Metadata) -> Result<(), Error> {
    let settings = Settings::of(metadata)?;
    let Some(wanted) = settings.get::<f32>("rope.scaling.yarn_attn_factor")? else { return Ok(()) };
    let growth = 0.1 * libm::log(settings.require::<f32>("rope.scaling.factor")?.max(1.0).into()) as f32;
    let usual = (growth + 1.0) / (growth * settings.get("rope.scaling.yarn_log_multiplier")?.unwrap_or(0.0) + 1.0);
    let ratio = wanted / usual;
    if !is_one(ratio) {
        let exact = [ratio, ratio.next_up(), ratio.next_down()].into_iter().find(|ratio| ratio * usual == wanted);
        let prefix = format!("{}.rope.scaling", settings.architecture);
        metadata.remove(&format!("{prefix}.yarn_attn_factor"));
        metadata.set(format!("{prefix}.attn_factor"), exact.unwrap_or(ratio));
    }
    Ok(())
}

fn adapt_gemma4(metadata: &mut Metadata) -> Result<(), Error> {
    const CAP: &str = "gemma4.final_logit_softcapping";
    const KINDS: &str = "tokenizer.ggml.token_type";
    // Without the key, llama.cpp caps the logits at 30.
    if metadata.get::<f32>(CAP)?.is_none() {
        metadata.set(CAP, 0.0f32);
    }
    let mut kinds: Vec<u32> = metadata.require(KINDS)?;
    let mut special: Vec<u32> = metadata.get(keys::SPECIAL)?.unwrap_or_default();
    let pieces = metadata.require::<&Strings>("tokenizer.ggml.tokens")?.iter();
    for ((token, piece), kind) in (0..).zip(pieces).zip(&mut kinds) {
        if *kind == Kind::Control as u32 && GEMMA4_MARKERS.contains(&piece) {
            *kind = Kind::UserDefined as u32;
            special.push(token);
        }
    }
    if !special.is_empty() {
        let list = |numbers: &[u32]| Value::Scalars(Scalar::I32, bytemuck::cast_slice(numbers).into());
        metadata.set(KINDS, list(&kinds));
        metadata.set(keys::SPECIAL, list(&special));
    }
    Ok(())
}
