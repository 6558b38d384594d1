"""Train tiny tokenizers of the kinds that Gemma, Qwen3.5, Marian, M2M-100 and NLLB have, for make_families.py."""

import json
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import transformers as tf
from make_tiny import CORPUS, HERE
from sentencepiece import sentencepiece_model_pb2

TARGET_CORPUS = [text.upper()[::-1] + " Straße für Öl" for text in CORPUS]
# A character map of our own: a ligature, a wide letter, and two kinds of space.
RULES = "FB01\t66 69\nFF21\t41\nA0\t20\n9\t20\nA\t20\n"


def train(scratch: Path, name: str, corpus: list[str], **options: Any) -> Path:
    (scratch / "rules.tsv").write_text(RULES)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus), model_prefix=str(scratch / name), minloglevel=2, vocab_size=200,
        normalization_rule_tsv=str(scratch / "rules.tsv"), **options,
    )  # fmt: skip
    # The trainer records the paths that it was given.
    model = read(scratch / f"{name}.model")
    model.trainer_spec.ClearField("model_prefix")
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    (scratch / f"{name}.model").write_bytes(model.SerializeToString())
    return scratch / f"{name}.model"


def read(path: Path) -> Any:
    return sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())


def pieces(path: Path) -> list[str]:
    return [piece.piece for piece in read(path).pieces if piece.type == piece.NORMAL]


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def merges_of(corpus: list[str], pre_tokenizer: Any) -> tuple[list[str], list[tuple[str, str]]]:
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = pre_tokenizer
    trained.train_from_iterator(corpus, tokenizers.trainers.BpeTrainer(vocab_size=200, show_progress=False))
    model = json.loads(trained.to_str())["model"]
    return list(model["vocab"]), [tuple(merge) for merge in model["merges"]]


def gemma(_: Path) -> Any:
    spaced = [text.replace(" ", "▁") for text in [*CORPUS, "a    b\n\n" * 200]]
    vocabulary, merges = merges_of(spaced, None)
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256)), *vocabulary]
    tokenizer = tf.GemmaTokenizer(numbered(tokens), merges, add_bos_token=True)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<start_of_turn>", "<end_of_turn>"]})
    return tokenizer


def qwen35(_: Path) -> Any:
    model = json.loads((HERE / "tiny/bytes/tokenizer.json").read_text())["model"]
    # Only a rule that keeps a mark with its letter can make this token, which is x and half of a combining accent.
    merges = [("x", "Ì"), *map(tuple, model["merges"])]
    return tf.Qwen3_5Tokenizer(numbered([*model["vocab"], "xÌ", "<|endoftext|>"]), merges)


def marian(scratch: Path) -> Any:
    source, target = train(scratch, "source", CORPUS), train(scratch, "target", TARGET_CORPUS)
    # As in the real ones, the vocabulary joins both models and lacks some of the source's pieces.
    kept = [piece for index, piece in enumerate(pieces(source)) if index % 40 != 7]
    vocabulary = numbered(["</s>", "<unk>", ">>fra<<", ">>deu<<", *sorted(kept + pieces(target)), "<pad>"])
    (scratch / "vocab.json").write_text(json.dumps(vocabulary))
    return tf.MarianTokenizer(str(source), str(target), str(scratch / "vocab.json"))


def m2m100(scratch: Path) -> Any:
    model = train(scratch, "joint", CORPUS, model_type="bpe")
    (scratch / "vocab.json").write_text(json.dumps(numbered(["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces(model))])))
    return tf.M2M100Tokenizer(str(scratch / "vocab.json"), str(model), language_codes="wmt21")


def nllb(scratch: Path) -> Any:
    vocabulary, merges = merges_of(CORPUS, tokenizers.pre_tokenizers.Metaspace())
    character_map = read(train(scratch, "joint", CORPUS)).normalizer_spec.precompiled_charsmap
    return tf.NllbTokenizer(
        numbered(["<s>", "<pad>", "</s>", "<unk>", *vocabulary]), merges, _spm_precompiled_charsmap=character_map,
        extra_special_tokens=["deu_Latn", "eng_Latn", "fra_Latn"],
    )  # fmt: skip


TOKENIZERS = {maker.__name__: maker for maker in (gemma, qwen35, marian, m2m100, nllb)}
