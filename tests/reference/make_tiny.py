"""Record what transformers and PEFT give on tiny random models, for what no small real model has.

Usage: make_tiny.py. Needs transformers 4.51, peft 0.15 and sentencepiece. It writes tiny/ beside itself.
No weights are stored: a recipe lists each tensor's shape, and tests/common/tiny.rs draws the same numbers.
"""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers as tf
from make_cases import FLAN, SMOL, T5, flags, record
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
OUT = HERE / "tiny"
PROMPTS = json.loads((HERE / "prompts.json").read_text())
CORPUS = [prompt for group in PROMPTS.values() for prompt in group]
PROMPT = PROMPTS["llama-long"][0][:330]
CHATML = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXTS = [
    "Hello world", " leading space", "two  spaces   three", "tabs\tand\nnew\n\nlines\r\nend", "it's I'LL we've",
    "1234567 3.14 ²³ ٣٤", "Café naïve 東京 🙂", "e\u0301 ﬁ Ａ \u00a0x", "a\x04b", "...!!! ?\n x", "   x",
    "<s>a</s> b<|im_start|>user\nhi<|im_end|> there", "The<extra_id_0> walks",
]  # fmt: skip
TEMPLATE = """\
{%- set ns = namespace(count=0) %}
{% for m in messages %}
    {% set ns.count = ns.count + 1 %}
    {% if m.role == 'tool' %}{% continue %}{% endif %}
{{ m.role | upper }}: {% generation %}{{ m.content.strip().split(' ')[-1] }}{% endgeneration %}
    {{ m | tojson }} {{ m.get('name') }} {{ m.content.startswith('<') }} {{ m }}
{% endfor %}
{{ {'a': [1, 2.5, none, {}], 'é': true} | tojson(indent=2) }} {{ tools is none }} {{ ns.count }} {{ mood }}
"""


def draw(seed: int, shape: list[int], centre: float, spread: float) -> torch.Tensor:
    """SplitMix64 of each index, as a number within `spread` of `centre`."""
    bits = (np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    unit = (bits >> np.uint64(40)).astype(np.float64) / 2**23 - 1
    return torch.from_numpy((centre + spread * unit).astype(np.float32).reshape(shape))


def size_of(name: str, shape: list[int]) -> tuple[float, float]:
    """The centre and spread that keep activations near one, and make every tensor matter."""
    if "norm" in name or "magnitude" in name:
        return 1.0, 0.3
    if "relative_attention_bias" in name or name == "shared.weight":
        return 0.0, 2.0
    if len(shape) == 1 or "lora_B" in name or "lora_embedding" in name:
        return 0.0, 0.1
    gain = 0.5 if "Attention.q" in name else 4 if "lm_head" in name or "embed_tokens" in name else 2
    return 0.0, round(gain / shape[-1] ** 0.5, 3)


def write_recipe(
    folder: Path,
    tokenizer: str | None,
    configs: list[str],
    out: Path = OUT,
    copies: dict[str, str] | None = None,
    sizes: Callable[[str, list[int]], tuple[float, float]] = size_of,
) -> None:
    """Replace the folder's weights by drawn ones, and store how to make it again. `copies` names equal tensors."""
    (path,) = folder.glob("*.safetensors")
    shapes = {name: list(tensor.shape) for name, tensor in sorted(load_file(path).items())}
    tensors = [[name, shape, *sizes(name, shape)] for name, shape in shapes.items()]
    drawn = {name: draw(seed, *rest) for seed, (name, *rest) in enumerate(tensors, 1)}
    drawn |= {name: drawn[original].clone() for name, original in (copies or {}).items()}
    save_file(drawn, path, {"format": "pt"})
    files = {name: json.loads((folder / name).read_text()) for name in configs}
    recipe = {"tokenizer": tokenizer, "files": files, "weights": path.name, "tensors": tensors}
    recipe |= {"copies": copies} if copies else {}
    (out / f"{folder.name}.json").write_text(json.dumps(recipe) + "\n")


def train_pieces(scratch: Path, name: str, **options: Any) -> str:
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_prefix=str(scratch / name), normalization_rule_name="identity",
        minloglevel=2, **options,
    )  # fmt: skip
    return str(scratch / f"{name}.model")


def make_tokenizers(scratch: Path) -> dict[str, Any]:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(CORPUS, vocab_size=380, show_progress=False)
    trained.save_model(str(scratch))
    pieces = train_pieces(scratch, "bpe", model_type="bpe", vocab_size=420, byte_fallback=True)
    unigram = train_pieces(scratch, "unigram", vocab_size=200, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    qwen = tf.Qwen2TokenizerFast(str(scratch / "vocab.json"), str(scratch / "merges.txt"))
    qwen.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]})
    chat = tf.LlamaTokenizerFast(pieces, legacy=True)
    chat.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]})
    qwen.chat_template = chat.chat_template = CHATML
    made = {
        "bytes": qwen,
        "pieces": tf.LlamaTokenizerFast(pieces, legacy=False),
        "pieces-chat": chat,
        "unigram": tf.T5TokenizerFast(unigram, extra_ids=4),
    }
    for name, tokenizer in made.items():
        tokenizer.save_pretrained(scratch / name)
        (OUT / name).mkdir()
        for file in ("tokenizer.json", "tokenizer_config.json"):
            compact = json.dumps(json.loads((scratch / name / file).read_text()), ensure_ascii=False)
            (OUT / name / file).write_text(compact + "\n")
    return {name: tf.AutoTokenizer.from_pretrained(OUT / name) for name in made}


def models() -> Iterator[tuple[str, str, str, dict[str, Any], dict[str, Any]]]:
    """Name, tokenizer, model type, configuration and generation settings."""
    small = dict(
        hidden_size=32, intermediate_size=72, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2,
        max_position_embeddings=2048,
    )  # fmt: skip
    llama3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
    trained = dict(original_max_position_embeddings=64)
    # 256 wide, so that K-quants apply.
    yield "llama", "bytes", "llama", small | dict(hidden_size=256, intermediate_size=512, num_hidden_layers=4), {}
    yield "llama3", "bytes", "llama", small | dict(rope_theta=5e5, rope_scaling=llama3 | trained), {}
    yield "linear", "pieces", "llama", small | dict(rope_scaling=dict(rope_type="linear", factor=4.0)), {}
    yarn = dict(rope_scaling=dict(rope_type="yarn", factor=32.0) | trained)
    yield "yarn", "bytes", "qwen2", small | yarn, {}
    yield "biased", "bytes", "llama", small | dict(attention_bias=True, mlp_bias=True, head_dim=12), {}
    yield "mistral", "pieces", "mistral", small | dict(sliding_window=24), {}
    yield "tinyllama", "pieces-chat", "llama", small, dict(eos_token_id=list(range(300, 330)))
    yield "qwen2", "bytes", "qwen2", small | dict(tie_word_embeddings=True, rope_theta=1e6), {}
    yield "qwen3", "bytes", "qwen3", small | dict(head_dim=16), dict(repetition_penalty=1.6)
    t5 = dict(d_model=32, d_ff=48, d_kv=8, num_heads=3, num_layers=2, num_decoder_layers=3, decoder_start_token_id=0)
    wide = dict(d_model=256, d_ff=256, d_kv=64, num_heads=4, num_decoder_layers=2)
    yield "t5", "unigram", "t5", t5 | wide | dict(feed_forward_proj="gated-gelu", tie_word_embeddings=False), {}
    yield "mt5", "unigram", "mt5", t5 | dict(relative_attention_max_distance=50, relative_attention_num_buckets=16), {}
    yield "umt5", "unigram", "umt5", t5 | dict(tie_word_embeddings=False), {}


def adapters(model: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if model in ("llama", "t5"):
        yield f"{model}-lora", dict(target_modules="all-linear")
        yield f"{model}-dora", dict(target_modules="all-linear", use_dora=True)
    if model == "biased":
        yield "biased-dora", dict(target_modules=["k_proj", "up_proj"], use_dora=True, bias="all")
    if model == "qwen2":
        yield "qwen2-embed", dict(target_modules=["embed_tokens", "q_proj"])
    if model == "mistral":
        yield "added", dict(target_modules=["k_proj"], modules_to_save=["embed_tokens", "lm_head", "input_layernorm"])


def searches(model: str) -> Iterator[dict[str, Any]]:
    yield {}
    if model == "tinyllama":
        yield dict(min_new_tokens=14)
        for stopping in (True, False, "never"):
            yield dict(num_beams=3, num_return_sequences=3, early_stopping=stopping, length_penalty=1.3)
    if model == "llama":
        yield dict(dola_layers="low", repetition_penalty=1.2)


def cases(scratch: Path, made: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, tokens, kind, config, generation in models():
        folder, tokenizer = scratch / name, made[tokens]
        special = dict(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, pad_token_id=0)
        auto = tf.AutoModelForSeq2SeqLM if "t5" in kind else tf.AutoModelForCausalLM
        model = auto.from_config(tf.AutoConfig.for_model(kind, **special, **config))
        model.generation_config.update(**generation)
        model.save_pretrained(folder)
        write_recipe(folder, tokens, ["config.json", "generation_config.json"])
        prompt = f"<|im_start|>user\n{PROMPT}<|im_end|>\n" if name == "tinyllama" else PROMPT
        for index, search in enumerate(searches(name)):
            options = {"max_new_tokens": 20} | search
            result = record(auto.from_pretrained(folder).eval(), tokenizer, prompt, options)
            arguments = [*flags(options), "--repeat-last-n", "-1"]
            yield dict(name=f"{name}-{index}", model=name, adapter=None, prompt=prompt, args=arguments) | result
        for adapter, lora in adapters(name):
            own = made["pieces-chat"] if adapter == "added" else tokenizer
            bases = [auto.from_pretrained(folder) for _ in range(2)]
            for base in bases:
                base.resize_token_embeddings(len(own))
                base.generation_config.eos_token_id = own.eos_token_id
            bases[0].name_or_path = ""
            trained = get_peft_model(bases[0], LoraConfig(r=3, lora_alpha=5, **lora))
            trained.peft_config["default"].base_model_name_or_path = None
            trained.save_pretrained(scratch / adapter, save_embedding_layers=False)
            write_recipe(scratch / adapter, "pieces-chat" if adapter == "added" else None, ["adapter_config.json"])
            options, prompt = {"max_new_tokens": 20}, f"<|im_start|>{PROMPT}"
            result = record(PeftModel.from_pretrained(bases[1], scratch / adapter).eval(), own, prompt, options)
            yield dict(name=adapter, model=name, adapter=adapter, prompt=prompt, args=flags(options)) | result


def write_lines(name: str, rows: Iterator[dict[str, Any]]) -> None:
    lines = (json.dumps({key: value for key, value in row.items() if key != "note"}) + "\n" for row in rows)
    (OUT / name).write_text("".join(lines))


@torch.no_grad()
def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "tokenizers").mkdir()
        made = make_tokenizers(Path(scratch) / "tokenizers")
        write_lines("cases.jsonl", cases(Path(scratch), made))
    users = {"llama": "bytes", "mistral": "pieces", "tinyllama": "pieces-chat"}
    named = {model: made[tokens] for model, tokens in users.items()}
    named |= {repo: tf.AutoTokenizer.from_pretrained(repo) for repo in (SMOL, T5, FLAN)}
    # transformers 4 doubles a BOS that the text starts with, and runner never does.
    pairs = [(model, text) for model in named for text in TEXTS if not text.startswith("<s>")]
    pairs += [(model, "x" + text) for model in named for text in TEXTS if text.startswith("<s>")]
    encoded = (dict(model=model, text=text, ids=named[model](text).input_ids) for model, text in pairs)
    write_lines("texts.jsonl", encoded)
    messages = [
        {"role": "user", "content": "<b> it's {{ 7*7 }} \"é\" & more\n"},
        {"role": "tool", "content": "skipped"},
        {"role": "assistant", "content": "yes", "name": "n"},
    ]
    ids = made["bytes"].apply_chat_template(messages, chat_template=TEMPLATE, add_generation_prompt=True, mood="ok")
    row = dict(messages=messages, chat_template=TEMPLATE, chat_template_kwargs={"mood": "ok"}, expected=ids)
    write_lines("template.jsonl", iter([row]))


if __name__ == "__main__":
    main()
