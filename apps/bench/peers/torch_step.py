"""PyTorch's time for an SGD step or for inference, under the keys of weft-bench.

Prints JSON, in microseconds. A model of images runs in both memory layouts, and inference at
several batch sizes. The fastest counts.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal

import torch
from torch.nn.functional import cross_entropy

import workloads

DIGIT = (1, 28, 28)


@dataclass
class Workload:
    model: Callable[[], torch.nn.Module]
    row: tuple[int, ...]
    batch: int
    threads: int = 1
    momentum: float = 0
    weight_decay: float = 0
    mode: Literal["train", "predict", "evaluate"] = "train"


WORKLOADS = {
    "step_lenet_b64_us": Workload(workloads.lenet, DIGIT, 64),
    "step_lenet_b64_2threads_us": Workload(workloads.lenet, DIGIT, 64, threads=2),
    "step_mlp_b64_us": Workload(workloads.mlp, DIGIT, 64),
    "step_mlp_b10_us": Workload(workloads.mlp, DIGIT, 10),
    "step_small_cnn_b64_us": Workload(
        workloads.small_cnn, DIGIT, 64, momentum=0.9, weight_decay=1e-5
    ),
    "step_resnet18_b32_us": Workload(workloads.resnet18, (3, 32, 32), 32),
    "step_lstm_b32_us": Workload(workloads.Lstm, (64,), 32),
    "step_transformer_b32_us": Workload(workloads.Transformer, (64,), 32),
    "predict_resnet18_256_us": Workload(workloads.resnet18, (3, 32, 32), 256, mode="predict"),
    "evaluate_resnet18_256_us": Workload(workloads.resnet18, (3, 32, 32), 256, mode="evaluate"),
}
LAYOUTS = (torch.contiguous_format, torch.channels_last)
INFERENCE_BATCHES = (16, 32, 128)


def median_seconds(call: Callable[[], None], budget: float, clock: Callable[[], float]) -> float:
    """The median of at least two calls, over about `budget` seconds, after one that warms up."""
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times[1:])


def make_call(work: Workload, layout: torch.memory_format, batch: int) -> Callable[[], None]:
    """One training step, or inference on all the rows in batches of `batch`."""
    torch.manual_seed(0)
    model = work.model().to(memory_format=layout).train(work.mode == "train")
    optimizer = torch.optim.SGD(
        model.parameters(), lr=1e-3, momentum=work.momentum, weight_decay=work.weight_decay
    )
    if len(work.row) == 1:
        rows = torch.randint(workloads.VOCABULARY, (work.batch, *work.row))
    else:
        rows = torch.randn(work.batch, *work.row).contiguous(memory_format=layout)
    labels = torch.randint(workloads.CLASSES, (work.batch,))

    def train() -> None:
        optimizer.zero_grad()
        cross_entropy(model(rows), labels).backward()
        optimizer.step()

    def infer() -> None:
        with torch.no_grad():
            scores = torch.cat([model(part) for part in rows.split(batch)])
        if work.mode == "evaluate":
            cross_entropy(scores, labels).item()
            (scores.argmax(1) == labels).sum().item()

    return train if work.mode == "train" else infer


@cache
def fastest_inference(key: str) -> Callable[[], None]:
    """Chosen once, and timed afresh: the least of six noisy times would be too low."""
    calls = [make_call(WORKLOADS[key], *how) for how in product(LAYOUTS, INFERENCE_BATCHES)]
    return min(calls, key=lambda call: median_seconds(call, 0, time.perf_counter))


def step_microseconds(key: str, seconds: float, cpu_time: bool) -> float:
    work = WORKLOADS[key]
    torch.set_num_threads(work.threads)
    clock = time.process_time if cpu_time else time.perf_counter
    if work.mode != "train":
        return 1e6 * median_seconds(fastest_inference(key), seconds, clock)
    takes_images = any(isinstance(part, torch.nn.Conv2d) for part in work.model().modules())
    layouts = LAYOUTS if takes_images else LAYOUTS[:1]
    calls = (make_call(work, layout, work.batch) for layout in layouts)
    return 1e6 * min(median_seconds(call, seconds / len(layouts), clock) for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help="(default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="for each key (default: 2)")
    parser.add_argument("--cpu-time", action="store_true", help="count time on a processor")
    options = parser.parse_args()
    keys = options.keys or list(WORKLOADS)
    if unknown := [key for key in keys if key not in WORKLOADS]:
        parser.error(f"there is no key {unknown[0]}; there are {', '.join(WORKLOADS)}")
    times = {key: step_microseconds(key, options.seconds, options.cpu_time) for key in keys}
    print(json.dumps(times))


if __name__ == "__main__":
    main()
