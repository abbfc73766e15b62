"""Fine-tunes pretrained Hugging Face models with LoRA, from raw text, in Weft and in PEFT.

sst2: DistilBERT on four sites whose sizes and labels differ. PEFT trains on the same shards, with
the same rounds and averaging, but with its own random numbers. This prints the accuracy of Weft, of
PEFT with Weft's adapter/, and of PEFT's own training.

text: distilgpt2 on a text file, of which the end is held out. This prints the held-out loss before
and after, and PEFT's with Weft's adapter/.

The exit status is 1 if PEFT's result with Weft's adapter is not Weft's. It needs the package
`weft`, and downloads the models.
"""

import argparse
import copy
import csv
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
import weft
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from weft_job import Job, add_weft_option, output_of, train

Rows = list[tuple[str, int]]

RANK, ALPHA = 8, 16
TARGETS, HEAD = ["q_lin", "v_lin"], ["pre_classifier", "classifier"]
# Each site's share of the rows, and the share of its rows that are positive.
SITES = [(0.15, 0.8), (0.2, 0.2), (0.3, 0.65), (0.35, 0.4)]


def read_rows(file: Path) -> Rows:
    lines = file.read_text().splitlines()[1:]
    return [(text.strip(), int(label)) for text, label in (line.split("\t") for line in lines)]


def write_table(file: Path, shards: list[Rows]) -> None:
    with file.open("w", newline="") as out:
        table = csv.writer(out)
        table.writerow(["sentence", "label", "site"])
        for site, rows in enumerate(shards):
            table.writerows((text, label, site) for text, label in rows)


def skewed_shards(rows: Rows, count: int) -> list[Rows]:
    by_label = [[row for row in rows if row[1] == label] for label in (0, 1)]
    for own in by_label:
        random.shuffle(own)
    shards = []
    for share, positive in SITES:
        size = round(count * share)
        shards.append([by_label[int(i < size * positive)].pop() for i in range(size)])
    return shards


def save_for_weft(model: nn.Module, tokenizer: Any, folder: Path, max_length: int) -> None:
    example = dict(tokenizer(["a fine film", "a dull film"], return_tensors="pt"))
    example.pop("token_type_ids", None)
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence", max=max_length)}
    plan = weft.from_torch(model, (), example, dynamic_shapes=dict.fromkeys(example, axes))
    plan.save(folder / "model.plan")
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


def lora_job(options: argparse.Namespace, lora: Job) -> Job:
    """The parts of the job that both tasks share."""
    job: Job = {
        "seed": options.seed,
        "data": {"tokenizer": "tokenizer.json", "max_length": options.max_length},
        "model": {"file": "model.plan", "lora": {"rank": RANK, "alpha": ALPHA, **lora}},
        "train": {
            "dataset": "text",
            "loss": "cross_entropy",
            "optimizer": {"type": "adamw", "lr": options.lr, "weight_decay": 0.01},
            "batch": options.batch,
            "steps": options.steps,
        },
        "federation": {
            "rounds": options.rounds,
            "lora_averaging": options.averaging,
            "secure_aggregation": options.secure,
        },
    }
    if options.epsilon is not None:
        job["privacy"] = {"clip": 1.0, "epsilon": options.epsilon}
    return job


def train_in_weft(options: argparse.Namespace, job: Job, folder: Path) -> tuple[Path, Any]:
    """Returns the run's folder, and the metrics of its last round."""
    start = time.monotonic()
    run = train(options.weft, job, folder)
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    size = sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
    print(f"Weft trained in {time.monotonic() - start:.0f} s; its folder has {size / 1e6:.0f} MB")
    if "epsilon" in last:
        print(f"epsilon {last['epsilon']:.2f}")
    return run, last


def logits_of(model: nn.Module, tokenizer: Any, rows: Rows, max_length: int) -> Tensor:
    texts = [text for text, _ in rows]
    inputs = tokenizer(
        texts, padding=True, truncation=True, max_length=max_length, return_tensors="pt"
    )
    return model(input_ids=inputs.input_ids, attention_mask=inputs.attention_mask).logits


def predict(model: nn.Module, tokenizer: Any, rows: Rows, max_length: int) -> list[int]:
    model.eval()
    with torch.no_grad():
        parts = [rows[first : first + 32] for first in range(0, len(rows), 32)]
        logits = torch.cat([logits_of(model, tokenizer, part, max_length) for part in parts])
    return [int(label) for label in logits.argmax(1)]


def fixed_factor(averaging: str, round_number: int) -> str | None:
    if averaging == "plain":
        return None
    return "lora_A" if averaging == "freeze_a" or round_number % 2 == 1 else "lora_B"


def train_in_peft(
    options: argparse.Namespace, base: nn.Module, tokenizer: Any, shards: list[Rows]
) -> nn.Module:
    config = LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=TARGETS, modules_to_save=HEAD)
    model = get_peft_model(base, config).train()
    shared = {name: value for name, value in model.named_parameters() if value.requires_grad}
    total = sum(map(len, shards))
    for round_number in range(1, options.rounds + 1):
        fixed = fixed_factor(options.averaging, round_number)
        for name, value in shared.items():
            value.requires_grad_(fixed is None or fixed not in name)
        trained = [value for value in shared.values() if value.requires_grad]
        start = [value.detach().clone() for value in trained]
        means = [torch.zeros_like(value) for value in start]
        for rows in shards:
            optimizer = torch.optim.AdamW(trained, lr=options.lr, weight_decay=0.01)
            order = random.sample(rows, len(rows))
            batches = [order[i : i + options.batch] for i in range(0, len(order), options.batch)]
            for step in range(options.steps):
                batch = batches[step % len(batches)]
                logits = logits_of(model, tokenizer, batch, options.max_length)
                cross_entropy(logits, torch.tensor([label for _, label in batch])).backward()
                optimizer.step()
                optimizer.zero_grad()
            for value, first, mean in zip(trained, start, means, strict=True):
                mean.add_(value.data, alpha=len(rows) / total)
                value.data.copy_(first)
        for value, mean in zip(trained, means, strict=True):
            value.data.copy_(mean)
    return model


def compare_sst2(options: argparse.Namespace, folder: Path) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(options.model)
    save_for_weft(base, tokenizer, folder, options.max_length)
    shards = skewed_shards(read_rows(options.data / "train.tsv"), options.rows)
    dev = read_rows(options.data / "dev.tsv")[: options.test_rows]
    write_table(folder / "train.csv", shards)
    write_table(folder / "dev.csv", [dev])

    job = lora_job(options, {"targets": TARGETS, "train": HEAD})
    job["data"] |= {"text": "sentence", "label": "label"}
    partition = {"type": "column", "column": "site"}
    job["simulate"] = {"sites": len(SITES), "table": "train.csv", "partition": partition}
    if options.epsilon is not None:
        # A private job has no survey, so the names of the classes come from public rows.
        write_table(folder / "public.csv", [[("good", 1), ("bad", 0)]])
        job["evaluate"] = {"table": "public.csv"}
    run, _ = train_in_weft(options, job, folder)
    output_of([options.weft, "predict", run, folder / "dev.csv", "--out", folder / "classes.csv"])
    with (folder / "classes.csv").open() as table:
        ours = [int(row["prediction"]) for row in csv.DictReader(table)]

    def report(name: str, classes: list[int]) -> None:
        right = sum(own == label for own, (_, label) in zip(classes, dev, strict=True))
        print(f"{name:26} accuracy {100 * right / len(dev):.2f}% of {len(dev)}", flush=True)

    report("Weft", ours)
    loaded = PeftModel.from_pretrained(copy.deepcopy(base), run / "adapter")
    from_adapter = predict(loaded, tokenizer, dev, options.max_length)
    report("PEFT with Weft's adapter", from_adapter)
    if options.epsilon is None and not options.skip_peft:
        start = time.monotonic()
        peer = train_in_peft(options, base, tokenizer, shards)
        print(f"PEFT trained in {time.monotonic() - start:.0f} s")
        report("PEFT", predict(peer, tokenizer, dev, options.max_length))
    return ours == from_adapter


def next_token_loss(model: nn.Module, ids: Tensor, length: int) -> float:
    """The mean over all tokens but the first, in rows of `length` as Weft cuts them."""
    model.eval()
    with torch.no_grad():
        losses = [
            cross_entropy(model(input_ids=row[None]).logits[0], labels, reduction="sum")
            for row, labels in zip(ids[:-1].split(length), ids[1:].split(length), strict=True)
        ]
    return float(sum(losses)) / (len(ids) - 1)


def compare_text(options: argparse.Namespace, folder: Path) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    base = transformers.AutoModelForCausalLM.from_pretrained(options.model, use_cache=False)
    save_for_weft(base, tokenizer, folder, options.max_length)
    text = options.data.read_text()
    held_out = text[-options.test_characters :]
    (folder / "train.txt").write_text(text[: -options.test_characters])
    (folder / "test.txt").write_text(held_out)

    job = lora_job(options, {"targets": ["c_attn"]})
    job["data"]["kind"] = "text"
    job["simulate"] = {"sites": 3, "text": "train.txt"}
    job["evaluate"] = {"text": "test.txt"}
    run, last = train_in_weft(options, job, folder)

    ids = torch.tensor(tokenizer.backend_tokenizer.encode(held_out, add_special_tokens=False).ids)
    before = next_token_loss(base, ids, options.max_length)
    loaded = PeftModel.from_pretrained(base, run / "adapter")
    after = next_token_loss(loaded, ids, options.max_length)
    print(f"held-out loss on {len(ids) - 1} tokens")
    print(f"{'before, in PyTorch':26} {before:.4f}")
    print(f"{'after, in Weft':26} {last['test_loss']:.4f}")
    print(f"{'PEFT with the adapter':26} {after:.4f}")
    return bool(abs(after - last["test_loss"]) < 1e-3)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    tasks = parser.add_subparsers(required=True)
    sst2, text = tasks.add_parser("sst2"), tasks.add_parser("text")
    sst2.add_argument("data", type=Path, help="a folder with train.tsv and dev.tsv")
    sst2.add_argument("--rows", type=int, default=8000, help="the rows of all sites together")
    sst2.add_argument("--test-rows", type=int, help="only the first of dev.tsv")
    sst2.add_argument("--skip-peft", action="store_true", help="do not train in PEFT too")
    text.add_argument("data", type=Path, help="a text file")
    text.add_argument("--test-characters", type=int, default=8000)
    for task in (sst2, text):
        add_weft_option(task)
        task.add_argument("--model", help="a Hugging Face name or folder")
        for name in ("rounds", "steps", "batch", "max-length"):
            task.add_argument(f"--{name}", type=int)
        task.add_argument("--lr", type=float, default=1e-3)
        task.add_argument(
            "--averaging", choices=["alternate", "freeze_a", "plain"], default="alternate"
        )
        task.add_argument("--epsilon", type=float, help="train with differential privacy")
        task.add_argument("--secure", action="store_true", help="use a secure sum")
        task.add_argument("--seed", type=int, default=0)
    sst2.set_defaults(compare=compare_sst2, model="distilbert/distilbert-base-uncased")
    sst2.set_defaults(rounds=6, steps=8, batch=16, max_length=64)
    text.set_defaults(compare=compare_text, model="distilbert/distilgpt2")
    text.set_defaults(rounds=4, steps=4, batch=4, max_length=128)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    random.seed(options.seed)
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        agrees = options.compare(options, Path(folder))
    raise SystemExit(0 if agrees else 1)


if __name__ == "__main__":
    main()
