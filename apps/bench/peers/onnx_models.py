"""Models of four kinds, and the two recipes of docs/onnx.md that export them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

CLASSES = 10
WORDS = 50
LENGTH = 6


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = conv_norm(inputs, outputs, 3, stride)
        self.second = conv_norm(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def head(width: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES)]


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = map(Residual, widths, widths[1:])
    return nn.Sequential(
        conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks, *head(512)
    )


def separable() -> nn.Module:
    layers = [conv_norm(3, 8, 3, 2), nn.Hardswish()]
    for width in (8, 16):
        layers += [conv_norm(width, width, 3, 1, groups=width), nn.ReLU6()]
        layers += [conv_norm(width, 2 * width, 1, 1), nn.SiLU(), nn.AvgPool2d(2)]
    return nn.Sequential(*layers, *head(32))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, 12)
        self.lstm = nn.LSTM(12, 16, num_layers=2, batch_first=True, bidirectional=True)
        self.out = nn.Linear(32, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.lstm(self.words(x))[0][:, -1])


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, 16)
        self.places = nn.Embedding(LENGTH, 16)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 4, 32, dropout=0, activation="gelu", batch_first=True)
            for _ in range(2)
        )
        self.out = nn.Linear(16, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        future = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        x = self.words(x) + self.places(torch.arange(x.size(1)))
        for layer in self.layers:
            x = layer(x, src_mask=future)
        return self.out(x.mean(1))


@dataclass(frozen=True)
class Example:
    build: Callable[[], nn.Module]
    rows: Callable[[int], Tensor]


def images(side: int) -> Callable[[int], Tensor]:
    return lambda count: torch.randn(count, 3, side, side)


def sentences(count: int) -> Tensor:
    return torch.randint(WORDS, (count, LENGTH))


EXAMPLES = {
    "resnet18": Example(resnet18, images(64)),
    "separable": Example(separable, images(16)),
    "lstm": Example(Recurrent, sentences),
    "transformer": Example(Transformer, sentences),
}


def export_dynamo(model: nn.Module, x: Tensor, file: Path) -> None:
    free = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(model.train(), (x,), file, dynamic_shapes=free, optimize=False, verbose=False)


def export_torchscript(model: nn.Module, x: Tensor, file: Path) -> None:
    torch.onnx.export(
        model,
        (x,),
        file,
        dynamo=False,
        training=torch.onnx.TrainingMode.PRESERVE,
        do_constant_folding=False,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
    )


EXPORTERS = {"dynamo": export_dynamo, "torchscript": export_torchscript}
