#!/usr/bin/env python3
"""Print what transformers generates for a prompt, as a record for `runner diff --record`, or one for each of some rows.

Needs torch and transformers, and peft for an adapter. It decodes greedily, in float32.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as tf

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """A row without an id gets its line number, as in `runner --batch`."""
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            sys.exit(f"line {number} of {path} is not JSON: {error.msg}")
        if not isinstance(row, dict) or ("prompt" in row) == ("messages" in row):
            sys.exit(f"line {number} of {path} must have exactly one of prompt and messages")
        if others := sorted(row.keys() - {"id", "prompt", "messages"}):
            print(f"line {number}: only the prompt is read, and not {', '.join(others)}", file=sys.stderr)
        rows.append({"id": number} | row)
    return rows


def tokenize(tokenizer: Any, row: Row, args: argparse.Namespace) -> torch.Tensor:
    if "messages" not in row and not args.chat and args.system_prompt is None:
        return tokenizer(row["prompt"], return_tensors="pt").input_ids
    messages = row.get("messages") or [{"role": "user", "content": row["prompt"]}]
    if args.system_prompt is not None and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": args.system_prompt}, *messages]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids


def record(model: Any, tokenizer: Any, row: Row, args: argparse.Namespace) -> Row:
    source, config = tokenize(tokenizer, row, args), model.generation_config
    penalty = args.repetition_penalty or config.repetition_penalty or 1.0
    result = model.generate(
        input_ids=source, attention_mask=torch.ones_like(source), max_new_tokens=args.max_new_tokens, num_beams=1,
        do_sample=False, repetition_penalty=penalty, output_logits=True, return_dict_in_generate=True,
    )  # fmt: skip
    steps = torch.cat(result.logits).log_softmax(-1)
    tokens, best = result.sequences[0, -len(steps) :].tolist(), steps.topk(5)
    candidates = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return {
        "id": row.get("id"),
        "prompt": row.get("prompt"),
        "prompt_tokens": source[0].tolist(),
        "text": tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False),
        "tokens": tokens,
        "logprobs": [steps[step, token].item() for step, token in enumerate(tokens)],
        "top_logprobs": [list(zip(ids, values, strict=True)) for ids, values in candidates],
        "settings": {
            "n_predict": args.max_new_tokens,
            "temp": 0,
            "num_beams": 1,
            "repeat_penalty": penalty,
            "repeat_last_n": -1,
            "no_repeat_ngram_size": config.no_repeat_ngram_size or 0,
        },
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("-p", "--prompt")
    source.add_argument("--batch", type=Path, help="JSON Lines with a prompt or messages in each row")
    parser.add_argument("-n", "--max-new-tokens", type=int, default=32)
    parser.add_argument("--lora", help="a PEFT folder or hub id")
    parser.add_argument("--chat", action="store_true", help="wrap the prompt in the chat template")
    parser.add_argument("-sys", "--system-prompt", help="the system message; it turns --chat on")
    parser.add_argument("--repetition-penalty", type=float)
    args = parser.parse_args()
    rows = read_rows(args.batch) if args.batch else [{"prompt": args.prompt}]

    seq2seq = tf.AutoConfig.from_pretrained(args.model).is_encoder_decoder
    model = (tf.AutoModelForSeq2SeqLM if seq2seq else tf.AutoModelForCausalLM).from_pretrained(args.model).float()
    tokenizer = tf.AutoTokenizer.from_pretrained(args.model)
    if args.lora:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, args.lora)
    for row in rows:
        print(json.dumps(record(model, tokenizer, row, args)), flush=True)


if __name__ == "__main__":
    main()
