"""Record what transformers 5 and today's PEFT give on tiny random folders in the shapes that they save.

Usage: make_tiny5.py, after make_tiny.py. Needs transformers 5.27 and peft 0.22. It writes tiny5/ beside itself.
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
from make_tiny import HERE, PROMPT, TEXTS, write_recipe
from peft import LoraConfig, PeftModel, get_peft_model

OUT = HERE / "tiny5"
OLD = HERE / "tiny"
Options = dict[str, Any]

LLAMA = dict(hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2)
T5 = dict(d_model=32, d_ff=48, d_kv=8, num_heads=3, num_layers=2, decoder_start_token_id=0)
YARN = dict(rope_type="yarn", rope_theta=1e4, factor=4.0, original_max_position_embeddings=64)

# Model type, the tokenizer of tiny/ that it starts from, and configuration.
MODELS: dict[str, tuple[str, str, Options]] = {
    "llama": ("llama", "pieces-chat", LLAMA),
    "tied": ("qwen3", "bytes", LLAMA | dict(head_dim=16, tie_word_embeddings=True)),
    "digits": ("llama", "bytes", LLAMA),
    "yarn-applied": ("qwen2", "bytes", LLAMA | dict(rope_parameters=YARN | dict(attention_factor=1.4))),
    "yarn-ignored": ("qwen2", "bytes", LLAMA | dict(rope_parameters=YARN | dict(attn_factor=0.878))),
    "t5": ("t5", "unigram", T5),
    "mt5": ("mt5", "unigram", T5),
    "silu": ("t5", "unigram", T5 | dict(feed_forward_proj="gated-silu", tie_word_embeddings=False)),
    "roberta": ("t5", "bytes", T5),
}

TOKENS = list(range(60, 300, 2))
ADAPTERS: dict[str, tuple[str, Options]] = {
    "bias": ("llama", dict(target_modules=["q_proj", "down_proj"], lora_bias=True, use_rslora=True)),
    "tokens": ("llama", dict(target_modules=["q_proj"], trainable_token_indices=TOKENS)),
    "tied-tokens": ("tied", dict(target_modules=["q_proj"], trainable_token_indices=TOKENS)),
    "tied-saved": ("tied", dict(target_modules=["v_proj"], modules_to_save=["embed_tokens"], ensure_weight_tying=True)),
    "t5-embeddings": ("t5", dict(target_modules=["q", "embed_tokens", "shared"])),
    "t5-saved": ("t5", dict(target_modules=["q"], modules_to_save=["embed_tokens"])),
    "t5-tokens": ("t5", dict(target_modules=["q"], trainable_token_indices=list(range(3, 200, 2)))),
}


def auto(kind: str) -> Any:
    return tf.AutoModelForSeq2SeqLM if "t5" in kind else tf.AutoModelForCausalLM


def write_tokenizer(name: str, old: str, folder: Path) -> list[str]:
    """Copy version 4's files, as people do, and return the names of those that differ from them."""
    shutil.copytree(OLD / old, folder, dirs_exist_ok=True)
    pipeline = json.loads((folder / "tokenizer.json").read_text())
    if name == "roberta":
        pieces = [*pipeline["model"]["vocab"], "<s>", "</s>", "<unk>", "<pad>", "<mask>"]
        merges = [tuple(merge) for merge in pipeline["model"]["merges"]]
        tf.RobertaTokenizer({piece: index for index, piece in enumerate(pieces)}, merges).save_pretrained(folder)
    elif name == "digits":
        # As SmolLM2 has it. The last token of the vocabulary becomes one that the Digits step changes the use of.
        steps = [dict(type="Digits", individual_digits=True), pipeline["decoder"] | dict(use_regex=True)]
        steps[1]["add_prefix_space"] = False
        pipeline |= dict(normalizer=None, pre_tokenizer=dict(type="Sequence", pretokenizers=steps))
        vocabulary = pipeline["model"]["vocab"]
        vocabulary["ĊĊ"] = vocabulary.pop("".join(pipeline["model"]["merges"][-1]))
        pipeline["model"]["merges"][-1] = ["Ċ", "Ċ"]
        (folder / "tokenizer.json").write_text(json.dumps(pipeline))
        config = json.loads((folder / "tokenizer_config.json").read_text()) | dict(tokenizer_class="GPT2Tokenizer")
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    else:
        return []
    return ["tokenizer.json", "tokenizer_config.json"]


def write_model(name: str, folder: Path) -> None:
    kind, old, options = MODELS[name]
    changed = write_tokenizer(name, old, folder)
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    ids = dict(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, pad_token_id=0)
    model = auto(kind).from_config(tf.AutoConfig.for_model(kind, **ids, **options))
    if options.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    model.save_pretrained(folder)
    write_recipe(folder, None if changed else old, ["config.json", "generation_config.json", *changed], OUT)


def load(name: str, scratch: Path) -> Any:
    return auto(MODELS[name][0]).from_pretrained(scratch / f"v5-{name}").eval()


def generation(name: str, model: Any, scratch: Path, adapter: str | None = None) -> Options:
    """No token may repeat, as a random model otherwise echoes one."""
    options = dict(max_new_tokens=16, no_repeat_ngram_size=1)
    result = record(model, tf.AutoTokenizer.from_pretrained(scratch / f"v5-{name}"), PROMPT, options)
    names = dict(name=adapter or name, model=f"v5-{name}", adapter=adapter and f"v5-{adapter}-lora")
    return names | dict(prompt=PROMPT, args=flags(options)) | result


def cases(scratch: Path) -> Iterator[Options]:
    for name in MODELS:
        write_model(name, scratch / f"v5-{name}")
        yield generation(name, load(name, scratch), scratch)
    for adapter, (name, options) in ADAPTERS.items():
        folder = scratch / f"v5-{adapter}-lora"
        trained = get_peft_model(load(name, scratch), LoraConfig(r=3, lora_alpha=5, **options))
        trained.save_pretrained(folder, save_embedding_layers=False)
        config = json.loads((folder / "adapter_config.json").read_text()) | dict(base_model_name_or_path=None)
        (folder / "adapter_config.json").write_text(json.dumps(config))
        tied = {"base_model.model.lm_head.weight": "base_model.model.model.embed_tokens.weight"}
        write_recipe(folder, None, ["adapter_config.json"], OUT, tied if adapter == "tied-saved" else None)
        yield generation(name, PeftModel.from_pretrained(load(name, scratch), folder).eval(), scratch, adapter)


def preset_fields(plain: list[int], start: int, text: str) -> Iterator[Options]:
    """Fields of GenerationConfig, with values that change the `plain` output, which follows `start` tokens."""
    yield dict(max_length=start + 5)
    yield dict(min_length=start + 9, eos_token_id=plain[0])
    yield dict(encoder_repetition_penalty=3.0)
    yield dict(encoder_repetition_penalty=3.0, encoder_no_repeat_ngram_size=2)
    yield dict(forced_eos_token_id=7, max_new_tokens=6)
    yield dict(suppress_tokens=plain[:2])
    yield dict(bad_words_ids=[plain[:2]])
    yield dict(sequence_bias=[[[plain[0], 9], 30.0], [[11], 1.5]])
    yield dict(num_beams=3, num_return_sequences=2, max_length=start + 8, forced_eos_token_id=7)
    if start == 1:
        yield dict(forced_bos_token_id=0, no_repeat_ngram_size=2)
    else:
        yield dict(stop_strings=[text])


def presets(scratch: Path) -> Iterator[Options]:
    prompt = PROMPT[:60]
    for name in ("digits", "silu"):
        tokenizer = tf.AutoTokenizer.from_pretrained(scratch / f"v5-{name}")
        plain = record(load(name, scratch), tokenizer, prompt, {})
        start = 1 if name == "silu" else len(plain["prompt_tokens"])
        words = [text for text in map(tokenizer.decode, plain["tokens"][2:]) if text.strip().isalpha()]
        for fields in preset_fields(plain["tokens"], start, words[0] if words else ""):
            model = load(name, scratch)
            model.generation_config.update(**fields)
            result = record(model, tokenizer, prompt, dict(tokenizer=tokenizer))
            assert result["tokens"] != plain["tokens"], fields
            yield dict(model=f"v5-{name}", prompt=prompt, fields=fields) | result


def texts(scratch: Path) -> Iterator[Options]:
    for name in ("llama", "digits", "t5", "roberta"):
        tokenizer = tf.AutoTokenizer.from_pretrained(scratch / f"v5-{name}")
        for text in [*TEXTS, "Steps:\n\n1. Go"]:
            # transformers doubles a BOS that the text starts with, and runner never does.
            spelled = "x" + text if text.startswith("<s>") else text
            yield dict(model=f"v5-{name}", text=spelled, ids=tokenizer(spelled).input_ids)


@torch.no_grad()
def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for name, rows in (("cases", cases), ("presets", presets), ("texts", texts)):
            kept = ({key: value for key, value in row.items() if key != "note"} for row in rows(Path(scratch)))
            (OUT / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))


if __name__ == "__main__":
    main()
