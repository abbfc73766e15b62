"""PyTorch's ops through from_torch: values and gradients, at a new batch size."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import weft


def arithmetic(x):
    small, positive = x.tanh() * 0.9, x.abs() + 0.5
    return [
        *(f(small) for f in (torch.asin, torch.acos, torch.atanh, torch.tan, torch.expm1)),
        *(f(x) for f in (torch.sinh, torch.cosh, torch.erfc, torch.exp2, torch.square, torch.frac)),
        *(f(positive) for f in (torch.log2, torch.log10, torch.rsqrt, torch.reciprocal)),
        *(f(x) for f in (F.mish, F.selu, F.celu, F.logsigmoid, F.softsign, F.tanhshrink, F.glu)),
        *(F.softshrink(x), F.hardshrink(x), F.threshold(x, 0.2, -1), F.softmin(x, 1)),
        *(torch.atan2(x, x.flip(1)), torch.logaddexp(x, small), torch.xlogy(x, positive)),
        *(
            torch.lerp(x, small, 0.3),
            torch.addcmul(x, x, small, value=2),
            torch.rsub(x, 2, alpha=3),
        ),
        *(
            x % 0.7,
            x.fmod(0.7),
            x.detach() // 0.7,
            x.div(0.7, rounding_mode="trunc"),
            2**x,
            positive**x,
        ),
        *(
            x.clamp_min(0.1),
            x.clamp(small.min(), small.max()),
            (x / (x > 0)).detach().nan_to_num(0, 9, -9),
        ),
        *(
            (x > 0) & (small < 0.5) | ~(x < 1) ^ x.isfinite(),
            (x * 9).long() // 4 % 3,
            x.double() / 3,
        ),
        *(
            x / x.shape[0],
            x * (x.shape[0] / (x.shape[0] - 1)),
            x * x.shape[0] ** -0.5,
            x * x.max().item(),
            x.view(len(x), -1),
        ),
    ]


def reductions(x):
    return [
        *(
            x.max(1)[0],
            x.min(-1, keepdim=True)[1],
            x.max(),
            x.prod(1),
            x.median(2)[0],
            x.std(),
            x.std(1),
        ),
        *(
            x.var((1, 2), unbiased=False),
            *torch.var_mean(x, 2),
            x.logsumexp(1),
            x.sum(dtype=torch.float64),
        ),
        *(x.norm(), x.norm(1, 1), x.norm(3, 2), x.norm(float("inf"), 1), (x * 0).norm(dim=1)),
        *(F.normalize(x, dim=-1), F.cosine_similarity(x, x.sin()), torch.cdist(x, x), x.diff()),
        *((x > 1).any(1), (x > -1).all(), x.cumsum(0), x.cumprod(1), x.logcumsumexp(2)),
        *(x.sort(0)[0], *x.topk(2, 0), x.argsort(descending=True), x.argmax(), x.nanmean(1)),
    ]


def layout(x):
    doubled = torch.cat([x, x * 2])
    return [
        *(x[0], x[-1, 1], x[:, ::2], x[..., None, 1:-1], x.mT, x.movedim(0, 2), x.swapaxes(1, 2)),
        *(
            *doubled.chunk(2),
            doubled[x.shape[0] :],
            *x.unbind(1),
            *x.split([1, 5], 2),
            *x.chunk(3, 1),
        ),
        *(
            x.roll((1, -2), (0, 2)),
            x.roll(3),
            x.flip(0),
            x.repeat(2, 1, 2),
            x.tile(2),
            x.rot90(1, (1, 2)),
        ),
        *(
            x.repeat_interleave(2, 1),
            x.unflatten(2, (2, -1)),
            x.unfold(2, 3, 2),
            x.diagonal(1, 1, 2),
        ),
        *(
            x.tril(1),
            x.triu(),
            x[:, :1].squeeze(),
            x[:, :1].expand(-1, 3, -1),
            torch.hstack([x, x]),
        ),
        *(
            F.pad(x, (1, 2), "reflect"),
            F.pad(x, (1, -1, 2, 0), value=3),
            F.pixel_shuffle(x[..., None], 2),
        ),
        *(
            torch.einsum("bij,bkj->bik", x, x),
            torch.einsum("bij,bij->b", x, x),
            x[:, 0] @ x[:, 1].T,
        ),
        *(
            torch.eye(x.shape[0]),
            torch.linspace(0, 1, 6) * x,
            torch.arange(1, 0, -0.25),
            x.new_full((2,), 3),
        ),
        *(*torch.meshgrid(x[0, 0], x[0, 1], indexing="ij"), torch.outer(x[0, 0], x[0, 1])),
    ]


def indexing(x):
    rows, best = torch.arange(x.shape[0]), x[..., 0].argmax(1)
    groups = (x.detach().abs() * 7).long() % 3
    chosen = x[:, 0, 0] > x[:, 0, 0].mean()
    return [
        *(x[rows, best], x[:, [0, 2], [-1, 1]], x[rows, :, best]),
        *(x.scatter(1, best[:, None, None], 5.0), x.scatter_add(2, groups, x), F.one_hot(best, 4)),
        *(
            x.scatter_reduce(2, groups, x.sin(), how, include_self=False)
            for how in ("mean", "amax")
        ),
        *(x.scatter_reduce(2, groups, x.sin(), "amin"), x.index_fill(1, torch.tensor([1]), 2)),
        *(x.new_zeros(4, 4, 6).index_add(0, best, x, alpha=2), F.embedding(groups, x[0], 1)),
        *(
            x[x > 0].log().mean(),
            x[chosen].exp().sum(0),
            (x[chosen] * x.cos()[chosen]).sum(1).mean(),
        ),
        F.cross_entropy(x[..., 0][chosen], best[chosen]) + F.l1_loss(x[chosen], x.sin()[chosen]),
        *(F.embedding_bag(groups[:, 0], x[0], mode=how, padding_idx=0) for how in ("sum", "mean")),
        x[chosen].sum() / x[chosen].shape[0],
    ]


def writes(x):
    a = x.clone()
    view = a[:, 1]
    before = view * 1
    a[:, :2, ::2] *= 2
    a[:, 3] = x[:, 0].sin()
    a[a > 1] = 0.5
    a.transpose(1, 2)[:, 0].add_(1).clamp_(max=1.2)
    a.view(-1, 24).clamp_(min=-1)
    b = torch.zeros_like(x)
    for i in range(4):
        b[:, i] = x[:, 3 - i] * i
    b[torch.arange(x.shape[0]), 1] += 1
    b[x < 0] = x[x < 0] * 3
    b.masked_fill_(x > 1.5, 0).unsqueeze_(1)
    with torch.no_grad():
        scale = x.abs().sum(1, keepdim=True)
    return [a, view, before, b, x * scale, x * x.detach(), x * x.data]


def losses(x):
    target, labels = x.detach().flip(1).sigmoid(), x.detach().flip(2).argmax(1)
    weight = torch.tensor([1, 2, 0.5, 3])
    a, b, c = x.unbind(1)[:3]
    signs = b[:, 0].detach().sign()
    return [
        F.cross_entropy(x, labels, weight, ignore_index=2, label_smoothing=0.1),
        F.cross_entropy(x, target, reduction="none"),
        F.nll_loss(x.log_softmax(1), labels, reduction="sum"),
        F.binary_cross_entropy(x.sigmoid(), target, target),
        F.binary_cross_entropy((x * 200).sigmoid(), target.round(), reduction="none").clamp(max=5),
        F.binary_cross_entropy_with_logits(x, target, target, pos_weight=torch.arange(6.0)),
        torch.distributions.Normal(a, b.exp()).log_prob(c),
        F.kl_div(x.log_softmax(1), target.round(), reduction="batchmean"),
        *(
            F.smooth_l1_loss(x, target, beta=0.5),
            F.huber_loss(x, target),
            F.poisson_nll_loss(x, target),
        ),
        *(F.triplet_margin_loss(a, b, c), F.margin_ranking_loss(a[:, 0], c[:, 0], signs)),
        *(F.cosine_embedding_loss(a, b, signs), F.soft_margin_loss(x, target.round() * 2 - 1)),
    ]


def windows(x):
    image = x.unflatten(1, (2, 2)).repeat(1, 1, 3, 1).cumsum(2)
    volume = image.unsqueeze(1)
    resize = F.interpolate
    return [
        *(F.max_pool2d(image, 3, 2, ceil_mode=True), F.avg_pool2d(image, 3, 2, 1, True, False)),
        *(
            F.avg_pool1d(x, 4, 3, ceil_mode=True),
            F.adaptive_max_pool2d(image, (4, 1)),
            F.lp_pool1d(x, 2, 2),
        ),
        F.avg_pool2d(image, 60_000, ceil_mode=True),
        *(F.max_pool3d(volume, 2), F.adaptive_avg_pool3d(volume, 1), F.unfold(image, 2, stride=2)),
        *(
            resize(image, (5, 9)),
            resize(x, scale_factor=1.5, mode="linear"),
            resize(image, 4, mode="area"),
        ),
        *(resize(image, 8, mode="bicubic", align_corners=True), F.local_response_norm(image, 2)),
        resize(image, (4, 7), mode="bicubic", antialias=True),
        resize(image, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
    ]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.each = nn.ModuleList(
            [
                nn.Conv1d(4, 2, 4, padding="same", dilation=3),
                nn.Conv1d(4, 2, 3, padding=1, padding_mode="circular"),
                nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(4, 2, 3, 2)),
                nn.BatchNorm1d(4, track_running_stats=False),
                nn.InstanceNorm1d(4, track_running_stats=True),
                *(nn.GroupNorm(2, 4), nn.RMSNorm(6), nn.PReLU(4), nn.Dropout1d(), nn.Dropout()),
                nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
                nn.GRU(6, 3, 2, batch_first=True, dropout=0.5),
                nn.RNN(6, 3, nonlinearity="relu", bias=False, batch_first=True),
            ]
        )
        self.attention = nn.MultiheadAttention(6, 3, batch_first=True)
        self.cell = nn.LSTMCell(6, 3)
        self.bilinear = nn.Bilinear(6, 6, 2)

    def forward(self, x):
        padding = torch.arange(4) > x[..., 0].argmax(1, keepdim=True)
        attended = self.attention(x, x, x, key_padding_mask=padding)
        others = [attended, self.cell(x[:, 0]), self.bilinear(x, x.sin())]
        return torch.utils._pytree.tree_leaves([layer(x) for layer in self.each] + others)


@pytest.mark.parametrize(
    "function", [arithmetic, reductions, layout, indexing, writes, losses, windows, Layers]
)
def test_values_and_gradients_are_pytorchs(function):
    torch.manual_seed(0)
    function = Layers().eval() if function is Layers else function
    plan = weft.from_torch(function, torch.randn(3, 4, 6))
    x = torch.randn(5, 4, 6, requires_grad=True)
    own = weft.parameter("x", weft.tensor(x))
    for i, (ours, theirs) in enumerate(zip(plan(own), function(x), strict=True)):

        def assert_close(a, b, i=i):
            torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-5, msg=lambda m: f"output {i}: {m}")

        assert_close(torch.from_dlpack(ours), theirs)
        if theirs.requires_grad:
            direction = torch.randn_like(theirs)
            expected = torch.autograd.grad(theirs, x, direction, retain_graph=True)[0]
            own.grad = None
            if ours.requires_grad:
                ours.backward(weft.tensor(direction), retain_graph=True, parameters=[])
            assert_close(torch.from_dlpack(own.grad if ours.requires_grad else own * 0), expected)
