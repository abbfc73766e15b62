"""Tensors, their ops, and arrays to and from other libraries."""

import inspect
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import weft


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


class Torch:
    """PyTorch's functions under one name, as Weft has them."""

    def __getattr__(self, name):
        return getattr(F, name, None) or getattr(torch, name)


# Each is called with a library, and with x [2, 4, 6, 6] and w [4, 2, 3, 3] of that library.
CALLS = {
    "operators": lambda m, x, w: (2 - x) * x / 3 + 1 / (x**2 + 1) - 2**x + abs(-x),
    "comparisons": lambda m, x, w: m.where(x > 0, x, 0.5) + (x <= 0.3) + (x != x) + (x > 0),
    "unary": lambda m, x, w: x.sin().exp().log1p().sqrt().erf().tanh() + x.floor() + x.sign(),
    "clamp": lambda m, x, w: x.clamp(min=-0.2) + m.clamp(x, max=0.4) + m.maximum(x, x * x),
    "matmul": lambda m, x, w: x[0, 0].T @ x[1],
    "shapes": lambda m, x, w: x.reshape(8, -1).view((2, 4, 36)).permute(2, 0, 1).transpose(0, -1),
    "flatten": lambda m, x, w: x.flatten(start_dim=1, end_dim=2).unsqueeze(dim=0).squeeze(),
    "expand": lambda m, x, w: x[:, :1].expand(3, -1, 5, -1, 6),
    "subscripts": lambda m, x, w: x[-1, ..., None, 1::2][:, -4:-1],
    "indices": lambda m, x, w: x[:, m.tensor([[3, -1], [0, 1]])],
    "cat": lambda m, x, w: m.cat(x.split([1, 3], dim=1)[::-1], dim=1) + m.stack(list(x)),
    "sum": lambda m, x, w: x.sum() + x.mean(dim=(0, 2), keepdim=True) + x.amax(1, True),
    "var": lambda m, x, w: x.var(dim=[1, 2], correction=0) + x.var() + x.amin(dim=(1, 3)),
    "argmax": lambda m, x, w: x.gather(3, x.argmax(dim=3, keepdim=True)) + x.argmin(),
    "softmax": lambda m, x, w: x.softmax(dim=1) + m.log_softmax(x, dim=-1),
    "activations": lambda m, x, w: m.gelu(x, approximate="tanh") + m.gelu(x) + m.elu(x, alpha=2),
    "pad": lambda m, x, w: m.pad(x, (1, 2, 0, 1), mode="reflect") + m.pad(x, (3, 0, 1, 0), value=2),
    "conv2d": lambda m, x, w: m.conv2d(x, w, stride=(2, 1), padding=1, dilation=2, groups=2),
    "conv1d": lambda m, x, w: m.conv1d(x[..., 0], w[..., 0], w[:, 0, 0, 0], (2,), groups=2),
    "max_pool": lambda m, x, w: m.max_pool2d(x, 2) + m.max_pool2d(x, 3, stride=2, padding=1),
    "avg_pool": lambda m, x, w: m.avg_pool2d(x, (3, 2), padding=1, count_include_pad=False),
    "adaptive": lambda m, x, w: m.adaptive_avg_pool2d(x, (2, 4)),
    "norms": lambda m, x, w: m.layer_norm(x, (6, 6), eps=0.1) + m.group_norm(x, num_groups=2),
    "attention": lambda m, x, w: m.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.3),
    "cross_entropy": lambda m, x, w: m.cross_entropy(x[0, 0, :3], m.tensor([1, -100, 5])),
    "losses": lambda m, x, w: m.huber_loss(x[0], x[1], delta=0.5) + m.mse_loss(x[0], x[1]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_pytorchs_values_and_gradients(name):
    torch.manual_seed(0)
    x, w = torch.randn(2, 4, 6, 6, requires_grad=True), torch.randn(4, 2, 3, 3)
    expected = CALLS[name](Torch(), x, w)
    expected.sin().sum().backward()
    own = weft.parameter("x", weft.tensor(x))
    found = CALLS[name](weft, own, weft.tensor(w))
    found.sin().sum().backward()
    torch.testing.assert_close(torch.from_dlpack(found), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.from_dlpack(own.grad), x.grad, atol=1e-3, rtol=1e-3)


def test_an_lstm_is_pytorchs():
    lstm, x = torch.nn.LSTM(3, 4), torch.randn(5, 2, 3)
    output, (_, cell) = weft.lstm(weft.tensor(x), *map(weft.tensor, lstm.parameters()))
    expected, (_, expected_cell) = lstm(x)
    torch.testing.assert_close(torch.from_dlpack(output), expected)
    torch.testing.assert_close(torch.from_dlpack(cell), expected_cell[0])


BLOCK = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "array",
    [
        BLOCK,
        BLOCK.T,
        BLOCK[::-1, 1:, ::-2],
        np.broadcast_to(BLOCK[0, 0], (3, 4)),
        BLOCK.astype(">f4"),
        BLOCK.astype(np.int32).T - 5,
        BLOCK.astype(np.uint8),
        BLOCK > 7,
        BLOCK[:, :0],
        np.array(2.5),
        np.array([(1, 2.5), (3, 4.5)], dtype="i1,f8")["f1"],
    ],
)
def test_an_array_crosses_with_any_layout(array):
    tensor = weft.from_dlpack(array)
    assert tensor.shape == array.shape
    np.testing.assert_array_equal(tensor.numpy(), array)
    np.testing.assert_array_equal(np.from_dlpack(tensor), array)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_storage_types_cross_unchanged(dtype):
    values = torch.randn(3, 4).to(dtype).T
    torch.testing.assert_close(torch.from_dlpack(weft.tensor(values)), values, atol=0, rtol=0)


def test_nothing_writes_through():
    source = torch.ones(3)
    tensor = weft.from_dlpack(source)
    source += 1
    tensor.numpy()[:] = 5
    torch.from_dlpack(tensor).zero_()
    assert tensor.tolist() == [1, 1, 1]
    with pytest.raises(BufferError):
        np.from_dlpack(tensor, copy=False)
    with pytest.raises(weft.Error, match="cannot be changed"):
        tensor[0] = 3


def test_python_values_get_pytorchs_types():
    for data in (1.5, [[1, 2]], [True], [1, 2.5], np.float64(2), np.float32(2)):
        assert str(weft.tensor(data).dtype) == str(torch.tensor(data).dtype).replace(
            "torch", "weft"
        )
    assert weft.tensor(0.1, dtype=weft.float64).item() == 0.1
    assert weft.tensor([2**62 + 1]).item() == 2**62 + 1
    assert (np.float32(2) * weft.ones(2) + np.int64(1)).tolist() == [3, 3]
    with pytest.raises(TypeError):
        weft.ones(2) + np.ones(2)
    assert f"{weft.tensor(0.256):.2f}" == "0.26"


@pytest.mark.parametrize("data", [["a"], np.ones(2, complex), np.ones(2, np.uint64), [None]])
def test_other_elements_are_refused(data):
    with pytest.raises(weft.Error, match="holds|no type"):
        weft.tensor(data)


def test_an_error_names_the_python_line():
    with pytest.raises(weft.Error) as raised:
        line = next_line()
        weft.ones(2, 3) @ weft.ones(2, 3)
    assert f"test_tensors.py:{line})" in str(raised.value)
    stated = weft._scopes.source("/private/model.py", 7, "encoder.0")
    with pytest.raises(weft.Error, match=r"\(model.py:7, in encoder.0\)"), stated:
        weft.ones(2) + weft.ones(3)
    with pytest.raises(weft.Error, match="one of .*tanh.*test_tensors.py"):
        weft.gelu(weft.ones(1), approximate="fast")


def test_the_report_names_the_line_that_cut_the_graph():
    a, b = weft.parameter("a", weft.ones(2)), weft.parameter("b", weft.ones(2))
    line = next_line()
    hidden = (a * 2).detach()
    report = (hidden * b).sum().backward()
    (missing,) = report.missing
    assert (missing.name, missing.cause, missing.location.line) == ("a", "detached", line)
    assert not report.ok and a.grad is None and b.grad.tolist() == [2, 2]
    with pytest.raises(weft.BackwardError) as raised:
        ((a * 2).detach() * b).sum().backward(strict=True)
    assert raised.value.report.missing[0].name == "a"


def test_no_grad_is_for_one_thread_and_ends_with_its_block():
    w = weft.parameter("w", weft.ones(2))
    seen = []
    with pytest.raises(KeyError), weft.no_grad():
        w -= 0.5
        thread = threading.Thread(target=lambda: seen.append((w * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((w * 2).requires_grad)
        raise KeyError
    assert seen == [True, False] and w.name == "w" and w.tolist() == [0.5, 0.5]
    with pytest.raises(weft.Error):
        w -= 0.5
