"""Record what transformers 5 and PEFT give on a tiny random model of each family beyond Llama, Qwen2, Qwen3 and T5.

Usage: make_families.py, after make_tiny.py. Needs transformers 5.27 and peft 0.22. It writes families/ beside itself.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from make_cases import flags, record
from make_family_tokenizers import TOKENIZERS
from make_tiny import HERE, PROMPT, TEXTS, size_of, write_recipe
from peft import LoraConfig, PeftModel, get_peft_model

OUT = HERE / "families"
Options = dict[str, Any]

DENSE = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=3, num_attention_heads=4, num_key_value_heads=2)
WIDE = DENSE | dict(head_dim=16)
GEMMA3 = WIDE | dict(
    sliding_window=24, query_pre_attn_scalar=40, final_logit_softcapping=6.0,
    layer_types=["sliding_attention", "full_attention", "sliding_attention"],
    rope_parameters=dict(full_attention=dict(rope_type="linear", factor=8.0, rope_theta=1e6),
                         sliding_attention=dict(rope_type="default", rope_theta=500.0)),
)  # fmt: skip
GEMMA4 = WIDE | dict(
    num_hidden_layers=4, sliding_window=24, global_head_dim=32, final_logit_softcapping=30.0,
    layer_types=["sliding_attention", "full_attention"] * 2,
)  # fmt: skip
GRANITE = DENSE | dict(embedding_multiplier=3.0, residual_multiplier=0.4, attention_multiplier=0.2, logits_scaling=0.5)
DELTA = WIDE | dict(
    linear_key_head_dim=12, linear_value_head_dim=40, linear_num_key_heads=2, linear_num_value_heads=4,
    layer_types=["linear_attention", "full_attention", "linear_attention"],
    rope_parameters=dict(rope_type="default", rope_theta=1e4, partial_rotary_factor=0.5, mrope_section=[2, 1, 1]),
)  # fmt: skip
ROUTED = dict(num_experts=6, num_experts_per_tok=2, moe_intermediate_size=32)
SEQ2SEQ = dict(
    d_model=32, encoder_layers=2, decoder_layers=2, encoder_ffn_dim=64, decoder_ffn_dim=96, encoder_attention_heads=4,
    decoder_attention_heads=2, forced_eos_token_id=None,
)  # fmt: skip
EYES = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=4, patch_size=2)
YARN = dict(
    rope_type="yarn", rope_theta=1e4, factor=16.0, original_max_position_embeddings=48, mscale=1.0, mscale_all_dim=0.5,
    llama_4_scaling_beta=0.3,
)  # fmt: skip
# The prompt has a few tokens less than this, so the output crosses it.
SHORT_CONTEXT = len(tf.AutoTokenizer.from_pretrained(HERE / "tiny/bytes")(PROMPT).input_ids) + 5
LONGROPE = dict(rope_type="longrope", rope_theta=1e4, short_factor=[1.0, 1.2, 1.5], long_factor=[1.5, 4.0, 9.0])

# Model type, tokenizer and configuration.
MODELS: dict[str, tuple[str, str, Options]] = {
    "gemma3": ("gemma3", "gemma", dict(text_config=GEMMA3, vision_config=EYES, mm_tokens_per_image=4)),
    "gemma4": ("gemma4_text", "gemma", GEMMA4 | dict(
        hidden_size_per_layer_input=8, num_kv_shared_layers=2, use_double_wide_mlp=True)),
    "gemma4-moe": ("gemma4_text", "gemma", GEMMA4 | dict(
        hidden_size_per_layer_input=0, attention_k_eq_v=True, num_global_key_value_heads=1, enable_moe_block=True,
        num_experts=6, top_k_experts=2, moe_intermediate_size=32)),
    "gemma4-unified": ("gemma4_unified_text", "gemma", GEMMA4 | dict(
        attention_k_eq_v=True, num_global_key_value_heads=1)),
    "granite": ("granite", "bytes", GRANITE),
    "granite4": ("granitemoehybrid", "bytes", GRANITE | dict(
        num_local_experts=0, shared_intermediate_size=96, layer_types=["full_attention"] * 3, mamba_n_heads=4,
        position_embedding_type="rope", time_step_limit=None)),
    "granite-moe": ("granitemoe", "bytes", GRANITE | dict(num_local_experts=6, num_experts_per_tok=5)),
    "phi3": ("phi3", "bytes", DENSE | dict(sliding_window=50)),
    "phi3-long": ("phi3", "bytes", DENSE | dict(
        original_max_position_embeddings=SHORT_CONTEXT, partial_rotary_factor=0.75, rope_parameters=LONGROPE)),
    "ministral3": ("ministral3", "bytes", WIDE | dict(rope_parameters=YARN, max_position_embeddings=768)),
    "smollm3": ("smollm3", "bytes", DENSE | dict(no_rope_layers=[1, 0, 1])),
    "olmo2": ("olmo2", "bytes", DENSE),
    "gpt2": ("gpt2", "bytes", dict(n_embd=32, n_layer=3, n_head=4, n_positions=400)),
    "qwen35": ("qwen3_5_text", "qwen35", DELTA),
    "qwen35-moe": ("qwen3_5_moe_text", "qwen35", DELTA | ROUTED | dict(shared_expert_intermediate_size=64)),
    "lfm2": ("lfm2", "bytes", DENSE | dict(
        layer_types=["conv", "full_attention", "conv"], conv_bias=True, block_multiple_of=32, intermediate_size=80)),
    "qwen3-moe": ("qwen3_moe", "bytes", WIDE | ROUTED | dict(mlp_only_layers=[1])),
    "mixtral": ("mixtral", "bytes", DENSE | dict(num_local_experts=4)),
    "bart": ("bart", "bytes", SEQ2SEQ | dict(max_position_embeddings=400)),
    "marian": ("marian", "marian", SEQ2SEQ | dict(activation_function="swish", scale_embedding=True)),
    "m2m100": ("m2m_100", "m2m100", SEQ2SEQ),
    "nllb": ("m2m_100", "nllb", SEQ2SEQ),
}  # fmt: skip

STACKS = ["experts.gate_up_proj", "experts.down_proj"]
# What each model's adapter has beside LoRA on every linear layer.
ADAPTERS: dict[str, Options] = {
    "gemma3": dict(modules_to_save=["post_feedforward_layernorm"]),
    "gemma4": dict(trainable_token_indices=list(range(300, 450, 2))),
    "gemma4-moe": dict(target_parameters=STACKS),
    "granite4": dict(use_dora=True),
    "granite-moe": dict(target_parameters=[STACKS[1], "router.weight"]),
    "gpt2": dict(use_dora=True),
    "qwen35": dict(use_dora=True),
    "qwen35-moe": dict(target_parameters=[*STACKS, "gate.weight"], use_rslora=True),
}
PLAIN = dict(max_new_tokens=12, no_repeat_ngram_size=1)


def sizes(name: str, shape: list[int]) -> tuple[float, float]:
    is_factor = any(part in name for part in ("norm", ".ln_", "scale", "layer_scalar"))
    if name.endswith("bias"):
        return 0.0, 0.2
    if is_factor:
        return 0.7, 0.3
    if "wte" in name or "shared.weight" in name:
        return 0.0, 0.7
    return size_of(name, shape)


def model_class(config: Any) -> Any:
    if config.is_encoder_decoder:
        return tf.AutoModelForSeq2SeqLM
    return tf.AutoModelForImageTextToText if hasattr(config, "text_config") else tf.AutoModelForCausalLM


def tokenizer_folder(name: str) -> str:
    """Its path from tiny/, where recipes look for it."""
    return f"../families/{name}" if name in TOKENIZERS else name


def load_tokenizer(name: str, **options: Any) -> Any:
    return tf.AutoTokenizer.from_pretrained(HERE / "tiny" / tokenizer_folder(name), **options)


def save_model(kind: str, tokenizer_name: str, options: Options, folder: Path) -> None:
    tokenizer = load_tokenizer(tokenizer_name)
    size = len(tokenizer) + len(getattr(tokenizer, "lang_token_to_id", []))
    ids = dict(vocab_size=size, eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    ids |= dict(bos_token_id=None) | (dict(vocab_size_per_layer_input=size) if kind == "gemma4_text" else {})
    if kind == "marian":
        ids["decoder_start_token_id"] = tokenizer.pad_token_id
    options = options | dict(text_config=options["text_config"] | ids) if "text_config" in options else options | ids
    config = tf.AutoConfig.for_model(kind, **json.loads(json.dumps(options)))
    model = model_class(config).from_config(config)
    if kind == "bart":
        model.generation_config.forced_bos_token_id = tokenizer.convert_tokens_to_ids("<|im_start|>")
    model.save_pretrained(folder)


def write_model(name: str, folder: Path) -> None:
    kind, tokenizer_name, options = MODELS[name]
    save_model(kind, tokenizer_name, options, folder)
    write_recipe(folder, tokenizer_folder(tokenizer_name), ["config.json", "generation_config.json"], OUT, None, sizes)


def load(folder: Path) -> Any:
    return model_class(tf.AutoConfig.from_pretrained(folder)).from_pretrained(folder).eval()


def write_adapter(name: str, base: Path, folder: Path) -> None:
    config = LoraConfig(r=3, lora_alpha=5, target_modules="all-linear", **ADAPTERS.get(name, {}))
    get_peft_model(load(base), config).save_pretrained(folder, save_embedding_layers=False)
    saved = json.loads((folder / "adapter_config.json").read_text()) | dict(base_model_name_or_path=None)
    saved["target_modules"].sort()
    (folder / "adapter_config.json").write_text(json.dumps(saved))
    write_recipe(folder, None, ["adapter_config.json"], OUT, None, sizes)


def generation(model: Any, tokenizer: Any, options: Options) -> Options:
    """With LongRoPE, one pass over the whole output gives other numbers than generate() saw, so each step has one."""
    result = record(model, tokenizer, PROMPT, options)
    if (getattr(model.config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        for step, token in enumerate(result["tokens"]):
            logits = model(torch.tensor([result["prompt_tokens"] + result["tokens"][:step]])).logits
            result["logprobs"][step] = round(logits[0, -1].log_softmax(-1)[token].item(), 5)
    return result


def cases(scratch: Path) -> Iterator[Options]:
    for name, (_, tokenizer_name, _) in MODELS.items():
        base, adapter = scratch / f"family-{name}", scratch / f"family-{name}-lora"
        write_model(name, base)
        write_adapter(name, base, adapter)
        tokenizer = load_tokenizer(tokenizer_name)
        beams = PLAIN | dict(num_beams=3, num_return_sequences=2)
        for way, options in (("plain", PLAIN), ("lora", PLAIN), ("beams", beams)):
            model = PeftModel.from_pretrained(load(base), adapter).eval() if way == "lora" else load(base)
            names = dict(name=f"{name}-{way}", model=base.name, adapter=adapter.name if way == "lora" else None)
            yield names | dict(prompt=PROMPT, args=flags(options)) | generation(model, tokenizer, options)
    yield from translations(scratch)


def translations(scratch: Path) -> Iterator[Options]:
    def case(name: str, way: str, prompt: str, args: list[str], result: Options) -> Options:
        return dict(name=f"{name}-{way}", model=f"family-{name}", adapter=None, prompt=prompt, args=args) | result

    prompt = PROMPT[:60]
    for name, source, target in (("nllb", "deu_Latn", "fra_Latn"), ("m2m100", "de", "is")):
        tokenizer = load_tokenizer(name, src_lang=source)
        first = tokenizer.convert_tokens_to_ids(target if name == "nllb" else f"__{target}__")
        # fairseq's positions pass over padding.
        padded = f"{prompt}<pad>{prompt}"
        result = record(load(scratch / f"family-{name}"), tokenizer, padded, PLAIN | dict(forced_bos_token_id=first))
        yield case(name, "languages", padded, [*flags(PLAIN), "--src-lang", source, "--tgt-lang", target], result)
    tokenizer, model = load_tokenizer("marian"), load(scratch / "family-marian")
    result = record(model, tokenizer, f">>deu<< {prompt}", PLAIN)
    yield case("marian", "languages", prompt, [*flags(PLAIN), "--tgt-lang", "deu"], result)


def presets(scratch: Path) -> Iterator[Options]:
    """What Marian's generation_config.json asks for, with a ban that makes renormalising matter."""
    tokenizer, prompt = load_tokenizer("marian"), PROMPT[:60]
    common = dict(num_beams=3, num_return_sequences=3, max_length=10, forced_eos_token_id=0, no_repeat_ngram_size=1)
    common |= dict(suppress_tokens=[token for token in range(2, len(tokenizer)) if token % 8])
    outputs = []
    for fields in (common, common | dict(renormalize_logits=True)):
        model = load(scratch / "family-marian")
        model.generation_config.update(**fields)
        outputs.append(record(model, tokenizer, prompt, {}))
        yield dict(model="family-marian", prompt=prompt, fields=fields) | outputs[-1]
    assert outputs[0]["alternatives"] != outputs[1]["alternatives"]


def texts(_: Path) -> Iterator[Options]:
    more = ["x\u0301y", "Straße für Öl", "a    b\n\n\nc ", ">>fra<< Hello", ">>xx<<a", "a <pad> b</s>c", "東京ÖÖ x"]
    for model, name in (("gemma3", "gemma"), *((name, name) for name in TOKENIZERS if name != "gemma")):
        tokenizer = load_tokenizer(name)
        for text in [*TEXTS, *more]:
            yield dict(model=f"family-{model}", text=text, ids=tokenizer(text).input_ids)


@torch.no_grad()
def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in TOKENIZERS.items():
            make(Path(scratch)).save_pretrained(OUT / name)
        for path in OUT.glob("*/*.json"):
            path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False) + "\n")
        for name, rows in (("cases", cases), ("presets", presets), ("texts", texts)):
            kept = ({key: value for key, value in row.items() if key != "note"} for row in rows(Path(scratch)))
            (OUT / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))


if __name__ == "__main__":
    main()
