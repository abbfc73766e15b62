"""PyTorch's time for an AdamW step of a model of real_models.py.

Run as a program, it prints JSON with the peak memory of a process that trains the LoRA model.
"""

import copy
import json
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from real_models import Case, make_case
from torch_step import median_seconds

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def make_epoch(
    case: Case, layout: torch.memory_format | None, compiles: bool
) -> Callable[[], None]:
    """A step on each of the case's batches, with the fused optimiser."""
    model, batches = case.model, case.batches()
    if layout is not None:
        model = copy.deepcopy(model).to(memory_format=layout)
        for features, _ in batches:
            features |= {name: x.contiguous(memory_format=layout) for name, x in features.items()}
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)

    def loss_of(features: dict[str, torch.Tensor], labels: torch.Tensor) -> torch.Tensor:
        return case.loss(model(**features), labels)

    forward = torch.compile(loss_of, dynamic=len(batches) > 1) if compiles else loss_of

    def epoch() -> None:
        for features, labels in batches:
            optimizer.zero_grad()
            forward(features, labels).backward()
            optimizer.step()

    return epoch


@cache
def fastest_epoch(
    name: str, sst2: Path | None, may_compile: bool
) -> tuple[Callable[[], None], int]:
    """The epoch of the faster layout, eager or compiled, and its number of steps."""
    torch.set_num_threads(1)
    case = make_case(name, sst2)
    rank = next(iter(case.features.values())).dim()
    timed = {}
    for layout in {None, CHANNELS_LAST.get(rank)}:
        epoch = make_epoch(case, layout, compiles=False)
        timed[median_seconds(epoch, 0, time.process_time)] = ("eager", layout, epoch)
    if may_compile:
        layout = timed[min(timed)][1]
        epoch = make_epoch(case, layout, compiles=True)
        timed[median_seconds(epoch, 0, time.process_time)] = ("compiled", layout, epoch)
    steps = len(case.batches())
    for seconds, (mode, layout, _) in sorted(timed.items()):
        print(f"  {name}, {mode}, {layout or 'plain layout'}: {1e3 * seconds / steps:.0f} ms")
    sys.stdout.flush()
    return timed[min(timed)][2], steps


def peak_mib() -> float:
    torch.set_num_threads(1)
    epoch = make_epoch(make_case("lora"), None, compiles=False)
    for _ in range(4):
        epoch()
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


if __name__ == "__main__":
    print(json.dumps({"lora_site_peak_mib": peak_mib()}))
