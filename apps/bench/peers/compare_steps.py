"""Times a training step of ResNet-18, GPT-2 small and LeNet in Weft and in eager PyTorch.

Both start from the same weights and keep one batch on the device, and the mean loss of their first
three steps must agree. PyTorch has its fused optimisers, cuDNN's benchmark mode and its faster
memory layout, and uses autocast for bfloat16. The exit status is 1 if a loss differs or a model is
slower than its goal.
"""

import argparse
import copy
import json
import math
import os
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import workloads
from real_models import Gpt
from weft_job import ROOT, output_of

FIRST_STEPS = 3  # As in ../gpu/time_step.cpp, and so are the optimisers.
LOSS_TOLERANCES = {"float32": 1e-3, "tf32": 3e-3, "bfloat16": 1e-2}


@dataclass
class Workload:
    model: nn.Module
    x: Tensor
    labels: Tensor
    goal: float  # PyTorch's time over Weft's.


def resnet18(tiny: bool) -> Workload:
    rows, side = (4, 64) if tiny else (64, 224)
    images = torch.randn(rows, 3, side, side)
    return Workload(workloads.imagenet_resnet18(), images, torch.randint(1000, (rows,)), 1)


def gpt2(tiny: bool) -> Workload:
    rows, length, words, width, layers = (2, 16, 100, 128, 2) if tiny else (8, 1024, 50257, 768, 12)
    model = Gpt(length, words, width, layers)
    for table in (model.words.weight, model.positions):
        nn.init.normal_(table, std=0.02)
    model.head[1].weight, model.head[1].bias = model.words.weight, None
    tokens, labels = torch.randint(words, (2, rows, length))
    return Workload(model, tokens, labels, 1)


def lenet(tiny: bool) -> Workload:
    rows = 2 if tiny else 64
    return Workload(workloads.lenet(), torch.randn(rows, 1, 28, 28), torch.randint(10, (rows,)), 3)


WORKLOADS = {"resnet18": resnet18, "gpt2": gpt2, "lenet": lenet}


def save(work: Workload, folder: Path) -> None:
    """Writes safetensors itself, so that only PyTorch and NumPy are needed."""
    named = [*work.model.named_parameters(), *work.model.named_buffers()]
    header, end = {}, 0
    for name, tensor in named:
        start, end = end, end + tensor.nbytes
        dtype = "F32" if tensor.is_floating_point() else "I64"
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "weights.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(tensor.detach().numpy().tobytes() for _, tensor in named)
    np.save(folder / "x.npy", work.x.numpy())
    np.save(folder / "labels.npy", work.labels.numpy())


def pytorch_steps(work: Workload, device: str, precision: str) -> Iterator[Callable[[], Tensor]]:
    """For each memory layout, a function that takes a step and returns its loss."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    torch.backends.cudnn.allow_tf32 = precision != "float32"

    def step_in(layout: torch.memory_format) -> Callable[[], Tensor]:
        model = copy.deepcopy(work.model).to(device, memory_format=layout)
        x, labels = work.x.to(device).contiguous(memory_format=layout), work.labels.to(device)
        if isinstance(model, Gpt):
            optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
        else:
            optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)

        def step() -> Tensor:
            optimizer.zero_grad()
            with torch.autocast(x.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
                loss = cross_entropy(model(x).flatten(0, -2), labels.flatten())
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    yield step_in(torch.contiguous_format)
    if work.x.dim() == 4:
        yield step_in(torch.channels_last)


def seconds_of_step(step: Callable[[], Tensor], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    loss.item()  # Waits for the device.
    return (time.perf_counter() - start) / count


def run_pytorch(work: Workload, device: str, precision: str, seconds: float) -> tuple[float, float]:
    """The seconds of a step, and the mean loss of the first steps."""
    results = []
    for step in pytorch_steps(work, device, precision):
        loss = sum(step().item() for _ in range(FIRST_STEPS)) / FIRST_STEPS
        count = math.ceil(seconds / 2 / seconds_of_step(step, 2))
        results.append((seconds_of_step(step, count), loss))
    return min(results)


def compare(name: str, precision: str, options: argparse.Namespace) -> bool:
    """Prints one line, and returns whether the losses agree and the goal is met."""
    torch.manual_seed(0)
    work = WORKLOADS[name](options.tiny)
    theirs, their_loss = run_pytorch(work, options.device, precision, options.seconds)
    torch.cuda.empty_cache()
    steps = math.ceil(work.goal * options.seconds / theirs)
    with tempfile.TemporaryDirectory() as folder:
        save(work, Path(folder))
        command = [options.program, name, folder, options.device, precision, str(steps)]
        try:
            result = json.loads(output_of(command))
        except (SystemExit, ValueError) as error:
            print(f"{name:9}{precision:9}{error}", flush=True)
            return False
    ratio = theirs / result["seconds"]
    agrees = math.isclose(result["loss"], their_loss, rel_tol=LOSS_TOLERANCES[precision])
    print(
        f"{name:9}{precision:9}Weft {1e3 * result['seconds']:8.3f} ms, PyTorch {1e3 * theirs:8.3f}"
        f" ms: {ratio:.2f} times as fast (goal {work.goal:g});"
        f" losses {result['loss']:.5f} and {their_loss:.5f}{'' if agrees else ' DIFFER'}",
        flush=True,
    )
    return agrees and bool(ratio >= work.goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--precisions", nargs="+", choices=LOSS_TOLERANCES, default=list(LOSS_TOLERANCES))
    add("--device", default="cuda", help="cuda, cuda:N or cpu (default: cuda)")
    add("--seconds", type=float, default=4, help="for each measurement (default: 4)")
    add("--tiny", action="store_true", help="small models and batches, to try the script")
    add("--program", type=Path, default=ROOT / "build/bin/weft-time-step")
    options = parser.parse_args()
    if not options.seconds > 0:
        parser.error("--seconds must be above 0")
    if not os.access(options.program, os.X_OK):
        parser.error(f"there is no program {options.program}; ./dev test builds it")
    if options.device == "cpu":
        torch.set_num_threads(1)  # As Weft does.
    elif not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; try --device cpu --tiny")
    passed = [
        compare(name, each, options) for each in options.precisions for name in options.models
    ]
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
