import json
import os
import subprocess
from pathlib import Path

import pytest
import runner

os.environ["LLAMA_ARG_DEVICE"] = "none"
ROOT = Path(__file__).parents[2]
ADAPTER = ROOT / "tests/reference/adapters/llama-rslora"


def pinned(name):
    """The commit that the Rust tests use, so that it is fetched and converted once."""
    lines = (ROOT / "models.txt").read_text().splitlines()
    return next("@".join(line.split()[:2]) for line in lines if line.startswith(name))


SMOL = pinned("HuggingFaceTB/SmolLM2-135M-Instruct") + ":Q8_0"
MINILM = pinned("sentence-transformers/all-MiniLM-L6-v2")


def command(*words, code=0):
    done = subprocess.run(["runner", *map(str, words)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == code, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()] if code == 0 else done.stderr


@pytest.fixture(scope="session")
def generator():
    return runner.Model(SMOL, device="none")


@pytest.fixture(scope="session")
def embedder():
    return runner.Model(MINILM, device="none")


@pytest.fixture(scope="session")
def head(tmp_path_factory):
    """An adapter for the embedder that is only a random head with three unnamed labels."""
    import numpy
    from safetensors.numpy import save_file

    folder = tmp_path_factory.mktemp("head")
    weights = numpy.random.default_rng(0).normal(size=(3, 384)).astype("float32")
    tensors = {"weight": weights, "bias": numpy.zeros(3, "float32")}
    named = {f"base_model.model.classifier.{name}": tensor for name, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")
    config = dict(peft_type="LORA", task_type="SEQ_CLS", r=2, lora_alpha=2, modules_to_save=["classifier"])
    (folder / "adapter_config.json").write_text(json.dumps(config | dict(base_model_name_or_path=MINILM)))
    return folder
