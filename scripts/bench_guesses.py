#!/usr/bin/env python3
"""Measure `--spec auto` against `--spec none` on chat prompts and on JSON, for docs/decoding.md.

Each prompt runs in a process of its own. A guess table is first learned from other prompts, which share no topic with
the measured ones, and is then only read. Standard library only.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from pathlib import Path

from bench import ROOT, run

LEARNED_FORMS = [
    "Explain {} to a beginner.", "Write a short story that involves {}.", "List five facts about {}.",
    "Write an email to a colleague about {}.", "What are the pros and cons of {}?",
    "Write a Python function that has to do with {}.", "Give me advice on {}.", "Write a poem about {}.",
]  # fmt: skip
LEARNED_TOPICS = [
    "volcanoes", "saving money", "chess", "electric cars", "the Roman Empire", "gardening", "sorting numbers",
    "remote work", "the immune system", "jazz", "learning Spanish", "climate change", "databases", "running",
    "adopting a dog", "the stock market", "photography", "the moon", "moving house", "probability", "coffee",
    "passwords", "trains", "public speaking",
]  # fmt: skip
MEASURED = [
    "Tell me a story about a lighthouse.", "How do vaccines work?", "Why is the sky blue?",
    "Plan a weekend in Lisbon for two people.", "How do I make a good tomato soup?",
    "What is the difference between a list and a tuple in Python?", "Write a limerick about a forgetful cat.",
    "Draft a polite complaint to a landlord about a broken heater.", "Who was Napoleon, and why does he matter?",
    "I can't sleep at night. What should I try?", "Write a bash script that counts the lines in each file of a folder.",
    "Compare living in a city with living in a village.", "What is 17 times 23? Show your steps.",
    "Describe a rainy market square at dawn.", "Suggest names for a bakery, and say why each is good.",
    "How does a bicycle stay upright?", "Write a toast for my sister's wedding.", "What makes a novel a classic?",
    "Interview me for a job as a nurse.", "Summarise the rules of football.",
]  # fmt: skip
PEOPLE = [
    "Ada Moreno, 34, is an engineer in Lyon, France. She is married, speaks French, and likes sailing.",
    "Our new cook is Tom Okafor from Leeds, England. He is 52 and single, and he plays darts. He speaks English.",
    "Mei Tanaka teaches in Osaka, Japan. She is 27, unmarried, speaks Japanese and collects stamps.",
    "Lars Berg (61, married) farms near Malmo, Sweden. Swedish is his language, and fishing his hobby.",
]
TEXT = {"type": "string", "maxLength": 30}
FIELDS = dict(
    name=TEXT, age={"type": "integer"}, occupation=TEXT, city=TEXT, country=TEXT, is_married={"type": "boolean"},
    language=TEXT, hobby=TEXT,
)  # fmt: skip
SCHEMA = json.dumps(dict(type="object", properties=FIELDS, required=list(FIELDS), additionalProperties=False))


def compare(label: str, command: list[object], prompts: list[str], ways: dict[str, list[object]]) -> None:
    """Print how many times faster each way decodes than no speculation, having checked that the tokens are the same."""
    gains: dict[str, list[float]] = {way: [] for way in ways}
    tokens_per_pass: dict[str, list[float]] = {way: [] for way in ways}
    for prompt in prompts:
        plain = json.loads(run(*command, "--json", "-p", prompt, "--spec", "none").stdout)
        for way, flags in ways.items():
            guessed = json.loads(run(*command, "--json", "-p", prompt, *flags).stdout)
            assert guessed["tokens"] == plain["tokens"], prompt
            gains[way].append(plain["timings"]["decode_ms"] / guessed["timings"]["decode_ms"])
            tokens_per_pass[way].append(len(plain["tokens"]) / guessed["timings"]["forward_passes"])
    for way in ways:
        means = " | ".join(f"{statistics.geometric_mean(values[way]):.2f}" for values in (gains, tokens_per_pass))
        print(f"| {label}, {way} | {means} | {min(gains[way]):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--runner", type=Path, default=ROOT / "target/release/runner")
    parser.add_argument("--table", type=Path, required=True, help="the guess table; it is learned if it is absent")
    parser.add_argument("--drafts", type=Path, nargs="*", default=[], help="draft models for the greedy prompts")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--only", nargs="*", default=["greedy", "sampled", "json"])
    args = parser.parse_args()
    chat: list[object] = [args.runner, "-m", args.model, "--chat"]

    if not args.table.exists():
        with tempfile.NamedTemporaryFile("w") as rows:
            for topic, form in itertools.product(LEARNED_TOPICS, LEARNED_FORMS):
                print(json.dumps({"prompt": form.format(topic)}), file=rows, flush=True)
            run(*chat, "--batch", rows.name, "-n", 96, "-s", 1, "--guess-table", args.table)
    with_table: dict[str, list[object]] = {"with the table": ["--guess-table", args.table, "--guess-table-ro"]}
    print("| Job | Times faster | Tokens a pass | Worst prompt |\n|---|---|---|---|")
    if "greedy" in args.only:
        ways: dict[str, list[object]] = {"no table": [], **with_table}
        ways |= {draft.stem: ["--spec", "draft", "-md", draft] for draft in args.drafts}
        compare("Chat, greedy", [*chat, "-n", args.tokens, "--temp", 0], MEASURED, ways)
    if "sampled" in args.only:
        compare("Chat, sampled", [*chat, "-n", args.tokens, "-s", 1], MEASURED[::2], with_table)
    if "json" in args.only:
        prompts = [f"Describe this person as JSON. {person}" for person in PEOPLE]
        compare("JSON of eight fields", [*chat, "--temp", 0, "--json-schema", SCHEMA], prompts, {"no table": []})


if __name__ == "__main__":
    main()
