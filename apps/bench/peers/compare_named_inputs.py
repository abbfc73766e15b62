"""Trains a PyTorch model with two inputs, two outputs and a loss of its own through a job file.

The model and the loss go to Weft as ONNX files with a free sequence length, by each of PyTorch's
two exporters. This prints how far Weft's step, evaluation, prediction and exported model are from
PyTorch's. The exit status is 1 if a difference is over 1e-5.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from weft_job import Job, add_weft_option, output_of, train

VOCABULARY, WIDTH, TAGS, LONGEST = 50, 16, 5, 64
ROWS, LEARNING_RATE, TOLERANCE = 12, 0.5, 1e-5
Tensors = dict[str, Tensor]


class Tagger(nn.Module):
    """Gives each token a tag, and each sentence a score."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LONGEST, WIDTH)
        self.attend = nn.Linear(WIDTH, 3 * WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.tag = nn.Linear(WIDTH, TAGS)
        self.score = nn.Linear(WIDTH, 1)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        x = self.words(input_ids) + self.positions(torch.arange(input_ids.shape[1]))
        query, key, value = self.attend(x).chunk(3, dim=-1)
        scores = query @ key.transpose(1, 2) / WIDTH**0.5
        scores = scores.masked_fill(attention_mask[:, None, :] == 0, -1e9)
        x = self.norm(x + scores.softmax(-1) @ value)
        mask = attention_mask[:, :, None].float()
        return self.tag(x), self.score((x * mask).sum(1) / mask.sum(1)).squeeze(1)


class TaggerLoss(nn.Module):
    def forward(self, logits: Tensor, score: Tensor, tags: Tensor, rating: Tensor) -> Tensor:
        of_tags = cross_entropy(logits.reshape(-1, TAGS), tags.reshape(-1), ignore_index=-100)
        return of_tags + 0.5 * ((score - rating) ** 2).mean()


def random_rows(count: int, length: int) -> tuple[Tensors, Tensors]:
    """Features and labels of sentences that are padded to `length`."""
    mask = torch.arange(length) < torch.randint(1, length + 1, (count, 1))
    ids = torch.randint(VOCABULARY, (count, length))
    tags = torch.randint(TAGS, (count, length)).masked_fill(~mask, -100)
    features = {"input_ids": ids, "attention_mask": mask.long()}
    return features, {"tags": tags, "rating": torch.randn(count)}


def export(
    module: nn.Module, inputs: Tensors, outputs: list[str], file: Path, dynamo: bool
) -> None:
    """The first axis of each input is the batch, and any second is the sequence."""
    axes = {
        name: dict(enumerate(["batch", "sequence"][: tensor.dim()]))
        for name, tensor in inputs.items()
    }
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        file,
        input_names=list(inputs),
        output_names=outputs,
        dynamo=dynamo,
        dynamic_shapes=axes if dynamo else None,
        dynamic_axes=None if dynamo else axes,
        optimize=False,
        do_constant_folding=False,
        external_data=False,
        verbose=False,
    )


def save_arrays(tensors: Tensors, folder: Path, prefix: str) -> dict[str, str]:
    files = {name: str(folder / f"{prefix}_{name}.npy") for name in tensors}
    for name, tensor in tensors.items():
        np.save(files[name], tensor.numpy())
    return files


def distance(ours: Tensors, theirs: Tensors) -> float:
    return max(float((ours[name] - value).abs().max()) for name, value in theirs.items())


def compare(weft: Path, folder: Path, dynamo: bool) -> dict[str, float]:
    torch.manual_seed(0)
    model, loss = Tagger().eval(), TaggerLoss().eval()

    # The export, the training rows and the test rows each have a length of their own.
    features, labels = random_rows(3, 7)
    export(model, features, ["logits", "score"], folder / "model.onnx", dynamo)
    logits, score = (output.detach() for output in model(**features))
    export(
        loss, {"logits": logits, "score": score, **labels}, ["loss"], folder / "loss.onnx", dynamo
    )
    features, labels = random_rows(ROWS, 19)
    test_features, test_labels = random_rows(9, 33)
    test_files = save_arrays(test_features, folder, "test")

    job: Job = {
        "model": {"file": "model.onnx"},
        "train": {
            "dataset": "sentences",
            "loss": {"file": "loss.onnx", "task": "classes"},
            "optimizer": {"type": "sgd", "lr": LEARNING_RATE},
            "batch": ROWS,
        },
        "federation": {"rounds": 1},
        "simulate": {
            "sites": 1,
            "features": save_arrays(features, folder, "train"),
            "labels": save_arrays(labels, folder, "train"),
        },
        "evaluate": {"features": test_files, "labels": save_arrays(test_labels, folder, "test")},
    }
    run = train(weft, job, folder)
    metrics = json.loads((run / "metrics.jsonl").read_text())
    inputs = [f"{name}={file}" for name, file in test_files.items()]
    output_of([weft, "predict", run, *inputs, "--out", folder / "outputs.safetensors"])
    output_of([weft, "export", run, "--out", folder / "trained.onnx"])
    session = onnxruntime.InferenceSession(folder / "trained.onnx")
    served = session.run(["logits", "score"], {k: v.numpy() for k, v in test_features.items()})

    train_loss = loss(*model(**features), **labels)
    train_loss.backward()
    torch.optim.SGD(model.parameters(), lr=LEARNING_RATE).step()
    with torch.no_grad():
        outputs = dict(zip(["logits", "score"], model(**test_features), strict=True))
        test_loss = float(loss(**outputs, **test_labels))
    counted = test_labels["tags"] != -100
    accuracy = float((outputs["logits"].argmax(-1) == test_labels["tags"])[counted].double().mean())
    return {
        "weights": distance(load_file(run / "model.safetensors"), model.state_dict()),
        "training loss": abs(metrics["train_loss"] - float(train_loss.detach())),
        "test loss": abs(metrics["test_loss"] - test_loss),
        "test accuracy": abs(metrics["test_accuracy"] - accuracy),
        "prediction": distance(load_file(folder / "outputs.safetensors"), outputs),
        "export": distance(dict(zip(outputs, map(torch.from_numpy, served), strict=True)), outputs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_weft_option(parser)
    options = parser.parse_args()
    worst = 0.0
    for exporter in ("dynamo", "torchscript"):
        with tempfile.TemporaryDirectory() as folder:
            differences = compare(options.weft, Path(folder), exporter == "dynamo")
        for name, difference in differences.items():
            print(f"{exporter:12} {name:14} {difference:.1e}")
        worst = float(np.max([worst, *differences.values()]))
    raise SystemExit(0 if worst <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
