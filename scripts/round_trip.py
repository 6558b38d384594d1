"""Writes seeded messages through chat templates, as transformers does, and checks that runner reads them back.

Usage: round_trip.py FOLDER, where FOLDER is llama.cpp's models/templates. It needs transformers 5, and cargo.
Where transformers has a response template for the family, runner also reads by that, and must agree with it.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS
from transformers.utils.chat_parsing.response_parser import parse_response
from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

# The templates of models whose architectures runner runs.
OURS = "Apriel|Bielik|SmolLM3|LFM2|MiMo|Mistral|Ministral|Devstral|Hermes|Qwen|fireworks|gemma|granite"
OURS += "|Distill|functionary|meta-llama|Phi|MiniCPM5"
MODEL_TYPES = {"Qwen3.5": "qwen3_5", "Qwen-Qwen3": "qwen3", "Qwen2.5": "qwen2", "gemma-4": "gemma4"}
END = re.compile(
    r"<\|(im_end|eot_id|eom_id|end|end_of_text)\|>|</s>|<turn\|>|<\|tool_response>|<end_of_turn>|<｜end▁of▁sentence｜>"
)
TOKEN = re.compile(r'<[|｜][^<>\s]+>|<[a-z_]+\|>|</?(?:think|tool_call)>|\[/?[A-Z_]+\]')
WORDS = ["Paris", "7", "true", "a < b", "{x}", "[1]", "it's", '"q"', "東京🙂", "x,\ny", "f(1)", "None", "0.5"]
TYPES = {"text": "string", "count": "integer", "share": "number", "flag": "boolean", "names": "array", "at": "object"}
PROPERTIES = {key: {"type": kind, "description": key} for key, kind in TYPES.items()}
PROPERTIES["names"]["items"] = {"type": "string"}  # type: ignore[assignment]
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": []}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Finds it.", "parameters": PARAMETERS}}]
QUESTION = {"role": "user", "content": "Where?"}
CASES_PER_TEMPLATE = 40


def seeded_message(dice: random.Random) -> Json:
    def sentence(start: str) -> str:
        return " ".join([start, *dice.choices(WORDS, k=dice.randint(1, 3))])

    def call() -> Json:
        values = dict(text=dice.choice([sentence("Value"), "12"]), count=dice.randint(-9, 999), share=0.25)
        values |= dict(flag=dice.random() < 0.5, names=["a b", "c"], at={"x": 1, "y": "z"})
        return {"name": "look_up", "arguments": {key: value for key, value in values.items() if dice.random() < 0.5}}

    calls = [call() for _ in range(dice.randint(0, 2))]
    content = sentence("Answer") if not calls or dice.random() < 0.4 else ""
    return {"reasoning_content": sentence("Thought") if dice.random() < 0.5 else "", "content": content, "calls": calls}


def render(template: str, last: Json | None) -> str:
    messages = [QUESTION, last] if last else [QUESTION]
    variables = dict(bos_token="", eos_token="</s>", enable_thinking=True, functions="[]", datetime="")
    return render_jinja_template([messages], TOOLS, None, template, add_generation_prompt=not last, **variables)[0][0]


def written(template: str, message: Json) -> str | None:
    """The conversation that ends with `message`, in the first form for which the template writes its calls."""
    found = None
    for content, dump in [(message["content"], dict), (message["content"] or None, json.dumps)]:
        last = {"role": "assistant", "content": content}
        if message["reasoning_content"]:
            last |= dict.fromkeys(["reasoning_content", "thinking"], message["reasoning_content"])
        for call in message["calls"]:
            function = call | {"arguments": dump(call["arguments"])}  # type: ignore[operator]
            last.setdefault("tool_calls", []).append({"id": "a1b2c3d4e", "type": "function", "function": function})
        try:
            whole = render(template, last)
        except Exception:  # A template may refuse several calls, or arguments in this form.
            continue
        if found is None or whole.count("look_up") > found.count("look_up"):
            found = whole
    return found


def make_case(template: str, message: Json) -> Json | None:
    whole = written(template, message)
    if whole is None:
        return None
    plain = render(template, {"role": "assistant", "content": "0"})
    prompt = os.path.commonprefix([whole, plain, render(template, None)])
    output = END.split(whole[len(prompt) :])[0]
    # Its generation prompt opens the thinking, and its history does not.
    if message["reasoning_content"] and output.startswith(message["reasoning_content"]):
        prompt = render(template, None)
    # A template may leave out the thinking, the calls, or the text beside calls.
    expected = {key: value if value and str(value) in output else "" for key, value in message.items()}
    expected["calls"] = message["calls"][: output.count("look_up")]
    special = sorted(set(TOKEN.findall(template)))
    return dict(template=template, special=special, tools=TOOLS, prompt=prompt, output=output, expected=expected)


def as_transformers_reads(case: Json, model_type: str) -> Json:
    response_template = next(one for types, one in _RESPONSE_TEMPLATE_FALLBACKS.items() if model_type in types)
    parsed = parse_response(case["output"], response_template, prefix=case["prompt"], tools=TOOLS)
    expected = {key: parsed.get(key) or "" for key in ["reasoning_content", "content"]}
    expected["calls"] = [call["function"] for call in parsed.get("tool_calls") or []]
    name = f"{case['name']}, against parse_response"
    return case | {"name": name, "response_template": json.dumps(response_template), "expected": expected}


def read_back(cases: list[Json]) -> list[list[Json]]:
    with tempfile.NamedTemporaryFile("w+") as file:
        Path(file.name).write_text("".join(json.dumps(case) + "\n" for case in cases))
        command = os.environ.get("TESTS", "cargo test --release --test end_to_end --").split()
        variables = os.environ | {"ROUND_TRIP_CASES": file.name}
        subprocess.run([*command, "--ignored", "reads_the_cases_of_a_file"], env=variables, check=True)
        return [json.loads(line) for line in Path(file.name).read_text().splitlines()]


def main() -> None:
    cases = []
    for path in sorted(path for path in Path(sys.argv[1]).glob("*.jinja") if re.search(OURS, path.name)):
        dice = random.Random(path.name)
        made = (make_case(path.read_text(), seeded_message(dice)) for _ in range(CASES_PER_TEMPLATE))
        own = [case | {"name": path.stem} for case in made if case]
        model_types = [model_type for part, model_type in MODEL_TYPES.items() if part in path.name]
        cases += own + [as_transformers_reads(case, model_type) for model_type in model_types for case in own]
    counts, failures = Counter(case["name"] for case in cases), Counter[str]()
    for case, results in zip(cases, read_back(cases), strict=True):
        wrong = [result for result in results if result != case["expected"]]
        if wrong and not failures[case["name"]]:
            print(f"{case['name']}:\n  wrote  {case['output']!r}\n  wanted {case['expected']}\n  read   {wrong[0]}")
        failures[case["name"]] += bool(wrong)
    for name, count in counts.items():
        print(f"{count - failures[name]:3} of {count:3}  {name}")
    print(f"{len(cases) - failures.total()} of {len(cases)} in all")
    sys.exit(failures.total() > 0)


if __name__ == "__main__":
    main()
