#!/usr/bin/env python3
"""Measure the figures of docs/performance.md: runner beside llama.cpp and CTranslate2, taking turns.

Models are converted into --models unless they are there already. Standard library only; the CTranslate2 jobs run
when --ct2-python names a Python that has ctranslate2 and transformers, and lm-eval's with --lm-eval-python.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

import random_models

ROOT = Path(__file__).resolve().parent.parent
ARTICLE = json.loads((ROOT / "tests/reference/prompts.json").read_text())["llama-long"][0].split("\n\n")[0]
SMALL, LARGE, T5 = "SmolLM2-360M-Instruct", "SmolLM2-1.7B-Instruct", "flan-t5-base"
BART = "bart-large-cnn"
FAMILIES = {
    "Gemma 3 1B": "gemma-3-1b",
    "Qwen3.5 0.8B": "qwen3.5-0.8b",
    "Granite 1B-A400M": "granite-3.1-1b-a400m-instruct",
}
CTRANSLATE2 = """
import os, sys, time, ctranslate2, transformers
repository, folder, threads, tokens, beams, *prompts = sys.argv[1:]
if not os.path.exists(folder):
    Converter = ctranslate2.converters.TransformersConverter
    # Its own method passes an option that older versions of transformers do not know.
    Converter.load_model = lambda self, kind, name, **_: kind.from_pretrained(name)
    Converter(repository).convert(folder, quantization="int8")
tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
translator = ctranslate2.Translator(folder, compute_type="int8", intra_threads=int(threads))
began = time.perf_counter()
sources = [tokenizer.tokenize(prompt, add_special_tokens=True) for prompt in prompts]
length = int(tokens)
translator.translate_batch(sources, beam_size=int(beams), min_decoding_length=length, max_decoding_length=length)
print(time.perf_counter() - began)
"""
LM_EVAL = """
import json, sys, time, torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
repository, threads, labels, *prompts = sys.argv[1:]
torch.set_num_threads(int(threads))
model = HFLM(repository, device="cpu", dtype="float32", batch_size=8)
pairs = [(prompt, f" {label}") for prompt in prompts for label in json.loads(labels)]
requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
began = time.perf_counter()
model.loglikelihood(requests)
print(time.perf_counter() - began)
"""
LABELS = ["billing", "shipping", "returns", "technical support", "account", "sales", "feedback", "something else"]
# lm-eval shares nothing between rows, so it is timed on a part of them.
LABELLED_ROWS, ROWS_FOR_LM_EVAL = 200, 16


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float | None = None
    stdout: str = ""
    stderr: str = ""


@dataclass(frozen=True)
class Job:
    name: str
    peer_name: str
    peer: Callable[[], Run]
    ours: Callable[[], Run]


def run(*command: object) -> Run:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        child = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=out, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        out.seek(0)
        log.seek(0)
        stdout, stderr = (stream.read().decode(errors="replace") for stream in (out, log))
        if status:
            sys.exit(f"{command[0]} failed: {stderr[-400:]}")
        return Run(seconds, usage.ru_maxrss / 1024, stdout, stderr)


def listed(name: str) -> list[str]:
    """The repository, the revision and the types of a model in models.txt."""
    return next(line for line in (ROOT / "models.txt").read_text().splitlines() if f"/{name} " in line).split()[:3]


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args

    def model_flags(self, model: str) -> list[object]:
        """The flags that all the programs take, for NAME or NAME:TYPE."""
        name, _, kind = model.partition(":")
        kind = kind or listed(name)[2]
        path = self.args.models / f"{name}-{kind}.gguf"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=self.args.models) as folder:
                if name in random_models.CONFIGS:
                    random_models.write(name, Path(folder))
                source = folder if name in random_models.CONFIGS else "@".join(listed(name)[:2])
                run(self.args.runner, "convert", source, "--outtype", kind, "-o", path)
        return ["-m", path, "-t", self.args.threads, "-ngl", self.args.gpu_layers]

    def flags(self, name: str, tokens: int) -> list[object]:
        return [*self.model_flags(name), "-n", tokens, "--temp", 0, "--ignore-eos"]

    def single(self, label: str, name: str, prompt: str, tokens: int, spec: str = "none") -> Job:
        def words() -> list[object]:
            return [*self.flags(name, tokens), "-c", 512 if name == T5 else 1024, "-p", prompt]

        peer = self.args.llama_bin / "llama-completion"
        return Job(
            label,
            "llama.cpp",
            lambda: run(peer, *words(), "--no-warmup", "-no-cnv"),
            lambda: run(self.args.runner, *words(), "--spec", spec),
        )

    def batch(self, label: str, name: str, prompts: list[str], tokens: int, beams: int = 1) -> Job:
        def ours() -> Run:
            with tempfile.NamedTemporaryFile("w") as rows:
                rows.writelines(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
                rows.flush()
                way = ["--spec", "none", "--num-beams", beams]
                return run(self.args.runner, *self.flags(name, tokens), "--batch", rows.name, *way)

        def ctranslate2() -> Run:
            words = [listed(name)[0], self.args.models / f"{name}-ct2", self.args.threads, tokens, beams, *prompts]
            return Run(float(run(self.args.ct2_python, "-c", CTRANSLATE2, *words).stdout))

        def llama() -> Run:
            shape = ["-c", 2048, "-npp", 24, "-ntg", tokens, "-npl", len(prompts), "--output-format", "jsonl"]
            report = run(self.args.llama_bin / "llama-batched-bench", *self.model_flags(name), *shape)
            return Run(float(re.findall(r'"t": ([\d.]+)', report.stdout)[-1]))

        if name in (T5, BART):
            return Job(label, "CTranslate2", ctranslate2, ours)
        return Job(label, "llama.cpp", llama, ours)

    def labelling(self, is_against_lm_eval: bool) -> Job:
        """Rows of about 30 tokens behind an instruction of 150, against lm-eval or against their prompts alone."""
        words, draw = ARTICLE.split(), random.Random(1)
        instruction = f"{' '.join(words[:108])}\nName the team for each ticket: {', '.join(LABELS)}.\n"
        prompts = [f"{instruction}Ticket: {' '.join(draw.sample(words, 24))}\nTeam:" for _ in range(LABELLED_ROWS)]

        def ours(*command: object) -> Run:
            with tempfile.NamedTemporaryFile("w") as rows:
                for prompt in prompts:
                    rows.write(json.dumps({"prompt": prompt, "completion": f" {LABELS[0]}"}) + "\n")
                rows.flush()
                return run(self.args.runner, *command, rows.name, *self.model_flags(SMALL))

        def lm_eval() -> Run:
            arguments = [listed(SMALL)[0], self.args.threads, json.dumps(LABELS), *prompts[:ROWS_FOR_LM_EVAL]]
            seconds = float(run(self.args.lm_eval_python, "-c", LM_EVAL, *arguments).stdout.split()[-1])
            return Run(seconds * LABELLED_ROWS / ROWS_FOR_LM_EVAL)

        def label() -> Run:
            return ours("eval", "--labels", ",".join(LABELS))

        if is_against_lm_eval:
            return Job("Labelling 200 rows", "lm-eval", lm_eval, label)
        return Job("Labelling 200 rows", "its prompts alone", lambda: ours("-n", 1, "--temp", 0, "--batch"), label)

    def passes(self, label: str, name: str, prompt: int, tokens: int) -> Job:
        """Warm passes alone, from each program's own benchmark: a prompt, or else single tokens."""

        def llama() -> Run:
            words = [*self.model_flags(name), "-p", prompt, "-n", tokens, "-r", 9, "-o", "json"]
            report = json.loads(run(self.args.llama_bin / "llama-bench", *words).stdout)
            return Run(statistics.median(report[0]["samples_ns"]) / 1e9)

        def ours() -> Run:
            words = [*self.model_flags(name), "-p", prompt or 1, "-n", tokens or 1, "-r", 9, "--json"]
            report = json.loads(run(self.args.runner, "bench", *words).stdout)
            if prompt:
                return Run(prompt / report["prompt_tokens_per_second"])
            return Run(tokens / report["decode"][0]["tokens_per_second"])

        return Job(label, "llama.cpp", llama, ours)

    def clocked(self, label: str, name: str, prompt: str, tokens: int) -> Job:
        """By each program's own clock: the time after the first token, or until then if that is the only one."""
        whole = self.single(label, name, prompt, tokens)

        def llama() -> Run:
            ran = whole.peer()
            phase = "prompt eval" if tokens == 1 else r":\s+eval"
            return Run(float(re.findall(phase + r" time =\s*([\d.]+) ms", ran.stderr)[-1]) / 1000, ran.peak_mib)

        def ours() -> Run:
            ran = whole.ours()
            count = int(re.findall(r"prompt: (\d+) tokens", ran.stderr)[-1]) if tokens == 1 else tokens - 1
            return Run(count / float(re.findall(r"([\d.]+) tokens/s", ran.stderr)[-1]), ran.peak_mib)

        return Job(label, "llama.cpp", llama, ours)

    def jobs(self) -> Iterator[Job]:
        def chat(question: str) -> str:
            return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"

        words = ARTICLE.split()
        snippets = [" ".join(words[start : start + 20]) for start in range(0, 160, 5)]
        yield self.single("Start-up, 360M Q8_0", SMALL, "Hello", 1)
        yield self.single("Prompt, 360M Q8_0", SMALL, ARTICLE * 3, 1)
        yield self.single("Prompt, 1.7B Q4_K_M", LARGE, ARTICLE, 1)
        yield self.single("Decode, 360M Q8_0", SMALL, "Once upon a time", 128)
        yield self.single("Decode, 1.7B Q4_K_M", LARGE, "Once upon a time", 64)
        copy = chat(f"Copy this text exactly, changing nothing:\n{ARTICLE[:520]}")
        yield self.single("Speculation, copying", SMALL, copy, 100, "auto")
        yield self.single("Speculation, free text", SMALL, chat("Tell me a story about a lighthouse."), 100, "auto")
        yield self.batch("Batch of 16, 360M Q8_0", SMALL, snippets[:16], 32)
        yield self.single("T5 summary", T5, f"summarize: {ARTICLE}", 48)
        yield self.labelling(False)
        if self.args.lm_eval_python:
            yield self.labelling(True)
        for label, name in FAMILIES.items():
            # About 500 tokens, with the small vocabulary of the random models or with a real one.
            prompt = (ARTICLE * 3)[: 950 if name in random_models.CONFIGS else 2000]
            for kind in ("Q8_0", "Q4_K_M"):
                yield self.clocked(f"Prompt, {label} {kind}", f"{name}:{kind}", prompt, 1)
                yield self.clocked(f"Decode, {label} {kind}", f"{name}:{kind}", "Once upon a time", 64)
        if self.args.gpu_layers:
            # Starting a GPU takes longer than these jobs do, so the passes are also timed without it.
            for label, name in (("360M Q8_0", SMALL), ("1.7B Q4_K_M", LARGE)):
                yield self.passes(f"Prompt passes only, {label}", name, 512, 0)
                yield self.passes(f"Decode passes only, {label}", name, 0, 128)
            yield self.clocked("T5 decoding only", T5, f"summarize: {ARTICLE}", 200)
        elif self.args.ct2_python:
            yield self.batch("T5 summary", T5, [f"summarize: {ARTICLE}"], 48)
            yield self.batch("T5 batch of 32", T5, [f"translate English to German: {text}" for text in snippets], 24)
            yield self.batch("BART summary, 4 beams", BART, [ARTICLE], 64, beams=4)


def chart(results: list[tuple[Job, float]]) -> str:
    left, step, height = 270, 26, 26 * len(results) + 44
    unit = 390 / max(1, *(ratio for _, ratio in results))
    parts = [f'<rect width="720" height="{height}" fill="white"/>']
    for index, (job, ratio) in enumerate(results):
        top, label = 10 + step * index, escape(f"{job.name} ({job.peer_name})")
        parts.append(f'<text x="{left - 8}" y="{top + 14}" text-anchor="end">{label}</text>')
        parts.append(f'<rect x="{left}" y="{top}" width="{ratio * unit:.0f}" height="19" fill="#3b74b8"/>')
        parts.append(f'<text x="{left + ratio * unit + 6:.0f}" y="{top + 14}">{ratio:.2f}x</text>')
    parts.append(f'<path d="M{left + unit:.0f} 4V{height - 28}" stroke="black" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{left + unit:.0f}" y="{height - 12}" text-anchor="middle">as fast as the peer</text>')
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="12">'
    return "\n".join([svg, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bin", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--runner", type=Path, default=ROOT / "target/release/runner")
    parser.add_argument("--models", type=Path, default=ROOT / "target/models")
    parser.add_argument("--ct2-python", type=Path)
    parser.add_argument("--lm-eval-python", type=Path)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--gpu-layers", type=int, default=0)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", default="", help="a regular expression for the names of jobs")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)

    print("| Job | Peer | Peer, s | runner, s | Ratio | Peak memory, runner / peer |\n|---|---|---|---|---|---|")
    results = []
    for job in (job for job in Bench(args).jobs() if re.search(args.only, job.name)):
        job.ours()  # Converts the model, and brings it into the page cache.
        pairs = [(job.peer(), job.ours()) for _ in range(args.runs)]
        ratio = statistics.median(peer.seconds / ours.seconds for peer, ours in pairs)
        times = " | ".join(f"{statistics.median(pair[side].seconds for pair in pairs):.3g}" for side in (0, 1))
        memory = f"{pairs[0][1].peak_mib:.0f} / {pairs[0][0].peak_mib:.0f} MiB" if pairs[0][0].peak_mib else ""
        print(f"| {job.name} | {job.peer_name} | {times} | {ratio:.2f} | {memory} |", flush=True)
        results.append((job, ratio))
    if args.chart:
        args.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
