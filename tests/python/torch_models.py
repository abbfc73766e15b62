"""Small versions of the models that people federate, each with a loss and data."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

ROWS = 6


@dataclass
class Case:
    model: nn.Module
    loss: object
    # Gives the inputs and the labels by name. Its argument is 0 for the example, and 1 for the rows
    # to train on, whose free lengths differ.
    data: object
    free: dict = field(default_factory=dict)
    free_in_loss: object = None


def classes(logits, labels):
    return F.cross_entropy(logits, labels)


def next_token(logits, input_ids, attention_mask):
    labels = input_ids.masked_fill(attention_mask == 0, -100)
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def dice(logits, masks):
    probabilities = logits.softmax(1)
    truth = F.one_hot(masks, logits.shape[1]).movedim(-1, 1).float()
    axes = tuple(range(2, logits.ndim))
    overlap = (probabilities * truth).sum(axes)
    scores = (2 * overlap + 1) / (probabilities.sum(axes) + truth.sum(axes) + 1)
    return 1 - scores.mean() + F.cross_entropy(logits, masks)


def cox(risk, time, event):
    order = time.argsort(descending=True)
    risk = risk.squeeze(1)[order]
    return -(risk - risk.logcumsumexp(0))[event[order] == 1].mean()


def tokens(other):
    length = 9 if other else 7
    mask = (torch.arange(length) < torch.tensor([length, 3, 5, 2, 6, 4])[:, None]).long()
    return {"input_ids": torch.randint(1, 40, (ROWS, length)) * mask, "attention_mask": mask}


def labels(count=3):
    return {"labels": torch.randint(count, (ROWS,))}


SEQUENCE = {1: "sequence"}
TEXT = {"input_ids": SEQUENCE, "attention_mask": SEQUENCE}


def distilbert_model(**options):
    sizes = {"vocab_size": 40, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
    still = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    config = hf.DistilBertConfig(**(sizes | still | options), num_labels=3, initializer_range=0.3)
    return hf.DistilBertForSequenceClassification(config)


def distilbert():
    return Case(distilbert_model(), classes, lambda other: (tokens(other), labels()), TEXT)


def language_model(model):
    return Case(model, next_token, lambda other: (tokens(other), {}), TEXT, [SEQUENCE] * 3)


def gpt2():
    sizes = {"vocab_size": 40, "n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2}
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "initializer_range": 0.3}
    config = hf.GPT2Config(**sizes, **still, bos_token_id=1, eos_token_id=1)
    return language_model(hf.GPT2LMHeadModel(config))


def llama_model():
    sizes = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    return hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, **heads, pad_token_id=0))


def llama():
    return language_model(llama_model())


def images(model, name="pixel_values", size=16):
    return Case(model, classes, lambda _: ({name: torch.randn(ROWS, 3, size, size)}, labels()))


def vit():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.ViTConfig(**sizes, intermediate_size=24, image_size=16, patch_size=4, num_labels=3)
    return images(hf.ViTForImageClassification(config))


def swin():
    sizes = {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 4}
    config = hf.SwinConfig(**sizes, depths=[2, 1], num_heads=[2, 2], drop_path_rate=0, num_labels=3)
    return images(hf.SwinForImageClassification(config))


class InvertedResidual(nn.Module):
    def __init__(self, narrow, wide, out, kernel, stride, activation):
        super().__init__()
        self.expand = nn.Sequential(
            nn.Conv2d(narrow, wide, 1, bias=False),
            nn.BatchNorm2d(wide),
            activation(inplace=True),
            nn.Conv2d(wide, wide, kernel, stride, kernel // 2, groups=wide, bias=False),
            nn.BatchNorm2d(wide),
            activation(inplace=True),
        )
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(wide, 4, 1),
            nn.ReLU(),
            nn.Conv2d(4, wide, 1),
            nn.Hardsigmoid(),
        )
        self.project = nn.Sequential(nn.Conv2d(wide, out, 1, bias=False), nn.BatchNorm2d(out))

    def forward(self, x):
        y = self.expand(x)
        y = self.project(y * self.excite(y))
        if y.shape[1:] == x.shape[1:]:
            y += x
        return y


def mobilenet_v3():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.Hardswish(inplace=True),
        InvertedResidual(8, 16, 8, 3, 1, nn.ReLU),
        InvertedResidual(8, 24, 12, 5, 2, nn.Hardswish),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(12, 3),
    )
    return images(model, "input")


class UNet(nn.Module):
    """One level goes up by a transposed convolution, and one by interpolation."""

    def __init__(self, axes):
        super().__init__()
        conv, up = getattr(nn, f"Conv{axes}d"), getattr(nn, f"ConvTranspose{axes}d")
        norm = nn.BatchNorm2d if axes == 2 else lambda width: nn.InstanceNorm3d(width, affine=True)

        def block(narrow, wide):
            return nn.Sequential(conv(narrow, wide, 3, padding=1), norm(wide), nn.LeakyReLU())

        self.down = nn.ModuleList([block(1, 4), block(4, 6), block(6, 8)])
        self.pool = getattr(nn, f"MaxPool{axes}d")(2)
        self.transposed = up(8, 6, 2, stride=2)
        self.resize = nn.Upsample(scale_factor=2, mode="bilinear" if axes == 2 else "trilinear")
        self.up = nn.ModuleList([block(12, 4), block(8, 4)])
        self.head = conv(4, 3, 1)

    def forward(self, scan):
        top = self.down[0](scan)
        middle = self.down[1](self.pool(top))
        bottom = self.down[2](self.pool(middle))
        middle = self.up[0](torch.cat([middle, self.transposed(bottom)], 1))
        return self.head(self.up[1](torch.cat([top, self.resize(middle)], 1)))


def unet_2d():
    def data(other):
        size = (12, 20) if other else (16, 8)
        return {"scan": torch.randn(ROWS, 1, *size)}, {"masks": torch.randint(3, (ROWS, *size))}

    image = {2: "height", 3: "width"}
    return Case(UNet(2), dice, data, {"scan": image}, [image, {1: "height", 2: "width"}])


def unet_3d():
    def data(_):
        size = (8, 4, 8)
        return {"scan": torch.randn(ROWS, 1, *size)}, {"masks": torch.randint(3, (ROWS, *size))}

    return Case(UNet(3), dice, data)


class Survival(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.stage = nn.Embedding(4, 3)
        self.risk = nn.Sequential(nn.Linear(16 + 3 + 5, 8), nn.SELU(), nn.Linear(8, 1))

    def forward(self, image, stage, table):
        return self.risk(torch.cat([self.image(image).flatten(1), self.stage(stage), table], 1))


def image_and_table():
    def data(_):
        inputs = {
            "image": torch.randn(ROWS, 1, 7, 7),
            "stage": torch.randint(4, (ROWS,)),
            "table": torch.randn(ROWS, 5),
        }
        return inputs, {"time": torch.rand(ROWS), "event": torch.tensor([1, 0, 1, 1, 0, 1])}

    return Case(Survival(), cox, data)


class PaddedLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 6, padding_idx=0)
        self.lstm = nn.LSTM(6, 5, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(20, 3)

    def forward(self, input_ids, lengths):
        rows = pack_padded_sequence(self.words(input_ids), lengths.cpu(), True, False)
        packed, (hidden, _) = self.lstm(rows)
        mean = pad_packed_sequence(packed, batch_first=True)[0].sum(1) / lengths[:, None]
        return self.head(torch.cat([hidden[-2], hidden[-1], mean], 1))


def lstm():
    def data(other):
        ids, mask = tokens(other).values()
        return {"input_ids": ids, "lengths": mask.sum(1)}, labels()

    return Case(PaddedLstm(), classes, data, {"input_ids": SEQUENCE})


CASES = [distilbert, gpt2, llama, vit, swin, mobilenet_v3, unet_2d, unet_3d, image_and_table, lstm]


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
        self.decoder = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 8))

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        return self.decoder(z), mean, log_variance


def evidence_bound(decoded, mean, log_variance, x):
    divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
    return (F.mse_loss(decoded, x, reduction="none").sum(1) + divergence).mean()
