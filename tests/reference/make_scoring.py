"""Record how transformers and PEFT score given texts, and what scikit-learn, sacrebleu and rouge-score make of answers.

Usage: make_scoring.py, after make_families.py. Needs those five, and scipy. It writes scoring/ beside itself.
"""

import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import make_families
import regex
import sacrebleu
import torch
import transformers as tf
from make_tiny import HERE, PROMPT, draw
from peft import PeftModel
from rouge_score.rouge_scorer import RougeScorer
from safetensors.torch import save_file
from scipy.stats import ttest_rel
from sklearn.metrics import accuracy_score, f1_score

OUT = HERE / "scoring"
SMOL, FLAN = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
TICKET = "Ticket: I was charged twice for my order.\nTeam:"
LABELS = ["billing", "bill", "shipping and returns", "shipping", "Straße 東京"]
Case = dict[str, Any]


def logprobs(logits: torch.Tensor, tokens: list[int]) -> list[float]:
    return [round(row[token].item(), 5) for row, token in zip(logits.log_softmax(-1), tokens, strict=False)]


def after(model: Any, prompt: list[int], whole: list[int]) -> Case:
    assert whole[: len(prompt)] == prompt
    tokens = whole[len(prompt) :]
    return dict(tokens=tokens, logprobs=logprobs(model(torch.tensor([whole])).logits[0, len(prompt) - 1 :], tokens))


def of_prompt(model: Any, prompt: list[int]) -> Case:
    logits = model(torch.tensor([prompt])).logits[0]
    best = logits[-1].log_softmax(-1).topk(4)
    top = [[token, round(value, 5)] for token, value in zip(best.indices.tolist(), best.values.tolist(), strict=True)]
    return dict(prompt_tokens=prompt, prompt_logprobs=logprobs(logits, prompt[1:]), top_logprobs=top)


def plain(model: Any, tokenizer: Any, text: str, labels: list[str]) -> Case:
    prompt = tokenizer(text.rstrip()).input_ids
    scores = [after(model, prompt, tokenizer(text + label).input_ids) for label in labels]
    return dict(row=dict(prompt=text, continuations=labels), scores=scores) | of_prompt(model, prompt)


def chat(model: Any, tokenizer: Any, begun: str = "") -> Case:
    def encode(answer: str | None, **options: bool) -> list[int]:
        whole = question + ([] if answer is None else [dict(role="assistant", content=answer)])
        return tokenizer.apply_chat_template(whole, return_dict=False, **options)

    question = [dict(role="system", content="Name the team."), dict(role="user", content=TICKET)]
    row: Case = dict(messages=question, continuations=[f" {label}" if begun else label for label in LABELS])
    prompt = encode(None, add_generation_prompt=True)
    if begun:
        row |= dict(messages=[*question, dict(role="assistant", content=begun)], continue_final_message=True)
        prompt = encode(begun, continue_final_message=True)
    wholes = [encode(begun + label) for label in row["continuations"]]
    scores = [after(model, prompt, ids[: ids.index(tokenizer.eos_token_id, len(prompt)) + 1]) for ids in wholes]
    return dict(row=row, scores=scores) | of_prompt(model, prompt)


def seq2seq(model: Any, tokenizer: Any, **keys: str) -> Case:
    prompt, scores = tokenizer(TICKET).input_ids, []
    for label in LABELS:
        tokens = tokenizer(text_target=label).input_ids
        logits = model(input_ids=torch.tensor([prompt]), labels=torch.tensor([tokens])).logits[0]
        scores.append(dict(tokens=tokens, logprobs=logprobs(logits, tokens)))
    return dict(row=dict(prompt=TICKET, continuations=LABELS) | keys, scores=scores, prompt_tokens=prompt)


def tiny(name: str, scratch: Path) -> Any:
    """A model of families/, from its recipe."""
    recipe, folder = json.loads((make_families.OUT / f"family-{name}.json").read_text()), scratch / name
    folder.mkdir()
    for file, contents in recipe["files"].items():
        (folder / file).write_text(json.dumps(contents))
    drawn = {tensor: draw(seed, *rest) for seed, (tensor, *rest) in enumerate(recipe["tensors"], 1)}
    save_file(drawn, folder / recipe["weights"], {"format": "pt"})
    return make_families.load(folder)


def cases() -> Iterator[Case]:
    for repository, adapter in ((SMOL, None), (SMOL, "adapters/llama-all"), (FLAN, None), (FLAN, "adapters/t5-all")):
        kind = tf.AutoModelForCausalLM if repository == SMOL else tf.AutoModelForSeq2SeqLM
        model, tokenizer = kind.from_pretrained(repository).float(), tf.AutoTokenizer.from_pretrained(repository)
        model = (PeftModel.from_pretrained(model, HERE / adapter) if adapter else model).eval()
        names = dict(model=repository, adapter=adapter)
        if repository == FLAN:
            yield names | seq2seq(model, tokenizer)
            continue
        yield names | plain(model, tokenizer, f"{TICKET} ", LABELS)
        yield names | plain(model, tokenizer, TICKET, [f" {label}" for label in LABELS])
        yield names | chat(model, tokenizer)
        yield names | chat(model, tokenizer, "The team is")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("gemma3", "qwen35", "lfm2", "mixtral", "phi3-long", "bart", "marian", "nllb", "m2m100"):
            model, names = tiny(name, Path(scratch)), dict(model=f"family-{name}", adapter=None)
            language = {"nllb": dict(tgt_lang="fra_Latn"), "m2m100": dict(tgt_lang="is")}.get(name, {})
            tokenizer = make_families.load_tokenizer(make_families.MODELS[name][1], **language)
            if model.config.is_encoder_decoder:
                yield names | seq2seq(model, tokenizer, **language)
            else:
                # More tokens than one pass reads, in the prompt and in a continuation.
                yield names | plain(model, tokenizer, f"{PROMPT * 4}.\n", [*LABELS, PROMPT * 3, f"{PROMPT * 3}!"])


class WordsOfAnyScript:
    """rouge-score's own tokenizer drops all but ASCII."""

    def tokenize(self, text: str) -> list[str]:
        return list(regex.findall(r"\p{Han}|[[\p{L}\p{N}\p{M}]--\p{Han}]+", text.lower(), regex.VERSION1))


def metrics() -> Case:
    random.seed(1)
    words = "the The cat sat on a mat , . été 東京 don't 3.5 x_y İ".split()

    def varied(text: str, rate: float) -> str:
        kept = [word if random.random() > rate else random.choice(["", *words]) for word in text.split()]
        return " ".join(filter(None, kept))

    texts = [" ".join(random.choices(words, k=random.choice([1, 1, 3, 12]))) for _ in range(60)]
    answers = [[varied(text, rate) for text in texts] for rate in (0.5, 0.2)]
    scorer = RougeScorer(["rougeL"], tokenizer=WordsOfAnyScript())
    with_words = [row for row, text in enumerate(texts) if WordsOfAnyScript().tokenize(text)]
    rouge = [[scorer.score(texts[row], given[row])["rougeL"].fmeasure for row in with_words] for given in answers]
    labels = random.choices("abcd", weights=[6, 3, 2, 1], k=60)
    chosen = [label if random.random() < 0.6 else random.choice("abce") for label in labels]
    return dict(
        texts=texts,
        answers=answers,
        chrf=[sacrebleu.corpus_chrf(given, [texts]).score for given in answers],
        rouge_l=[sum(scores) / len(scores) for scores in rouge],
        exact_match=[accuracy_score(texts, given) for given in answers],
        rouge_l_interval=list(ttest_rel(rouge[1], rouge[0]).confidence_interval()),
        labels=labels,
        chosen=chosen,
        accuracy=accuracy_score(labels, chosen),
        macro_f1=f1_score(labels, chosen, average="macro"),
    )


@torch.no_grad()
def main() -> None:
    OUT.mkdir(exist_ok=True)
    (OUT / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases()))
    (OUT / "metrics.json").write_text(json.dumps(metrics()) + "\n")


if __name__ == "__main__":
    main()
