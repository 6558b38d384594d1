"""Checkpoints with random weights in the shapes of real models, for the benchmarks. Only their speed is real."""

import json
import math
import random
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TOKENIZER = Path(__file__).resolve().parent.parent / "tests/reference/tiny/bytes"
Config = dict[str, Any]
Shapes = Iterator[tuple[str, list[int]]]

CONFIGS: dict[str, Config] = {
    "llama-blocks": dict(
        model_type="llama", vocab_size=1024, hidden_size=2048, intermediate_size=8192, num_hidden_layers=8,
        num_attention_heads=32, num_key_value_heads=32, head_dim=64, tie_word_embeddings=True,
    ),
    "gemma-3-1b": dict(
        model_type="gemma3_text", vocab_size=262144, hidden_size=1152, intermediate_size=6912, num_hidden_layers=26,
        num_attention_heads=4, num_key_value_heads=1, head_dim=256, sliding_window=512, tie_word_embeddings=True,
    ),
    "qwen3.5-0.8b": dict(
        model_type="qwen3_5_text", vocab_size=248320, hidden_size=1024, intermediate_size=3584, num_hidden_layers=24,
        num_attention_heads=8, num_key_value_heads=2, head_dim=256, linear_num_key_heads=16, linear_key_head_dim=128,
        linear_num_value_heads=16, linear_value_head_dim=128, tie_word_embeddings=True,
    ),
}  # fmt: skip


def attention(config: Config, has_gate: bool) -> Shapes:
    width, size = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    yield "self_attn.q_proj.weight", [2 * queries if has_gate else queries, width]
    yield "self_attn.o_proj.weight", [width, queries]
    yield from ((f"self_attn.{part}_proj.weight", [keys, width]) for part in "kv")
    if config["model_type"] != "llama":
        yield from ((f"self_attn.{part}_norm.weight", [size]) for part in "qk")


def delta_net(config: Config) -> Shapes:
    width, heads, size = config["hidden_size"], config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * size
    inputs = dict(qkv=channels, z=heads * size, a=heads, b=heads)
    yield from ((f"linear_attn.in_proj_{part}.weight", [outputs, width]) for part, outputs in inputs.items())
    yield from ((f"linear_attn.{part}", [heads]) for part in ("A_log", "dt_bias"))
    yield "linear_attn.conv1d.weight", [channels, 1, 4]
    yield "linear_attn.norm.weight", [size]
    yield "linear_attn.out_proj.weight", [width, heads * size]


def block(config: Config, index: int) -> Shapes:
    width, inner = config["hidden_size"], config["intermediate_size"]
    is_gemma = config["model_type"] == "gemma3_text"
    is_qwen = config["model_type"] == "qwen3_5_text"
    yield from delta_net(config) if is_qwen and index % 4 != 3 else attention(config, is_qwen)
    norms = ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if is_gemma else [])]
    yield from ((f"{norm}_layernorm.weight", [width]) for norm in norms)
    yield from ((f"mlp.{part}_proj.weight", [inner, width]) for part in ("gate", "up"))
    yield "mlp.down_proj.weight", [width, inner]


def write(name: str, folder: Path) -> None:
    """Write the folder that transformers would have saved, in BF16."""
    config = CONFIGS[name]
    shutil.copytree(TOKENIZER, folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {"model.embed_tokens.weight": [config["vocab_size"], config["hidden_size"]]}
    shapes["model.norm.weight"] = [config["hidden_size"]]
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{part}": shape for part, shape in block(config, index)}
    header, size = {}, 0
    for tensor, shape in shapes.items():
        header[tensor] = dict(dtype="BF16", shape=shape, data_offsets=[size, size + 2 * math.prod(shape)])
        size += 2 * math.prod(shape)

    generator = random.Random(0)
    # The count is a prime, so that no two rows are equal.
    values = b"".join(struct.pack("<f", generator.gauss(0, 0.02))[2:] for _ in range(1_000_003))
    encoded = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as out:
        out.write(struct.pack("<Q", len(encoded)) + encoded)
        for start in range(0, size, len(values)):
            out.write(values[: size - start])
