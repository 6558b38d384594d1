"""Record what transformers 5 gives on a narrow random model of each family, with as many layers as a real one has.

Usage: make_deep.py, after make_families.py. Needs transformers 5.27. It writes deep/ beside itself.
"""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from make_cases import flags, record
from make_families import DENSE, MODELS, PLAIN, WIDE, Options, load, load_tokenizer, save_model, sizes, tokenizer_folder
from make_tiny import HERE, PROMPT, draw
from safetensors.torch import load_file, save_file

OUT = HERE / "deep"
T5 = dict(d_model=32, d_ff=64, d_kv=8, num_heads=4, feed_forward_proj="gated-gelu", decoder_start_token_id=0)
ALL_MODELS = MODELS | {
    "llama": ("llama", "bytes", DENSE),
    "mistral": ("mistral", "bytes", DENSE | dict(sliding_window=24)),
    "qwen2": ("qwen2", "bytes", DENSE),
    "qwen3": ("qwen3", "bytes", WIDE),
    "t5": ("t5", "bytes", T5),
}


def layers(count: int, **more: Any) -> Options:
    """Without `layer_types`, transformers lays the kinds of layer out as the real models have them."""
    return dict(num_hidden_layers=count, layer_types=None) | more


def stacks(count: int) -> Options:
    return dict(encoder_layers=count, decoder_layers=count)


# The depths of Gemma 3 27B, Gemma 4 E2B, 26B-A4B and 12B, and so on.
DEPTHS: dict[str, Options] = {
    "gemma3": layers(62),
    "gemma4": layers(35, num_kv_shared_layers=20, layer_types=(["sliding_attention"] * 4 + ["full_attention"]) * 7),
    "gemma4-moe": layers(30),
    "gemma4-unified": layers(48),
    "granite": layers(40),
    "granite4": layers(40, layer_types=["full_attention"] * 40),
    "granite-moe": layers(32),
    "phi3": layers(32),
    "ministral3": layers(26),
    "smollm3": layers(36, no_rope_layers=None),
    "olmo2": layers(32),
    "gpt2": dict(n_layer=48),
    "qwen35": layers(32),
    "qwen35-moe": layers(40),
    "lfm2": layers(16, full_attn_idxs=[2, 5, 8, 10, 12, 14]),
    "qwen3-moe": layers(48, mlp_only_layers=[]),
    "mixtral": layers(32),
    "bart": stacks(12),
    "marian": stacks(6),
    "nllb": stacks(24),
    "llama": layers(80),
    "mistral": layers(32),
    "qwen2": layers(28),
    "qwen3": layers(36),
    "t5": dict(num_layers=24, num_decoder_layers=24),
}


def deep_sizes(name: str, shape: list[int]) -> tuple[float, float]:
    """Each layer adds little, as in a trained model. Otherwise so many of them would amplify every rounding."""
    centre, spread = sizes(name, shape)
    if "layer_scalar" in name:
        return 1.0, 0.05
    if re.search(r"post_(feedforward_layer|per_layer_input_)norm\.|[qk]_norm", name):
        return 0.3, 0.1
    is_output = re.search(r"o_proj|out_proj|down_proj|c_proj|output_linear|\.(w2|wo|o|fc2)\.", name)
    return centre, round(spread / 4, 4) if is_output else spread


def write_recipe(folder: Path, tokenizer: str) -> None:
    """Like make_tiny.py's, but with one entry for a tensor of many layers: `#` in its name, and then their numbers."""
    path = folder / "model.safetensors"
    groups: dict[tuple[str, tuple[int, ...]], list[int]] = {}
    for name, tensor in sorted(load_file(path).items()):
        number = re.search(r"(?<=\.)\d+(?=\.)", name)
        pattern = name[: number.start()] + "#" + name[number.end() :] if number else name
        groups.setdefault((pattern, tuple(tensor.shape)), []).append(int(number[0]) if number else 0)
    entries = [(name, list(shape), *deep_sizes(name, list(shape)), found) for (name, shape), found in groups.items()]
    listed = [(name.replace("#", str(number)), *rest) for name, *rest, found in entries for number in found]
    drawn = {name: draw(seed, *rest) for seed, (name, *rest) in enumerate(listed, 1)}
    save_file(drawn, path, {"format": "pt"})
    files = {name: json.loads((folder / name).read_text()) for name in ("config.json", "generation_config.json")}
    recipe = {"tokenizer": tokenizer_folder(tokenizer), "files": files, "weights": path.name, "tensors": entries}
    (OUT / f"{folder.name}.json").write_text(json.dumps(recipe, separators=(",", ":")) + "\n")


@torch.no_grad()
def main(scratch: Path) -> None:
    OUT.mkdir(exist_ok=True)
    with (OUT / "cases.jsonl").open("w") as out:
        for name, depth in DEPTHS.items():
            kind, tokenizer, options = ALL_MODELS[name]
            changed = options.get("text_config", options) | depth
            deepened = {key: value for key, value in changed.items() if value is not None or key not in depth}
            deep_options = options | dict(text_config=deepened) if "text_config" in options else deepened
            folder = scratch / f"deep-{name}"
            save_model(kind, tokenizer, deep_options, folder)
            write_recipe(folder, tokenizer)
            case = dict(name=name, model=folder.name, adapter=None, prompt=PROMPT[:120], args=flags(PLAIN))
            print(json.dumps(case | record(load(folder), load_tokenizer(tokenizer), PROMPT[:120], PLAIN)), file=out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
