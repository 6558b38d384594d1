"""Record what transformers 5, PEFT and sentence-transformers give on tiny classifiers, embedders and taggers.

Usage: make_heads.py, after make_families.py. Needs transformers 5.27, peft 0.22 and sentence-transformers 6. It writes
heads/ beside itself.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from make_tiny import CORPUS, HERE, PROMPT, size_of, write_recipe
from peft import LoraConfig, PeftModel, get_peft_model
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

OUT = HERE / "heads"
Options = dict[str, Any]

LIMIT = 96
TEXTS = [PROMPT[:70], "Zoë paid €12.50 in São Paulo; 北京!", "  Two\tSPACES,\nand a line ", "a"]
ROWS: list[Options] = [{"prompt": text} for text in TEXTS] + [{"prompt": PROMPT * 3, "truncate": True}]
SECONDS = ["b", "the road", "x", "Boats at night.", PROMPT]
PAIRS = [row | {"text_pair": second} for row, second in zip(ROWS, SECONDS, strict=True)]
TRAINED = dict(
    wordpiece=tf.BertTokenizer, mpnet=tf.MPNetTokenizer, roberta=tf.RobertaTokenizer, xlm=tf.XLMRobertaTokenizer,
    deberta=tf.DebertaV2Tokenizer,
)  # fmt: skip
BORROWED = dict(bytes="bytes", unigram="unigram", gemma="../families/gemma")

SIZE = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
ENCODER = SIZE | dict(max_position_embeddings=LIMIT + 2)
DECODER = SIZE | dict(num_key_value_heads=2, head_dim=16)
# Model type, tokenizer and configuration.
BODIES: dict[str, tuple[str, str, Options]] = {
    "bert": ("bert", "wordpiece", ENCODER),
    "distilbert": ("distilbert", "wordpiece", dict(dim=32, hidden_dim=64, n_layers=2, n_heads=4)),
    "roberta": ("roberta", "roberta", ENCODER),
    "xlm": ("xlm-roberta", "xlm", ENCODER),
    "mpnet": ("mpnet", "mpnet", ENCODER),
    "modernbert": ("modernbert", "wordpiece", ENCODER | dict(
        local_attention=8, global_attn_every_n_layers=2, classifier_pooling="mean", cls_token_id=2, sep_token_id=3)),
    "deberta": ("deberta-v2", "deberta", ENCODER | dict(
        relative_attention=True, position_buckets=16, pos_att_type=["p2c", "c2p"], norm_rel_ebd="layer_norm",
        share_att_key=True, position_biased_input=False, pooler_hidden_size=32)),
    "qwen3": ("qwen3", "bytes", DECODER),
    "gemma3": ("gemma3_text", "gemma", DECODER | dict(
        sliding_window=8, use_bidirectional_attention=True, layer_types=["sliding_attention", "full_attention"])),
    "t5": ("t5", "unigram", dict(d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, decoder_start_token_id=0)),
}  # fmt: skip
# Each embedder's pooling, and whether it has a dense layer and normalises.
EMBEDDERS = dict(
    bert=("cls", False, True), mpnet=("mean", False, False), modernbert=("max", True, False),
    qwen3=("lasttoken", False, True), gemma3=("mean", True, True), t5=("mean", True, True),
)  # fmt: skip
TEAMS, TAGS = ["billing", "shipping", "returns"], ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def sizes(name: str, shape: list[int]) -> tuple[float, float]:
    if name.endswith("bias") and len(shape) == 1:
        return 0.0, 0.2
    if "norm" in name.lower():
        return 0.8, 0.3
    return (0.0, 0.7) if "embeddings" in name and "lora" not in name else size_of(name, shape)


def tokenizer_folder(name: str) -> str:
    """Its path from tiny/, where recipes look for it."""
    return BORROWED.get(name, f"../heads/{name}")


def load_tokenizer(body: str) -> Any:
    return tf.AutoTokenizer.from_pretrained(HERE / "tiny" / tokenizer_folder(BODIES[body][1]))


def write_tokenizers() -> None:
    for name, kind in TRAINED.items():
        kind(model_max_length=LIMIT).train_new_from_iterator([CORPUS], 330).save_pretrained(OUT / name)
        path = OUT / name / "tokenizer.json"
        path.write_text(json.dumps(json.loads(path.read_text())))


def write_model(folder: Path, body: str, kind: Any, labels: list[str] | None = None, **more: Any) -> Path:
    model_type, tokenizer_name, options = BODIES[body]
    tokenizer = load_tokenizer(body)
    ids = {key: getattr(tokenizer, key) for key in ("pad_token_id", "bos_token_id", "eos_token_id")}
    named = dict(id2label=dict(enumerate(labels))) if labels else {}
    config = tf.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **ids, **options, **named, **more)
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    write_recipe(folder, tokenizer_folder(tokenizer_name), ["config.json"], OUT, None, sizes)
    return folder


def write_adapter(folder: Path, model: Any, task: str) -> Path:
    # For a token classifier, "all-linear" would take in the head, which PEFT saves whole.
    linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    targets = linear[:-1] if task == "TOKEN_CLS" else "all-linear"
    config = LoraConfig(task_type=task, r=3, lora_alpha=5, target_modules=targets)
    get_peft_model(model, config).save_pretrained(folder, save_embedding_layers=False)
    saved = json.loads((folder / "adapter_config.json").read_text()) | dict(base_model_name_or_path=None)
    saved["target_modules"].sort()
    (folder / "adapter_config.json").write_text(json.dumps(saved))
    write_recipe(folder, None, ["adapter_config.json"], OUT, None, sizes)
    return folder


def case(base: Path, adapter: Path | None, rows: list[Options], expected: list[Any]) -> Options:
    return dict(model=base.name, adapter=adapter and adapter.name, rows=rows, expected=expected)


def rounded(values: Any) -> list[float]:
    return [round(value, 6) for value in values.tolist()]


def classified(model: Any, body: str, base: Path, adapter: Path | None, rows: list[Options]) -> Options:
    tokenizer = load_tokenizer(body)
    rows = [row | {"ctx_size": LIMIT} for row in rows]
    options = dict(return_tensors="pt", truncation=True, max_length=LIMIT)
    inputs = [tokenizer(row["prompt"], row.get("text_pair"), **options) for row in rows]
    return case(base, adapter, rows, [rounded(model.eval()(**one).logits[0]) for one in inputs])


def classifiers(scratch: Path) -> Iterator[Options]:
    kind = tf.AutoModelForSequenceClassification
    for body in (body for body in BODIES if body != "gemma3"):
        base = write_model(scratch / f"head-{body}", body, kind, TEAMS)
        yield classified(kind.from_pretrained(base), body, base, None, ROWS if body == "t5" else PAIRS)
        adapter = write_adapter(scratch / f"head-{body}-lora", kind.from_pretrained(base), "SEQ_CLS")
        yield classified(PeftModel.from_pretrained(kind.from_pretrained(base), adapter), body, base, adapter, ROWS)
    # An adapter that brings a head to a body without one.
    base = write_model(scratch / "head-bare", "bert", tf.AutoModel)
    adapter = write_adapter(scratch / "head-bare-reranker", kind.from_pretrained(base, num_labels=1), "SEQ_CLS")
    tuned = PeftModel.from_pretrained(kind.from_pretrained(base, num_labels=1), adapter)
    yield classified(tuned, "bert", base, adapter, PAIRS)


def taggers(scratch: Path) -> Iterator[Options]:
    def tagged(model: Any, body: str, base: Path, adapter: Path | None) -> Options:
        tag = tf.pipeline("token-classification", model, tokenizer=load_tokenizer(body), aggregation_strategy="simple")
        found = [[[one["entity_group"], one["start"], one["end"]] for one in tag(text)] for text in TEXTS]
        return case(base, adapter, ROWS[: len(TEXTS)], found)

    kind = tf.AutoModelForTokenClassification
    for body in ("bert", "roberta", "deberta", "modernbert", "qwen3"):
        base = write_model(scratch / f"head-{body}-tags", body, kind, TAGS)
        yield tagged(kind.from_pretrained(base), body, base, None)
        adapter = write_adapter(scratch / f"head-{body}-tags-lora", kind.from_pretrained(base), "TOKEN_CLS")
        merged = PeftModel.from_pretrained(kind.from_pretrained(base), adapter).merge_and_unload()
        yield tagged(merged, body, base, adapter)


def write_embedder(folder: Path, body: str) -> None:
    pooling, has_dense, normalises = EMBEDDERS[body]
    bare = write_model(folder.with_name(f"{folder.name}-body"), body, tf.AutoModel)
    (OUT / f"{bare.name}.json").unlink()
    layers = [modules.Transformer(str(bare)), modules.Pooling(32, pooling, include_prompt=body != "mpnet")]
    layers += [modules.Dense(32, 24)] * has_dense + [modules.Normalize()] * normalises
    SentenceTransformer(modules=layers, prompts={"query": "query: "}, device="cpu").save(str(folder))
    settings = folder / "sentence_bert_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | dict(max_seq_length=LIMIT)))
    names = ["config.json", "modules.json", settings.name, "config_sentence_transformers.json", "1_Pooling/config.json"]
    write_recipe(folder, tokenizer_folder(BODIES[body][1]), names, OUT, None, sizes)
    if has_dense:
        dense = (folder / "2_Dense").rename(folder.with_name(f"{folder.name}-dense"))
        write_recipe(dense, None, ["config.json"], OUT, None, sizes)
        dense.rename(folder / "2_Dense")
        path = OUT / f"{folder.name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | dict(parts={"2_Dense": dense.name})) + "\n")


def embedders(scratch: Path) -> Iterator[Options]:
    rows = [*ROWS, {"prompt": TEXTS[1], "prompt_name": "query"}, {"prompt": TEXTS[1], "dimensions": 5}]

    def embedded(model: Any, base: Path, adapter: Path | None) -> Options:
        def encode(row: Options) -> Any:
            return model.encode(row["prompt"], prompt_name=row.get("prompt_name"), truncate_dim=row.get("dimensions"))

        return case(base, adapter, rows, [rounded(encode(row)) for row in rows])

    for body in EMBEDDERS:
        base = scratch / f"head-{body}-embed"
        write_embedder(base, body)
        yield embedded(SentenceTransformer(str(base), device="cpu"), base, None)
        model, other = (SentenceTransformer(str(base), device="cpu") for _ in range(2))
        adapter = write_adapter(scratch / f"{base.name}-lora", other[0].auto_model, "FEATURE_EXTRACTION")
        PeftModel.from_pretrained(model[0].auto_model, adapter)
        yield embedded(model, base, adapter)


@torch.no_grad()
def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    write_tokenizers()
    with tempfile.TemporaryDirectory() as scratch:
        cases = [case for make in (classifiers, taggers, embedders) for case in make(Path(scratch))]
    (OUT / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))


if __name__ == "__main__":
    main()
