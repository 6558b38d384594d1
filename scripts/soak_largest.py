"""The largest requests that the server's limits allow, for soak.py."""

import json
import random
from collections.abc import Callable
from typing import Any

Body = dict[str, Any]
MAX_BODY_BYTES = 8 << 20
SENTENCE = "The harbour was quiet. "


def grammar(draw: random.Random) -> Body:
    salt = draw.randrange(10**6)
    words = [f'"w{salt + number}"' for number in range(draw.choice([2_000, 20_000, 70_000]))]
    forms = [
        "root ::= " + " ".join(word + "?" for word in words),
        "root ::= " + " | ".join(words),
        'root ::= x\nx ::= "(" x ")" | ' + " | ".join(words),
        "root ::= r0\n" + "".join(f"r{n} ::= {word} r{n + 1} | [b]\n" for n, word in enumerate(words[:19_000])),
        f'root ::= x\nx ::= x x | [a-z ] | {words[0]} | ""',
    ]
    return {"prompt": "hi", "grammar": draw.choice(forms), "max_tokens": 400, "n": draw.choice([1, 16])}


def schema(draw: random.Random) -> Body:
    count = draw.choice([500, 5_000, 20_000])
    properties = {f"p{draw.randrange(10**9)}": {"type": draw.choice(["string", "integer"])} for _ in range(count)}
    forms: list[Body] = [{"properties": properties}, {"enum": list(properties)}]
    return {"prompt": "hi", "json_schema": draw.choice(forms), "max_tokens": 100}


def regex(draw: random.Random) -> Body:
    return {"prompt": "hi", "regex": "".join(f"(a{draw.randrange(10**6)})?" for _ in range(4_900)), "max_tokens": 50}


def long_text(draw: random.Random) -> str:
    return SENTENCE * (draw.choice([20_000, 200_000, MAX_BODY_BYTES - 1000]) // len(SENTENCE))


def scored_prompt(draw: random.Random) -> Body:
    prompt = [5] * draw.choice([100, 2_000])
    choices = draw.choice([1, 8, 128])
    is_streamed = draw.random() < 0.5
    return {"prompt": prompt, "echo": True, "logprobs": 64, "max_tokens": 1, "n": choices, "stream": is_streamed}


def messages(draw: random.Random) -> Body:
    turns = [{"role": role, "content": SENTENCE * draw.choice([1, 30])} for role in ["user", "assistant"] * 4_999]
    return {"messages": turns[:-1], "max_tokens": 1}


KINDS: list[Callable[[random.Random], Body]] = [
    grammar,
    schema,
    regex,
    scored_prompt,
    messages,
    lambda draw: {"prompt": long_text(draw), "max_tokens": 2, "n": draw.choice([1, 128]), "echo": True},
    lambda draw: {"content": long_text(draw)},
    lambda draw: {"prompt": [[draw.randrange(9)] * draw.choice([1_000, 8_000]) for _ in range(128)], "max_tokens": 1},
    lambda draw: {"prompt": "hi", "ignore_eos": True, "n": draw.choice([1, 32, 128]), "stream": draw.random() < 0.5},
    lambda draw: {"prompt": "hi", "ignore_eos": True, "num_beams": 16, "max_tokens": 2_000, "n": draw.choice([1, 32])},
    lambda draw: {"messages": [{"role": "user", "content": "hi"}], "top_logprobs": 64, "n": draw.choice([1, 128])},
    lambda _: {"prompt": SENTENCE * 50, "continuations": [f"{number} {SENTENCE * 20}" for number in range(1_000)]},
    lambda _: {"prompt": "hi", "ignore_eos": True, "n": 32, "stop": [f"{n} " + "x" * 1_000 for n in range(256)]},
    lambda draw: {"prompt": "hi", "logit_bias": [[5, 0.1]] * 300_000, "n": draw.choice([1, 128]), "max_tokens": 99},
    lambda _: {"prompt": "hi", "metadata": [{"a": 0}] * 330_000, "max_tokens": 1},
    lambda _: {"prompt": "hi", "spec": "lookahead", "lookahead": "8,16,8", "ignore_eos": True, "n": 32},
]


def largest_request(seed: int) -> tuple[str, bytes]:
    """A route, and a body for it."""
    draw = random.Random(seed)
    body = draw.choice(KINDS)(draw)
    route = "/v1/chat/completions" if "messages" in body else "/tokenize" if "content" in body else "/v1/completions"
    return route, json.dumps(body, separators=(",", ":")).encode()
