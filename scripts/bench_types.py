#!/usr/bin/env python3
"""Measure every weight type in runner and in llama.cpp, for the table of docs/performance.md.

The model has eight of SmolLM2-1.7B's blocks and random weights, and all their matrices are of the one type. So it needs
no download and no importance matrix, and only its speed is real. Standard library only.
"""

import argparse
import json
import os
import random
import re
import struct
import tempfile
from pathlib import Path

import random_models
from bench import ROOT, run

# For each type: its number in GGUF, the values and the bytes of a block, and where in a block the F16 scales are.
TYPES: dict[str, tuple[int, int, int, list[int]]] = {
    "F32": (0, 1, 4, [2]), "F16": (1, 1, 2, [0]), "BF16": (30, 1, 2, [0]),
    "Q8_0": (8, 32, 34, [0]), "Q6_K": (14, 256, 210, [208]), "Q5_1": (7, 32, 24, [0, 2]), "Q5_0": (6, 32, 22, [0]),
    "Q5_K": (13, 256, 176, [0, 2]), "Q4_1": (3, 32, 20, [0, 2]), "Q4_0": (2, 32, 18, [0]),
    "Q4_K": (12, 256, 144, [0, 2]), "IQ4_NL": (20, 32, 18, [0]), "NVFP4": (40, 64, 36, [0, 2]),
    "IQ4_XS": (23, 256, 136, [0]), "MXFP4": (39, 32, 17, [0]), "Q3_K": (11, 256, 110, [108]),
    "IQ3_S": (21, 256, 110, [0]), "IQ3_XXS": (18, 256, 98, [0]), "Q2_K": (10, 256, 84, [80, 82]),
    "IQ2_S": (22, 256, 82, [0]), "IQ2_XS": (17, 256, 74, [0]), "Q2_0": (42, 64, 18, [0]),
    "IQ2_XXS": (16, 256, 66, [0]), "TQ2_0": (35, 256, 66, [64]), "IQ1_M": (29, 256, 56, [48, 50, 52, 54]),
    "TQ1_0": (34, 256, 54, [52]), "IQ1_S": (19, 256, 50, [0]), "Q1_0": (41, 128, 18, [0]),
}  # fmt: skip
# As an F16, as IQ1_M's four nibbles and as the one-byte scales of the FP4 types, this is a small positive number.
SMALL_SCALE = b"\x70\x14"
# As the upper half of an F32, it would make products so small that they are slow.
SMALL_UPPER_HALF = b"\x00\x3b"
ALIGNMENT = 32


def random_blocks(kind: str, values: int) -> bytes:
    _, per_block, size, scales = TYPES[kind]
    generator = random.Random(0)
    # The count is a prime, so that no two rows are equal.
    blocks = [bytearray(generator.randbytes(size)) for _ in range(10_007)]
    for block in blocks:
        for at in scales:
            block[at : at + 2] = SMALL_UPPER_HALF if kind in ("F32", "BF16") else SMALL_SCALE
    total, pattern = values // per_block * size, b"".join(blocks)
    return (pattern * (total // len(pattern) + 1))[:total]


def retype(template: bytes, kind: str, path: Path) -> None:
    """Write the Q8_0 model `template` with random matrices of another type in its blocks."""
    (count,) = struct.unpack_from("<Q", template, 8)
    names = re.compile(rb"[\x01-\x40]\0{7}(token_embd|output_norm|output|blk\.\d+\.\w+)\.weight")
    at = next(names.finditer(template)).start()
    header, tensors = template[:at], []
    for _ in range(count):
        (length,) = struct.unpack_from("<Q", template, at)
        (axes,) = struct.unpack_from("<I", template, at + 8 + length)
        end = at + 12 + length + 8 * axes
        shape = struct.unpack_from(f"<{axes}Q", template, end - 8 * axes)
        tensors.append((template[at:end], shape, *struct.unpack_from("<IQ", template, end)))
        at = end + 12
    data = memoryview(template)[at + -at % ALIGNMENT :]
    ends = [offset for *_, offset in tensors[1:]] + [len(data)]
    parts: list[bytes | memoryview] = []
    for (entry, shape, number, offset), end in zip(tensors, ends, strict=True):
        is_replaced = b"blk." in entry and len(shape) == 2
        header += entry + struct.pack("<IQ", TYPES[kind][0] if is_replaced else number, sum(map(len, parts)))
        parts.append(random_blocks(kind, shape[0] * shape[1]) if is_replaced else data[offset:end])
    with path.open("wb") as out:
        out.writelines([header, bytes(-len(header) % ALIGNMENT), *parts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bin", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--runner", type=Path, default=ROOT / "target/release/runner")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="a regular expression for the names of types")
    args = parser.parse_args()

    print("| Type | Prompt, tokens/s | Times llama.cpp | Decoding, tokens/s | Times llama.cpp | Share of bandwidth |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        random_models.write("llama-blocks", Path(folder))
        run(args.runner, "convert", folder, "--outtype", "q8_0", "-o", model)
        template = model.read_bytes()
        for kind in (kind for kind in TYPES if re.search(args.only, kind)):
            model.unlink()
            retype(template, kind, model)
            words = ["-m", model, "-t", args.threads, "-p", 96, "-n", 12, "-r", 2]
            ours = json.loads(run(args.runner, "bench", *words, "--json").stdout)
            report = json.loads(run(args.llama_bin / "llama-bench", *words, "--no-warmup", "-o", "json").stdout)
            # Each program's slower repetition maps the file, and runner's median of two is its slower one.
            peer_prompt, peer_decoding = (max(test["samples_ts"]) for test in report)
            prompt, decoding = ours["prompt_tokens_per_second"], ours["decode"][0]["tokens_per_second"]
            share = decoding * ours["weight_bytes"] / ours["memory_bytes_per_second"]
            ratios = f"{prompt:.0f} | {prompt / peer_prompt:.2f} | {decoding:.1f} | {decoding / peer_decoding:.2f}"
            print(f"| {kind} | {ratios} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
