"""Times a step of DP-SGD in Weft and in Opacus, by the CPU time of each, on one thread.

Weft's time is the difference between a long and a short `weft train`, over all its processes.
Opacus gets its batches ready-made and its default, fast generator, and is timed both with
per-example gradients and with ghost clipping; the faster counts. The exit status is 1 unless Weft
is at least as fast, by the median of the pairs.
"""

import argparse
import resource
import statistics
import tempfile
import time
import tomllib
import warnings
from pathlib import Path

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from weft_job import ROOT, Job, add_weft_option, train
from workloads import mlp

ROWS = 8192
WARM_UP = 2

MLP_LAYERS = [
    {"type": "flatten"},
    {"type": "linear", "out": 200},
    {"type": "relu"},
    {"type": "linear", "out": 200},
    {"type": "relu"},
    {"type": "linear", "out": 10},
]


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 8, stride=2, padding=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Conv2d(16, 32, 4, stride=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    )


def opacus_seconds(model: nn.Module, job: Job, rows: TensorDataset, steps: int, mode: str) -> float:
    settings, size = job["train"]["optimizer"], job["train"]["batch"]
    criterion = nn.CrossEntropyLoss()
    model, optimizer, *rest = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), settings["lr"], settings["momentum"]),
        criterion=criterion,
        data_loader=DataLoader(rows, size),
        noise_multiplier=job["privacy"]["noise"],
        max_grad_norm=job["privacy"]["clip"],
        grad_sample_mode=mode,
    )
    if mode == "ghost":
        criterion = rest[0]
    batches = [rows[torch.rand(ROWS) < size / ROWS] for _ in range(WARM_UP + steps)]
    ends = []
    for images, labels in batches:
        optimizer.zero_grad()
        criterion(model(images), labels).backward()
        optimizer.step()
        ends.append(time.process_time())
    return (ends[-1] - ends[WARM_UP - 1]) / steps


def weft_seconds(weft: Path, job: Job, steps: int) -> float:
    def run(count: int) -> float:
        job["train"]["steps"] = count
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with tempfile.TemporaryDirectory() as folder:
            train(weft, job, Path(folder))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return (run(WARM_UP + steps) - run(WARM_UP)) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, help="how often to time each (default: 5)")
    add_weft_option(parser)
    options = parser.parse_args()
    if options.pairs < 1:
        parser.error("--pairs must be at least 1")
    torch.set_num_threads(1)  # As a site does.
    warnings.simplefilter("ignore")

    job = tomllib.loads((ROOT / "apps/examples/private.toml").read_text())
    del job["evaluate"], job["train"]["epochs"]
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (ROWS, 1, 28, 28), np.uint8)
    labels = random.integers(0, 10, ROWS, np.int64)
    rows = TensorDataset(torch.from_numpy(images) / 255, torch.from_numpy(labels))
    workloads = [("CNN", cnn, job["model"]["layers"], 2048, 6), ("MLP", mlp, MLP_LAYERS, 256, 30)]
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for key, values in [("features", images), ("labels", labels)]:
            job["simulate"][key] = f"{folder}/{key}.npy"
            np.save(job["simulate"][key], values)
        for name, make, layers, size, steps in workloads:
            job["model"]["layers"], job["train"]["batch"] = layers, size
            trials = [
                (
                    weft_seconds(options.weft, job, 3 * steps),
                    opacus_seconds(make(), job, rows, steps, "hooks"),
                    opacus_seconds(make(), job, rows, steps, "ghost"),
                )
                for _ in range(options.pairs)
            ]
            ratios.append(statistics.median(own / min(theirs) for own, *theirs in trials))
            own, hooks, ghost = (1e3 * statistics.median(x) for x in zip(*trials, strict=True))
            print(
                f"{name}, batch {size}: Weft {own:.1f} ms, Opacus {hooks:.1f} ms, "
                f"with ghost clipping {ghost:.1f} ms, ratio {ratios[-1]:.2f}"
            )
    raise SystemExit(0 if max(ratios) <= 1 else 1)


if __name__ == "__main__":
    main()
