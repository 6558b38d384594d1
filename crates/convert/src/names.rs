//! From transformers' module paths to GGUF's tensor names.

const LLAMA: &[(&str, &str)] = &[
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

const T5_ENDS: &[(&str, &str)] = &[
    ("shared", "token_embd"),
    ("encoder.embed_tokens", "enc.token_embd"),
    ("decoder.embed_tokens", "dec.token_embd"),
    ("encoder.final_layer_norm", "enc.output_norm"),
    ("decoder.final_layer_norm", "dec.output_norm"),
    ("lm_head", "output"),
];

fn look_up<'a>(table: &[(&str, &'a str)], key: &str) -> Option<&'a str> {
    table.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
}

/// The GGUF name, without `.weight`, of a module.
pub(crate) fn gguf_name(architecture: &str, module: &str) -> Option<String> {
    if architecture == "t5" {
        return look_up(T5_ENDS, module).map(String::from).or_else(|| t5_block(module));
    }
    match module.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')) {
        Some((block, part)) => Some(format!("blk.{}.{}", block.parse::<u32>().ok()?, look_up(&LLAMA[3..], part)?)),
        None => look_up(&LLAMA[..3], module).map(String::from),
    }
}

fn t5_block(module: &str) -> Option<String> {
    let parts: Vec<_> = module.split('.').collect();
    let [stack @ ("encoder" | "decoder"), "block", block, "layer", layer, rest @ ..] = &parts[..] else { return None };
    let kind = match (*layer, *stack) {
        ("0", _) => "attn",
        ("1", "decoder") => "cross_attn",
        _ => "ffn",
    };
    let part = match rest {
        ["layer_norm"] => "norm",
        ["SelfAttention" | "EncDecAttention", part @ ("q" | "k" | "v" | "o")] => part,
        ["SelfAttention" | "EncDecAttention", "relative_attention_bias"] => "rel_b",
        ["DenseReluDense", "wi_0"] => "gate",
        ["DenseReluDense", "wi" | "wi_1"] => "up",
        ["DenseReluDense", "wo"] => "down",
        _ => return None,
    };
    Some(format!("{}.blk.{}.{kind}_{part}", &stack[..3], block.parse::<u32>().ok()?))
}

/// If GGUF stores the outputs of this module with rotary partners adjacent, the number of heads that they form.
pub(crate) fn interleaved_heads(metadata: &gguf::Metadata, name: &str) -> Result<Option<usize>, gguf::Error> {
    let queries = metadata.get("llama.attention.head_count")?;
    Ok(match name.rsplit('.').next() {
        Some("attn_q") => queries,
        Some("attn_k") => metadata.get("llama.attention.head_count_kv")?.or(queries),
        _ => None,
    })
}
