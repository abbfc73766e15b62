"""Runs the Python examples of the manual."""

import re
from pathlib import Path

import pandas as pd
import peft
import torch
import transformers

import torch_models

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    names = {"__name__": "example"}
    exec(compile("".join(blocks), page, "exec"), names)
    return names


def test_the_page_about_the_package():
    assert run_examples("python.md")["trained"].weights()["b"].tolist() != [0, 0]


def test_the_page_about_pytorch():
    assert run_examples("pytorch.md")["model"][1].num_batches_tracked > 0


def test_the_page_about_parallel_training():
    names = run_examples("parallel.md")
    assert 0 < names["step"].loss < 2
    assert Path("checkpoint/index").exists()


def test_the_tutorial_trains_an_adapter_that_peft_loads():
    # Hugging Face takes a folder of the model's name before the model itself. This one is small.
    torch.manual_seed(0)
    folder = "distilbert/distilbert-base-uncased"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "film", "fine", "dull", "very", "."]
    torch_models.distilbert_model().distilbert.save_pretrained(folder)
    vocabulary = {word: i for i, word in enumerate(words)}
    transformers.DistilBertTokenizer(vocab=vocabulary).save_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder, num_labels=2)
    config.save_pretrained(folder)
    sentences = [f"A {'very ' * (i % 5)}{['dull', 'fine'][i % 2]} film." for i in range(80)]
    reviews = pd.DataFrame({"sentence": sentences, "label": [0, 1] * 40})
    reviews.to_csv("reviews.csv", index=False)

    names = run_examples("tutorial.md")
    run = names["run"]
    assert run.metrics[-1]["train_loss"] < run.metrics[0]["train_loss"]
    inputs = names["tokenizer"](sentences[:10], padding=True, return_tensors="pt")
    inputs = {key: inputs[key] for key in ("input_ids", "attention_mask")}
    before = names["model"].eval()(**inputs).logits
    adapted = peft.PeftModel.from_pretrained(names["model"], "runs/lora/adapter")(**inputs).logits
    torch.testing.assert_close(torch.from_dlpack(run.model(**inputs)), adapted, rtol=0, atol=1e-5)
    assert (adapted - before).abs().max() > 0.01
