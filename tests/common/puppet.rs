//! Models that say a given text, whatever they are asked.

use gguf::{Metadata, Strings, TensorInfo, TensorType, Writer};
use tempfile::NamedTempFile;

pub const END: &str = "<|im_end|>";
pub const CHATML: &str = "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n\
    {{ m.reasoning_content or '' }}{{ m.content }}{{ (m.tool_calls or []) | map(attribute='function') | list | tojson }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

fn spelled(bytes: &[u8]) -> String {
    let is_shown = |byte: &u8| matches!(byte, 33..=126 | 161..=172 | 174..);
    let hidden_before = |byte: u8| (0..byte).filter(|other| !is_shown(other)).count() as u32;
    bytes
        .iter()
        .map(|&byte| if is_shown(&byte) { byte.into() } else { char::from_u32(256 + hidden_before(byte)).unwrap() })
        .collect()
}

/// A tokenizer of bytes. Then come one token for a merge, [`END`], the `special` tokens, and the ordinary `pieces`.
pub fn vocabulary(special: &[&str], pieces: &[&str]) -> Metadata {
    let mut tokens = Strings::default();
    (0..=255).for_each(|byte| tokens.push(&spelled(&[byte])));
    ["zq", END].iter().chain(special).for_each(|token| tokens.push(token));
    pieces.iter().for_each(|piece| tokens.push(&spelled(piece.as_bytes())));
    let kinds: Vec<i32> =
        (0..tokens.len()).map(|id| if (257..258 + special.len()).contains(&id) { 3 } else { 1 }).collect();
    let mut merges = Strings::default();
    merges.push("z q");
    let mut metadata = Metadata::default();
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", "gpt-2");
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", &kinds[..]);
    metadata.set("tokenizer.ggml.merges", merges);
    metadata.set("tokenizer.ggml.eos_token_id", 257u32);
    metadata
}

/// It says each of `says` as one token, and then [`END`]. One of the `special` tokens can be said once.
pub fn puppet(says: &[&str], special: &[&str], template: &str) -> NamedTempFile {
    const WIDTH: usize = 32;
    let mut metadata = vocabulary(special, says);
    let first = 258 + special.len();
    let size = first + says.len();
    let id = |(index, said): (usize, &&str)| {
        special.iter().position(|token| token == said).map_or(first + index, |at| 258 + at)
    };
    let chain: Vec<_> = says.iter().enumerate().map(id).chain([257]).collect();
    // A token's embedding is its place in the chain, and the head gives the next. The block adds nothing.
    let mut embeddings = vec![0.0; size * WIDTH];
    let mut head = vec![0.0; size * WIDTH];
    for token in 0..size {
        embeddings[token * WIDTH + chain[..says.len()].iter().position(|&said| said == token).map_or(0, |at| at + 1)] =
            1.0;
    }
    chain.iter().enumerate().for_each(|(step, token)| head[token * WIDTH + step] = 8.0);
    let mut tensors =
        vec![("token_embd".to_owned(), vec![WIDTH, size], embeddings), ("output".into(), vec![WIDTH, size], head)];
    tensors.extend(
        ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"].map(|name| (name.into(), vec![WIDTH], vec![1f32; WIDTH])),
    );
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"] {
        tensors.push((format!("blk.0.{name}"), vec![WIDTH, WIDTH], vec![0.0; WIDTH * WIDTH]));
    }
    metadata.set("general.architecture", "llama");
    metadata.set("tokenizer.chat_template", template);
    let sizes = [
        ("context_length", 4096),
        ("embedding_length", WIDTH),
        ("feed_forward_length", WIDTH),
        ("block_count", 1),
        ("attention.head_count", 1),
    ];
    for (key, size) in sizes {
        metadata.set(format!("llama.{key}"), size as u32);
    }
    let info = |(name, shape, _): &(String, Vec<usize>, _)| TensorInfo {
        name: format!("{name}.weight"),
        shape: shape.clone(),
        kind: TensorType::F32,
    };
    let table: Vec<_> = tensors.iter().map(info).collect();
    let mut writer = Writer::new(NamedTempFile::new().unwrap(), &metadata, &table).unwrap();
    for (.., values) in &tensors {
        writer.tensor(&Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()))).unwrap();
    }
    writer.finish().unwrap()
}
