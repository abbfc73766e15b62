"""Models as users bring them, with a batch for each, and their import into Weft.

Run as a program, it writes a folder for each model, which `weft-bench --models` reads.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from workloads import CLASSES

DISTILBERT = "distilbert/distilbert-base-uncased"
SST2_BATCH, SST2_STEPS = 32, 8  # As in ../imported.cpp.


def conv_norm(channels: int, out: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    """A 3 x 3 convolution that keeps its channels is depthwise."""
    groups = channels if kernel == 3 and channels == out else 1
    conv = nn.Conv2d(channels, out, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(out)]


class InvertedResidual(nn.Module):
    def __init__(self, channels: int, out: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = channels * expansion
        expand = [*conv_norm(channels, wide, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []
        self.body = nn.Sequential(
            *expand,
            *conv_norm(wide, wide, 3, stride),
            nn.ReLU6(inplace=True),
            *conv_norm(wide, out, 1),
        )
        self.adds_input = stride == 1 and channels == out

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.adds_input else self.body(x)


def mobilenet_v2() -> nn.Module:
    """Table 2 of Sandler et al. (2018)."""
    layers = [*conv_norm(3, 32, 3, 2), nn.ReLU6(inplace=True), InvertedResidual(32, 16, 1, 1)]
    channels = 16
    stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for out, blocks, stride in stages:
        layers.append(InvertedResidual(channels, out, stride, 6))
        layers += [InvertedResidual(out, out, 1, 6) for _ in range(blocks - 1)]
        channels = out
    layers += [*conv_norm(channels, 1280, 1), nn.ReLU6(inplace=True), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1280, CLASSES))


class GptLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // 64
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, length: int, words: int = 4096, width: int = 256, layers: int = 4) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.layers = nn.Sequential(*(GptLayer(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.words(tokens) + self.positions))


class UNet(nn.Module):
    """In 2-D with batch norms and ReLU, and in 3-D with instance norms and leaky ReLU."""

    def __init__(self, axes: int, widths: list[int]) -> None:
        super().__init__()
        conv, up = getattr(nn, f"Conv{axes}d"), getattr(nn, f"ConvTranspose{axes}d")

        def layer(channels: int, out: int) -> list[nn.Module]:
            norm = nn.BatchNorm2d(out) if axes == 2 else nn.InstanceNorm3d(out, affine=True)
            activation = nn.ReLU(inplace=True) if axes == 2 else nn.LeakyReLU(inplace=True)
            return [conv(channels, out, 3, padding=1, bias=False), norm, activation]

        def block(channels: int, out: int) -> nn.Module:
            return nn.Sequential(*layer(channels, out), *layer(out, out))

        rising = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(block(*sizes) for sizes in pairwise([1, *widths]))
        self.pool = getattr(nn, f"MaxPool{axes}d")(2)
        self.enlarge = nn.ModuleList(up(wide, narrow, 2, stride=2) for wide, narrow in rising)
        self.up = nn.ModuleList(block(2 * narrow, narrow) for _, narrow in rising)
        self.head = conv(widths[0], 3, 1)

    def forward(self, scan: Tensor) -> Tensor:
        skips = [self.down[0](scan)]
        for block in self.down[1:]:
            skips.append(block(self.pool(skips[-1])))
        x = skips.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.head(x)


class DistilbertWithLora(nn.Module):
    def __init__(self) -> None:
        import peft
        import transformers

        super().__init__()
        base = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
        config = peft.LoraConfig(
            r=8,
            lora_alpha=16,
            target_modules=["q_lin", "v_lin"],
            modules_to_save=["pre_classifier", "classifier"],
        )
        self.model = peft.get_peft_model(base, config)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def class_loss(scores: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(scores, labels)


def token_loss(scores: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(scores.flatten(0, 1), labels.flatten())


@dataclass
class Case:
    model: nn.Module
    features: dict[str, Tensor]
    labels: Tensor
    loss: Callable[[Tensor, Tensor], Tensor] = class_loss
    free_axes: dict[int, Any] = field(default_factory=dict)
    batch: int | None = None  # By default, all the rows.

    def batches(self) -> list[tuple[dict[str, Tensor], Tensor]]:
        """Each is padded to its own longest row."""
        found = []
        for rows in torch.arange(len(self.labels)).split(self.batch or len(self.labels)):
            features = {name: value[rows] for name, value in self.features.items()}
            if "attention_mask" in features:
                length = int(features["attention_mask"].sum(1).max())
                features = {name: x[:, :length].contiguous() for name, x in features.items()}
            found.append((features, self.labels[rows]))
        return found

    def save(self, folder: Path) -> None:
        import weft

        (folder / "features").mkdir(parents=True, exist_ok=True)
        example = {name: value[:2].clone() for name, value in self.features.items()}
        with torch.no_grad():
            scores = self.model(**example)
        shapes = dict.fromkeys(example, self.free_axes) if self.free_axes else None
        weft.from_torch(self.model, (), example, shapes).save(folder / "model.plan")
        weft.from_torch(self.loss, (scores, self.labels[:2])).save(folder / "loss.plan")
        for name, value in self.features.items():
            np.save(folder / "features" / f"{name}.npy", value.numpy())
        np.save(folder / "labels.npy", self.labels.numpy())


def gpt_case(rows: int, length: int) -> Case:
    tokens, labels = torch.randint(4096, (2, rows, length))
    return Case(Gpt(length), {"tokens": tokens}, labels, token_loss)


def unet_case(rows: int, size: tuple[int, ...], widths: list[int]) -> Case:
    scans = {"scan": torch.randn(rows, 1, *size)}
    return Case(UNet(len(size), widths), scans, torch.randint(3, (rows, *size)))


def lora_case(ids: Tensor, mask: Tensor, labels: Tensor, batch: int | None = None) -> Case:
    free_axes = {1: torch.export.Dim("sequence", max=512)}
    features = {"input_ids": ids, "attention_mask": mask}
    return Case(DistilbertWithLora(), features, labels, free_axes=free_axes, batch=batch)


def sst2_case(folder: Path | None) -> Case:
    import transformers

    if folder is None:
        raise SystemExit("sst2 needs --sst2 FOLDER, the folder with SST-2's train.tsv")
    lines = (folder / "train.tsv").read_text().splitlines()[1:]
    rows = [lines[i].split("\t") for i in torch.randperm(len(lines))[: SST2_BATCH * SST2_STEPS]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)
    inputs = tokenizer([text for text, _ in rows], padding=True, return_tensors="pt")
    labels = torch.tensor([int(label) for _, label in rows])
    return lora_case(inputs.input_ids, inputs.attention_mask, labels, SST2_BATCH)


CASES: dict[str, Callable[[Path | None], Case]] = {
    "mobilenet_v2": lambda _: Case(
        mobilenet_v2(), {"input": torch.randn(16, 3, 96, 96)}, torch.randint(CLASSES, (16,))
    ),
    "gpt_256": lambda _: gpt_case(4, 256),
    "gpt_1024": lambda _: gpt_case(2, 1024),
    "lora": lambda _: lora_case(
        torch.randint(1000, 30000, (16, 64)), torch.ones(16, 64).long(), torch.randint(2, (16,))
    ),
    "sst2": sst2_case,
    "unet_2d": lambda _: unet_case(4, (128, 128), [16, 32, 64, 128, 256]),
    "unet_3d": lambda _: unet_case(2, (32, 32, 32), [16, 32, 64, 128]),
}


def make_case(name: str, sst2: Path | None = None) -> Case:
    torch.manual_seed(0)
    case = CASES[name](sst2)
    case.model.train()
    return case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=CASES, metavar="MODEL", help=", ".join(CASES))
    parser.add_argument("--sst2", type=Path, metavar="FOLDER", help="with SST-2's train.tsv")
    options = parser.parse_args()
    for name in options.names:
        make_case(name, options.sst2).save(options.folder / name)


if __name__ == "__main__":
    main()
