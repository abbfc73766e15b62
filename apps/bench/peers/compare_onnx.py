"""Takes models from PyTorch through ONNX to Weft, and back, with each of the two exporters.

It compares the outputs, the weights after one step of SGD, and the outputs of `weft export`'s file
in onnxruntime. The exit status is 1 if a number differs by more than 1e-4, or if a strict
load_state_dict refuses Weft's model.safetensors.

The step must match PyTorch's in float64. Its distance from PyTorch's float32 step is only printed:
on ResNet-18, rounding alone can set PyTorch's two more than 1e-4 apart.
"""

import argparse
import copy
import os
import tempfile
import warnings
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from onnx_models import CLASSES, EXAMPLES, EXPORTERS
from weft_job import add_weft_option, one_step_job, output_of, train

TOLERANCE = 1e-4
ROWS = 5  # The exporters see 2, so a batch size that stuck would show.
LEARNING_RATE = 0.01
PRECISIONS = [torch.float32, torch.float64]


def gap(a: Tensor, b: Tensor) -> float:
    if a.shape != b.shape:
        raise SystemExit(f"the shapes {a.shape} and {b.shape} differ")
    return float((a - b).detach().abs().nan_to_num(torch.inf).max())


def weight_gap(a: nn.Module, b: nn.Module) -> float:
    """The exporters leave out batch norm's counter, which is the one tensor of integers."""
    pairs = zip(a.state_dict().values(), b.state_dict().values(), strict=True)
    return max(gap(x, y) for x, y in pairs if x.is_floating_point())


def stepped(start: nn.Module, x: Tensor, labels: Tensor, dtype: torch.dtype) -> nn.Module:
    model = copy.deepcopy(start).to(dtype).train()
    cross_entropy(model(x.to(dtype) if x.is_floating_point() else x), labels).backward()
    torch.optim.SGD(model.parameters(), LEARNING_RATE).step()
    return model


def evaluated(model: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad():
        return model.eval()(x)


def served(file: Path, x: Tensor) -> Tensor:
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def compare(weft: Path, name: str, exporter: str, folder: Path) -> bool:
    torch.manual_seed(0)
    example = EXAMPLES[name]
    model = example.build()
    model(example.rows(ROWS))  # So that batch norm has statistics of its own.
    x, labels = example.rows(ROWS), torch.randint(CLASSES, (ROWS,))
    numpy.save(folder / "x.npy", x.numpy())
    numpy.save(folder / "labels.npy", labels.numpy())
    # The older exporter runs the rows, so batch norm's statistics move, here as in the file.
    EXPORTERS[exporter](model, example.rows(2), folder / "model.onnx")

    output_of([weft, "predict", folder / "model.onnx", folder / "x.npy", "--out", folder / "y.npy"])
    run = train(weft, one_step_job(ROWS, LEARNING_RATE), folder)
    trained = example.build()
    trained.load_state_dict(load_file(run / "model.safetensors"), strict=True)
    output_of([weft, "export", run, "--out", folder / "served.onnx"])

    outputs = gap(torch.from_numpy(numpy.load(folder / "y.npy")), evaluated(model, x))
    exported = gap(served(folder / "served.onnx", x), evaluated(trained, x))
    steps = [weight_gap(trained, stepped(model, x, labels, dtype)) for dtype in PRECISIONS]
    moved = max(map(gap, model.parameters(), trained.parameters()))
    figures = "".join(f"{figure:10.1e}" for figure in [outputs, *steps, exported, moved])
    print(f"{name:12}{exporter:12}{figures}", flush=True)
    return max(outputs, steps[PRECISIONS.index(torch.float64)], exported) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=EXAMPLES, help="default: all")
    add_weft_option(parser)
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    warnings.simplefilter("ignore")  # The exporters warn of training mode and of deprecation.

    columns = ["outputs", "step f32", "step f64", "exported", "moved by"]
    print(f"{'model':12}{'exporter':12}" + "".join(f"{column:>10}" for column in columns))
    agree = True
    for name in options.model or EXAMPLES:
        for exporter in EXPORTERS:
            with tempfile.TemporaryDirectory() as folder:
                agree &= compare(options.weft, name, exporter, Path(folder))
    print(f"load_state_dict took every result; the limit is {TOLERANCE:.0e}")
    raise SystemExit(0 if agree else 1)


if __name__ == "__main__":
    main()
