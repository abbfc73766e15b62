"""Compares one step of SGD with PyTorch's, for models whose gradients ONNX's ops do not decide.

Each model is exported with the newer exporter, with that and its optimiser, and with the older one.
A file that holds all that matters must give PyTorch's weights and buffers to 1e-5. For the others
the table says whether Weft warns. The exit status is 1 if a file of the first kind does not.
"""

import argparse
import copy
import logging
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from weft_job import add_weft_option, one_step_job, write_job

TOLERANCE = 1e-5
LEARNING_RATE = 0.5
ROWS = 6
Exporters = tuple[str, ...]
ALL = ("newer", "optimised", "older")
NEWER = ("newer", "optimised")
UNOPTIMISED = ("newer", "older")
RECOMMENDED = ("newer",)
attend = F.scaled_dot_product_attention


class Between(nn.Module):
    """A function between two linear layers. The first gives exact zeros for the first row."""

    def __init__(self, function: Callable[[Any, Tensor], Tensor], **members: Any) -> None:
        super().__init__()
        self.a, self.b, self.function = nn.Linear(8, 8, bias=False), nn.Linear(8, 4), function
        self.a.weight.data[:, 0] = 0
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x: Tensor) -> Any:
        return self.b(self.function(self, self.a(x)))

    @staticmethod
    def rows() -> Tensor:
        x = torch.randn(ROWS, 8)
        x[0, 1:] = 0
        return x


class Tokens(nn.Module):
    """A function of embeddings and a causal mask. The first row begins with padding."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor], **options: Any) -> None:
        super().__init__()
        self.e, self.b, self.function = nn.Embedding(20, 8, **options), nn.Linear(8, 4), function

    def forward(self, x: Tensor) -> Any:
        mask = (x != 0)[:, None, None, :] & torch.ones(6, 6, dtype=torch.bool).tril()
        return self.b(self.function(self.e(x).unsqueeze(1), mask)[:, 0].mean(1))

    @staticmethod
    def rows() -> Tensor:
        x = torch.randint(1, 20, (ROWS, 6))
        x[0, :2] = 0
        return x


class Encoder(Tokens):
    def __init__(self) -> None:
        super().__init__(lambda h, _: h)
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)

    def forward(self, x: Tensor) -> Any:
        causal = torch.ones(6, 6, dtype=torch.bool).triu(1)
        return self.b(self.layer(self.e(x), causal, src_key_padding_mask=x == 0).mean(1))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, x: Tensor) -> Tensor:
        return x * 2

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> Tensor:
        return -gradients[0]


def frozen_norm() -> nn.Module:
    norm = nn.BatchNorm1d(8).eval()
    norm.get_buffer("running_mean").normal_()
    return norm


def with_no_grad(_: Any, h: Tensor) -> Tensor:
    with torch.no_grad():
        gate = h.tanh()
    return h * gate


def with_average(model: Any, h: Tensor) -> Tensor:
    with torch.no_grad():
        model.average.mul_(0.9).add_(h.mean(0) * 0.1)
    return h - torch.as_tensor(model.average)


def norms(_: Any, h: Tensor) -> Tensor:
    return h + sum(torch.linalg.vector_norm(h, p, 1, keepdim=True) / 50 for p in (0.5, 1, 2, 3))


@dataclass(frozen=True)
class Example:
    build: Callable[[], Between | Tokens]
    exact: Exporters  # Those whose file holds all that matters.


def function(f: Callable[[Any, Tensor], Tensor], exact: Exporters = ALL) -> Example:
    return Example(lambda: Between(f), exact)


def layer(build: Callable[[], nn.Module], exact: Exporters) -> Example:
    return Example(lambda: Between(lambda m, h: m.inner(h), inner=build()), exact)


EXAMPLES = {
    "straight_through": function(lambda _, h: h + (h.sign() - h).detach(), NEWER),
    "detached_weight": function(lambda m, h: h + F.linear(h, m.a.weight.detach()), NEWER),
    "rounding": function(lambda _, h: h + h.round() + h.floor() + h.ceil()),
    "no_grad": function(with_no_grad, ()),
    "autograd_function": function(lambda _, h: Reversal.apply(h), ()),
    "padding_idx": Example(lambda: Tokens(lambda h, _: h, padding_idx=0), NEWER),
    "scale_grad_by_freq": Example(lambda: Tokens(lambda h, _: h, scale_grad_by_freq=True), NEWER),
    "frozen_norm": layer(frozen_norm, RECOMMENDED),
    "mixed_norms": layer(
        lambda: nn.Sequential(frozen_norm(), nn.Tanh(), nn.BatchNorm1d(8)), UNOPTIMISED
    ),
    "norm_without_stats": layer(lambda: nn.BatchNorm1d(8, track_running_stats=False), NEWER),
    "spectral_norm": layer(
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)), RECOMMENDED
    ),
    "moving_average": Example(
        lambda: Between(with_average, average=nn.Buffer(torch.ones(8))), NEWER
    ),
    "buffer": Example(
        lambda: Between(lambda m, h: h * m.scale.exp(), scale=nn.Buffer(torch.rand(8))), NEWER
    ),
    "normalize": function(lambda _, h: h + F.normalize(h, eps=0.1)),
    "norms": function(norms),
    "std": function(lambda _, h: h + h.std(1, keepdim=True)),
    "log_sigmoid": function(lambda _, h: F.logsigmoid(h * 200) / 200),
    "max_along_axis": function(lambda _, h: h + h.max(1, True)[0] + 2 * h.min(1, True)[0], NEWER),
    "hardtanh": function(lambda _, h: F.relu6(h) + F.hardtanh(h, -1.0, 0.0), NEWER),
    "clamp": function(lambda _, h: h.clamp(0, 1) + h.clamp(min=0) + h.clamp(max=0)),
    "remainder": function(lambda _, h: h % 0.7 + torch.fmod(h + 5, h.exp() + 1)),
    "bool_mask": Example(lambda: Tokens(lambda h, mask: attend(h, h, h, mask)), ALL),
    "float_mask": Example(
        lambda: Tokens(lambda h, mask: attend(h, h, h, torch.where(mask, 0.0, -torch.inf))), ALL
    ),
    "encoder": Example(Encoder, UNOPTIMISED),
}

FREE: dict[str, Any] = {"dynamic_shapes": ({0: torch.export.Dim("batch")},), "verbose": False}
EXPORTERS: dict[str, dict[str, Any]] = {
    "newer": {**FREE, "optimize": False},
    "optimised": FREE,
    "older": {
        "dynamo": False,
        "do_constant_folding": False,
        "training": torch.onnx.TrainingMode.PRESERVE,
        "input_names": ["x"],
        "dynamic_axes": {"x": {0: "batch"}},
    },
}


def compare(weft: Path, example: Example, exporter: str, folder: Path) -> tuple[float, str]:
    """The largest difference from PyTorch, and what Weft has said."""
    torch.manual_seed(0)
    model = example.build()
    x, labels = model.rows(), torch.arange(ROWS) % 4
    numpy.save(folder / "x.npy", x.numpy())
    numpy.save(folder / "labels.npy", labels.numpy())
    exported = copy.deepcopy(model)
    try:
        torch.onnx.export(exported, (x,), folder / "model.onnx", **EXPORTERS[exporter])
    except (RuntimeError, AssertionError):
        return torch.inf, "no export"
    if exporter == "older":  # It has run the model, which moves batch norm's statistics.
        model.load_state_dict(exported.state_dict())
    job = write_job(one_step_job(ROWS, LEARNING_RATE), folder)
    command: list[str | Path] = [weft, "train", job, "--out", folder / "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return torch.inf, "refused"

    F.cross_entropy(model(x), labels).backward()
    torch.optim.SGD(model.parameters(), LEARNING_RATE).step()
    got = load_file(folder / "run/model.safetensors")
    gaps = [
        float((got[name] - value).abs().nan_to_num(torch.inf).max())
        for name, value in model.state_dict().items()
        if name in got and value.is_floating_point()
    ]
    return max(gaps), "warns" if result.stderr else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=EXAMPLES, help="default: all")
    add_weft_option(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The exporters warn of training mode and of deprecation.
    logging.disable(logging.WARNING)

    print(f"{'model':20}" + "".join(f"{exporter:20}" for exporter in EXPORTERS))
    agree = True
    for name in options.model or EXAMPLES:
        line = f"{name:20}"
        for exporter in EXPORTERS:
            with tempfile.TemporaryDirectory() as folder:
                gap, said = compare(options.weft, EXAMPLES[name], exporter, Path(folder))
            fails = exporter in EXAMPLES[name].exact and gap > TOLERANCE
            agree &= not fails
            line += f"{f'{gap:.1e} {said}' + (' FAILS' if fails else ''):20}"
        print(line, flush=True)
    raise SystemExit(0 if agree else 1)


if __name__ == "__main__":
    main()
