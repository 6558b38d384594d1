//! How the models and adapters that mlx-lm saves differ from those of transformers and PEFT.

use std::collections::BTreeMap;

use gguf::names::block_of;
use serde_json::{Map, Value};

use crate::Error;
use crate::arranged::Arranged;
use crate::json::Json;
use crate::names::Located;

/// MLX has a tensor for each projection of all of a block's experts.
pub(crate) fn locate_experts(name: &str) -> Option<Located> {
    let (_, part) = name.split_once(".switch_mlp.").or(name.split_once(".experts.switch_glu."))?;
    let projection = part.strip_suffix("_proj.weight").filter(|name| ["gate", "up", "down"].contains(name))?;
    Some(Located { name: format!("blk.{}.ffn_{projection}_exps.weight", block_of(name)?), expert: None })
}

/// Whether one has been added to Qwen3.5's norms already. mlx-lm does that when it transposes the convolutions.
pub(crate) fn has_shifted_norms(tensors: &BTreeMap<String, Arranged>) -> bool {
    tensors.iter().any(|(name, tensor)| name.ends_with("ssm_conv1d.weight") && matches!(tensor.shape[..], [1, _, _]))
}

/// Whether this adapter_config.json is mlx-lm's.
pub(crate) fn is_adapter_config(json: &Json) -> bool {
    !json.is_set("peft_type") && (json.is_set("lora_parameters") || json.is_set("fine_tune_type"))
}

/// The same settings as PEFT would save them. The rest of the file is about the training.
pub(crate) fn as_peft_config(json: &Json) -> Result<Json, Error> {
    let refusal = |what: &str| json.error(format!("this adapter is MLX's, and {what}; fuse it with mlx_lm.fuse"));
    if json.get("fine_tune_type")?.unwrap_or("lora") != "lora" || json.is_set("use_dora") {
        return Err(refusal("is not plain LoRA"));
    }
    let lora = json.section("lora_parameters")?;
    if lora.is_set("alpha") {
        return Err(refusal("has an alpha, which its versions read differently"));
    }
    let rank: u32 = lora.require("rank")?;
    let fields = [
        ("peft_type", Value::from("LORA")),
        ("r", rank.into()),
        ("lora_alpha", (lora.require::<f64>("scale")? * f64::from(rank)).into()),
        ("base_model_name_or_path", json.get::<&str>("model")?.into()),
    ];
    Ok(Json { path: json.path.clone(), fields: Map::from_iter(fields.map(|(key, value)| (key.into(), value))) })
}

/// One of an adapter's tensors under PEFT's name and in its layout. Any that is not MLX's stays as it is.
pub(crate) fn as_peft_tensor(name: String, tensor: Arranged) -> Result<(String, Arranged), Error> {
    let Some((module, factor @ ("lora_a" | "lora_b"))) = name.rsplit_once('.') else { return Ok((name, tensor)) };
    if tensor.shape.len() != 2 || module.contains("embed") {
        return Err(Error::tensor(
            &name,
            "is MLX's factor for experts or embeddings; fuse the adapter with mlx_lm.fuse",
        ));
    }
    Ok((format!("{module}.lora_{}.weight", if factor == "lora_a" { 'A' } else { 'B' }), tensor.swap(0)))
}
