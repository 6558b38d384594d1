"""Tune SmolLM2 to route support tickets, and save a checkpoint in tuned/ every ten steps.

It needs `pip install trl peft` and runner's module. Run it beside tickets-train.csv and tickets-test.csv.
"""

from typing import Any

from datasets import Dataset
from peft import LoraConfig
from runner.training import EvaluateCheckpoints
from trl import SFTConfig, SFTTrainer


def as_chat(row: dict[str, str]) -> dict[str, Any]:
    return {
        "prompt": [{"role": "user", "content": f"Ticket: {row['body']}"}],
        "completion": [{"role": "assistant", "content": row["team"]}],
    }


settings = SFTConfig(
    "tuned",
    max_steps=40,
    save_steps=10,
    per_device_train_batch_size=8,
    learning_rate=2e-3,
    bf16=False,
    activation_checkpointing=False,
    report_to="none",
)
trainer = SFTTrainer(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    settings,
    train_dataset=Dataset.from_csv("tickets-train.csv").map(as_chat),
    peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"),
)
how: dict[str, Any] = dict(template="Ticket: {{ body }}", chat=True, expect="team", labels="auto")
trainer.add_callback(EvaluateCheckpoints(trainer, "tickets-test.csv", limit=20, **how))
trainer.train()
