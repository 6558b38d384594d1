#!/usr/bin/env python3
"""Print what transformers generates for a prompt, as a record for `runner diff --record`.

Needs torch and transformers, and peft for an adapter. It decodes greedily, in float32.
"""

import argparse
import json

import torch
import transformers as tf


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("-p", "--prompt", required=True)
    parser.add_argument("-n", "--max-new-tokens", type=int, default=32)
    parser.add_argument("--lora", help="a PEFT folder or hub id")
    parser.add_argument("--chat", action="store_true", help="wrap the prompt in the chat template")
    parser.add_argument("--repetition-penalty", type=float)
    args = parser.parse_args()

    seq2seq = tf.AutoConfig.from_pretrained(args.model).is_encoder_decoder
    model = (tf.AutoModelForSeq2SeqLM if seq2seq else tf.AutoModelForCausalLM).from_pretrained(args.model).float()
    config, tokenizer = model.generation_config, tf.AutoTokenizer.from_pretrained(args.model)
    if args.lora:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, args.lora)
    text = args.prompt
    if args.chat:
        messages = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    source = tokenizer(text, add_special_tokens=not args.chat, return_tensors="pt").input_ids
    penalty = args.repetition_penalty or config.repetition_penalty or 1.0
    result = model.generate(
        input_ids=source, attention_mask=torch.ones_like(source), max_new_tokens=args.max_new_tokens, num_beams=1,
        do_sample=False, repetition_penalty=penalty, output_logits=True, return_dict_in_generate=True,
    )  # fmt: skip
    steps = torch.cat(result.logits).log_softmax(-1)
    tokens, best = result.sequences[0, -len(steps) :].tolist(), steps.topk(5)
    candidates = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    record = {
        "prompt": args.prompt,
        "prompt_tokens": source[0].tolist(),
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
    print(json.dumps(record))


if __name__ == "__main__":
    main()
