"""Tracing, free lengths and plans."""

import numpy as np
import pytest
import torch

import weft

SEQUENCE = weft.free_length("sequence")


def test_free_lengths_work_in_shapes_and_as_numbers():
    def function(x):
        assert x.shape == (weft.batch, SEQUENCE, 2)
        rows = x[:, 1:].reshape(x.shape[0] * (x.shape[1] - 1), 2)
        return rows / x.shape[1], weft.arange(2 * x.size(1) // 2)

    plan = weft.trace(function, [weft.Port("x", [weft.batch, SEQUENCE, 2])])
    plan.save("f.plan")
    rows, positions = weft.Plan.load("f.plan")(x=np.ones((3, 4, 2), np.float32))
    np.testing.assert_array_equal(rows.numpy(), np.full((9, 2), 0.25))
    assert positions.tolist() == [0, 1, 2, 3]
    assert "test_plans.py" in str(plan)
    assert {SEQUENCE + 1: "found"}[1 + SEQUENCE] == "found" and SEQUENCE - SEQUENCE == 0


@pytest.mark.parametrize(
    "function", [lambda x: range(x.shape[0]), len, lambda x: x.sum().item(), np.asarray, print]
)
def test_a_trace_cannot_fix_a_length_or_a_value(function):
    with pytest.raises(weft.Error, match="test_plans.py"):
        weft.trace(function, [weft.Port("x", [weft.batch])])


def test_each_mode_is_traced_and_weights_are_captured():
    weight, count = weft.parameter("weight", weft.full([2], 3.0)), weft.buffer("n", weft.zeros(()))
    modes = []

    def function(x):
        modes.append(weft.traces_training())
        if weft.traces_training():
            count.assign(count + 1)
        return x * weight

    plan = weft.trace(function, [weft.Port("x", [weft.batch, 2])])
    assert modes == [True, False] and weft.traces_training() is None
    assert count.item() == 0 and set(plan.weights()) == {"weight", "n"}
    assert plan([[1.0, 2.0]]).tolist() == [[3, 6]]
    assert plan.freeze(["weight"]).frozen_weights() == ["weight"]
    with pytest.raises(weft.Error, match='"x" is missing'):
        plan(y=1)


def test_an_exception_passes_through_tracing():
    with pytest.raises(ZeroDivisionError):
        weft.trace(lambda x: 1 / 0, [weft.Port("x", [1])])
    assert weft.traces_training() is None and (weft.ones(1) + 1).item() == 2


def test_a_state_dict_with_tied_and_unused_weights_loads_into_pytorch():
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2, bias=False) for _ in range(3)))
    model[1].weight = model[0].weight
    tied, unused = (weft.parameter(f"{i}.weight", weft.zeros(2, 2)) for i in (0, 2))
    state = {"0.weight": tied, "1.weight": tied, "2.weight": unused}
    plan = weft.trace(lambda x: x @ tied, [weft.Port("x", [weft.batch, 2])], state=state)
    copied = plan.with_weights(model.state_dict())
    assert copied.weights()["0.weight"].tolist() == model[1].weight.tolist()
    model.load_state_dict(plan.state_dict())
    assert not any(weight.any() for weight in model.parameters())
