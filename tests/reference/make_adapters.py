"""Write the small adapters that cases.jsonl refers to.

Usage: make_adapters.py OUT_DIR [SEED].  Needs torch, transformers 4.51 and peft 0.15.
"""

import random
import sys
from pathlib import Path

import torch
import transformers as tf
from peft import LoraConfig, get_peft_model

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAN = "google/flan-t5-small"
LLAMA_LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
T5_LINEAR = ["q", "k", "v", "o", "wi_0", "wi_1", "wo"]


def load(repo: str) -> tf.PreTrainedModel:
    kind = tf.AutoModelForSeq2SeqLM if repo == FLAN else tf.AutoModelForCausalLM
    return kind.from_pretrained(repo, torch_dtype=torch.float32)


def save_adapter(model: torch.nn.Module, out: Path) -> None:
    model.save_pretrained(out, save_embedding_layers=False)
    (out / "README.md").unlink()


def random_adapter(out: Path, repo: str, std: float, **config: object) -> None:
    """An adapter whose every factor is non-zero, so that a skipped matrix shows."""
    model = get_peft_model(load(repo), LoraConfig(**config))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "lora_B" in name or "lora_embedding" in name:
                weight.normal_(0, std)
            elif "magnitude" in name:
                weight.mul_(1 + 0.02 * torch.randn_like(weight))
    save_adapter(model, out)


def clause() -> str:
    who = "farmer pilot teacher nurse baker sailor painter judge driver student".split()
    did = "opened painted sold found repaired cleaned moved bought watched lost".split()
    what = "door boat clock table letter garden bicycle window basket lamp".split()
    return f"the {random.choice(who)} {random.choice(did)} the {random.choice(what)}"


def train_splitter(out: Path) -> None:
    """Teach T5's attention matrices to put <extra_id_0> before each clause."""
    tokenizer = tf.AutoTokenizer.from_pretrained(FLAN)
    config = LoraConfig(r=4, lora_alpha=16, target_modules=["q", "k", "v", "o"])
    model = get_peft_model(load(FLAN), config)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-3)
    for _ in range(120):
        rows = [[clause() for _ in range(random.randint(2, 3))] for _ in range(6)]
        sources = [(", and ".join(row) + ".").capitalize() for row in rows]
        targets = ["".join(f"<extra_id_0> {c.capitalize()}." for c in row) for row in rows]
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    save_adapter(model, out)


def main(out: Path, seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    adapters = out / "adapters"
    random_adapter(adapters / "llama-all", SMOL, 0.03, r=2, lora_alpha=6, target_modules=LLAMA_LINEAR)
    random_adapter(
        adapters / "llama-rslora", SMOL, 0.02, r=4, lora_alpha=4, use_rslora=True,
        target_modules=["q_proj", "k_proj", "v_proj"],
        rank_pattern={"k_proj": 2}, alpha_pattern={"v_proj": 12},
    )  # fmt: skip
    random_adapter(
        adapters / "llama-embed", SMOL, 0.03, r=2, lora_alpha=4, target_modules=["embed_tokens", "lm_head"]
    )
    random_adapter(
        adapters / "llama-dora", SMOL, 0.05, r=2, lora_alpha=6, use_dora=True, target_modules=["q_proj", "v_proj"]
    )
    random_adapter(adapters / "t5-all", FLAN, 0.01, r=2, lora_alpha=4, target_modules=T5_LINEAR)
    train_splitter(adapters / "t5-splitter")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0)
