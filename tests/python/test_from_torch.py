"""What from_torch keeps of a model, and what it refuses."""

import copy
import inspect
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_models
import weft


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_from_torch.py:{first + next(i for i, own in enumerate(lines) if text in own)}"


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 3, padding_idx=1)
        self.teacher, self.cut, self.frozen, self.unused = (nn.Linear(3, 3) for _ in range(4))
        self.frozen.requires_grad_(False)
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.words.weight
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)

    def forward(self, ids, factor=1.0):
        x = self.words(ids)
        with torch.no_grad():
            target = self.teacher(x)
        if self.training:
            self.mean.lerp_(x.detach().mean(0), 0.5)
            self.calls = self.calls + 1
        x = self.frozen(x - self.mean) + self.cut(x).detach() + target
        return {"logits": self.head(x) * self.scale * factor, "cache": None, "hidden": x}


def test_names_roles_ties_and_buffers_are_kept():
    model = Mixed()
    ids = torch.tensor([1, 4, 0])
    plan = weft.from_torch(model, (ids,), {"factor": 3.0})
    assert [(p.name, p.shape) for p in plan.inputs] == [("ids", (weft.batch,))]
    assert [p.name for p in plan.outputs] == ["logits", "hidden"]
    assert set(plan.frozen_weights()) == {"frozen.weight", "frozen.bias"}
    assert "head.weight" not in plan.weights()
    assert model.training and model.calls == 0

    module = weft.PlanModule(plan)
    module(ids)[1].sum().backward(parameters=[])
    model(ids)["hidden"].sum().backward()
    gradient = torch.from_dlpack(dict(module.named_parameters())["words.weight"].grad)
    torch.testing.assert_close(gradient, model.words.weight.grad)
    assert not gradient[1].any()
    torch.testing.assert_close(module.state_dict(), model.state_dict())


def test_the_gradient_report_points_into_the_model():
    report = str(weft.from_torch(Mixed(), torch.tensor([1, 4])).gradient_report())
    assert line_of(Mixed, "self.teacher(x)") + ", in teacher" in report
    assert line_of(Mixed, "self.cut(x).detach()") in report
    assert "unused.weight" in report


def test_dropout_inside_an_lstm_is_on_only_in_training():
    model = nn.LSTM(3, 4, 2, batch_first=True, dropout=0.5)
    x = torch.randn(2, 5, 3)
    module = weft.PlanModule(weft.from_torch(model, x))
    assert module(x)[0].tolist() != module(x)[0].tolist()
    torch.testing.assert_close(torch.from_dlpack(module.eval()(x)[0]), model.eval()(x)[0])


def test_a_batch_norm_that_is_frozen_in_evaluation_mode_stays_so():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.BatchNorm1d(3))
    model[0].eval().requires_grad_(False)
    plan = weft.from_torch(model, torch.randn(4, 3))
    assert "0.running_mean" in plan.frozen_weights()
    assert "1.running_mean" not in plan.frozen_weights()


class Unsupported(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.MaxPool1d(2, dilation=2)

    def forward(self, x):
        torch.linalg.matrix_exp(x)  # Nothing uses this.
        x = torch.linalg.inv(x).relu()
        return self.pool(x.digamma())


def test_all_unsupported_ops_are_listed_with_their_modules():
    with pytest.raises(weft.Error) as raised:
        weft.from_torch(nn.Sequential(nn.Identity(), Unsupported()), torch.randn(2, 4, 4))
    lines = str(raised.value).splitlines()[1:]
    assert len(lines) == 3
    assert "inv" in lines[0] and f"({line_of(Unsupported, '.inv(')}, in 1)" in lines[0]
    assert "digamma" in lines[1]
    assert "max_pool1d: dilation" in lines[2] and "in 1.pool" in lines[2]


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


class Adversarial(nn.Linear):
    def forward(self, x):
        return Reverse.apply(super().forward(x))


@pytest.mark.parametrize("seed", range(6))
def test_an_element_on_the_corner_of_a_relu_is_no_difference(seed):
    torch.manual_seed(seed)
    model, x = nn.Sequential(nn.Linear(300, 1), nn.ReLU()), torch.randn(4, 300)
    with torch.no_grad():
        model[0].bias -= model[0](x)[0]
    assert weft.from_torch(model, x).inputs


def test_a_plan_whose_gradient_differs_is_refused():
    with pytest.raises(weft.Error, match='in training:\n  the gradient of "bias" differs'):
        weft.from_torch(Adversarial(3, 2), torch.randn(4, 3))
    assert weft.from_torch(Adversarial(3, 2), torch.randn(4, 3), check=False).inputs


def test_a_model_that_reads_the_padding_of_packed_rows_is_refused():
    def mean_over_time(x, lengths):
        rows = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(rows, batch_first=True)[0].mean(1)

    with pytest.raises(weft.Error, match="(?s)on row 1 alone.*total_length"):
        weft.from_torch(mean_over_time, (torch.randn(2, 4, 3), torch.tensor([4, 2])))
    with pytest.raises(weft.Error, match="rows of different lengths"):
        weft.from_torch(mean_over_time, (torch.randn(2, 4, 3), torch.tensor([4, 4])))


class WeightedLoss(nn.modules.loss._WeightedLoss):
    def forward(self, x):
        assert self.weight.min() > 0
        return (x.sum(torch.arange(2, x.ndim).tolist()) * self.weight).mean()


def test_values_that_do_not_depend_on_the_inputs_can_be_read():
    plan = weft.from_torch(WeightedLoss(torch.tensor([1.0, 3.0])), torch.randn(3, 2, 2, 2))
    assert plan(torch.ones(1, 2, 2, 2)).item() == 8

    def changed(x):
        count = torch.zeros(2)
        count[:1] += x.sum()
        return x * 2 if count.sum() > 0 else x

    for model in (changed, lambda x: x * 2 if torch.rand(()) > 0.5 else x):
        with pytest.raises(weft.Error, match="branch on a tensor's values"):
            weft.from_torch(model, torch.ones(2, 2))


class Counter(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x * min(self.steps, 1)


def test_the_model_is_left_as_it_was():
    model = nn.utils.spectral_norm(nn.Linear(3, 2))
    before = copy.deepcopy(model)
    weft.from_torch(model, torch.randn(4, 3))
    torch.testing.assert_close(copy.deepcopy(model).state_dict(), before.state_dict())


def test_a_loss_on_two_dicts_with_the_same_keys_gets_the_outputs_and_the_labels():
    class Model(nn.Linear):
        def forward(self, x):
            return dict(zip(["age", "mass"], super().forward(x).unbind(1), strict=True))

    def loss(output, target):
        return sum(F.mse_loss(output[key], target[key]) for key in output)

    model, x, target = (
        Model(3, 2),
        torch.randn(4, 3),
        {"age": torch.ones(4), "mass": torch.randn(4)},
    )
    plans = {"model": weft.from_torch(model, x), "loss": weft.from_torch(loss, (model(x), target))}
    labels = {f"target_{key}": value for key, value in target.items()}
    job = {
        "train": {"dataset": "rows", "optimizer": {"type": "sgd", "lr": 0.1}},
        "federation": {"rounds": 1},
        "simulate": {"sites": 1, "in_process": True, "features": x, "labels": labels},
    }
    run = weft.train(job, "run", **plans)
    assert run.metrics[0]["train_loss"] == pytest.approx(loss(model(x), target).item())

    ports = [weft.Port(name, [weft.batch]) for name in ("age", "mass", "age")]
    plans["loss"] = weft.trace(lambda a, b, c: (a + b - c).mean(), ports)
    with pytest.raises(weft.Error, match='two of its inputs are named "age"'):
        weft.train(job, "twice", **plans)


@pytest.mark.parametrize("layer", [nn.GRU, nn.RNN, nn.LSTM])
def test_each_recurrent_layer_takes_packed_rows_and_a_state(layer):
    class Model(layer):
        def forward(self, x, lengths):
            rows = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
            start = x[None, :, 0]
            packed = super().forward(rows, (start, start) if layer is nn.LSTM else start)[0]
            return nn.utils.rnn.pad_packed_sequence(packed, True)[0]

    model = Model(3, 3)
    plan = weft.from_torch(model, (torch.randn(2, 4, 3), torch.tensor([2, 4])))
    rows = torch.randn(3, 4, 3), torch.tensor([1, 4, 3])
    torch.testing.assert_close(torch.from_dlpack(plan(*rows)), model(*rows))


def test_a_skip_connection_is_padded_at_any_size():
    def skip(x):
        up = F.interpolate(F.avg_pool2d(x, 2), scale_factor=2)
        dy, dx = x.shape[2] - up.shape[2], x.shape[3] - up.shape[3]
        return torch.cat([x, F.pad(up, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])], 1)

    plan = weft.from_torch(skip, torch.randn(2, 1, 9, 9), dynamic_shapes=[{2: "h", 3: "w"}])
    for x in (torch.randn(1, 1, 7, 11), torch.randn(1, 1, 6, 5)):
        torch.testing.assert_close(torch.from_dlpack(plan(x)), skip(x))


def test_mistakes_are_named():
    x, layer = torch.randn(4, 3), nn.Linear(3, 2)
    for model, args, shapes, cause in [
        (lambda x: x if x.sum() > 0 else -x, x, None, r"_torch.py:\d+\): a plan cannot branch on"),
        (lambda x: torch.where(x > 0)[0], x, None, "its length depends on values"),
        (lambda x: x * (random.random() < 2), x, None, "random numbers from Python"),
        (Counter(), x, None, 'changes the attribute "steps"'),
        (lambda x: x.view(4, 3), x, None, 'fixes a free length, axis 0 of "x"'),
        (lambda x: layer(x), x, None, "not one of its parameters"),
        (lambda x: x[x > 0].sort()[0].sum(), x, None, r"after x\[mask\]"),
        (lambda x: x[x > 0], x, None, r"x\[mask\]"),
        (lambda x: None, x, None, "returns no tensor"),
        (layer, torch.randn(4, 5), None, "must run on the example"),
        (layer, {"input": x}, None, "as kwargs"),
        (layer, (x.numpy(),), None, "must be a PyTorch tensor"),
        (layer, x, {"x": {1: "width"}}, r"names \['x'\], and the inputs are \['input'\]"),
        (nn.LazyLinear(2), x, None, "has no values yet"),
    ]:
        with pytest.raises(weft.Error, match=cause):
            weft.from_torch(model, args, dynamic_shapes=shapes)


def test_free_lengths_are_those_of_dynamic_shapes():
    def shapes(args, dynamic_shapes):
        plan = weft.from_torch(lambda a, b: (a.sum(), b.sum()), args, None, dynamic_shapes)
        return str([port.shape for port in plan.inputs])

    dim = torch.export.Dim
    pair = (torch.ones(2, 4), torch.ones(2, 4))
    assert shapes((torch.ones(1, 4), torch.ones(3)), None) == "[(batch, 4), (3,)]"
    assert shapes(pair, {"b": None}) == "[(batch, 4), (2, 4)]"
    assert shapes(pair, [{0: dim("n"), 1: 2 * dim("k")}, {0: dim("n")}]) == (
        "[(batch, 2*k), (batch, 4)]"
    )
    assert shapes(pair, [{1: dim.AUTO}] * 2) == "[(batch, a_length1), (batch, a_length1)]"
    assert shapes(pair, [("time", "batch")] * 2) == "[(time, batch), (time, batch)]"


def test_a_plan_refuses_lengths_for_which_the_model_takes_another_branch():
    def shortened(x):
        return x[:, :6] if x.shape[1] > 6 else F.pad(x, (0, 1))

    plan = weft.from_torch(shortened, torch.ones(2, 4), dynamic_shapes=[{1: "length"}])
    assert plan(torch.ones(1, 6)).shape == (1, 7)
    with pytest.raises(weft.Error, match="at most 6 where they give 7"):
        plan(torch.ones(1, 7))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_frozen_weights_stay_in_16_bits(dtype):
    torch.manual_seed(0)
    model = torch_models.llama_model().to(dtype).requires_grad_(False)
    model.lm_head.requires_grad_(True)
    inputs = torch_models.tokens(0)
    weft.from_torch(model, (), inputs).save("model.plan")
    plan = weft.load_model("model.plan")
    types = {name: torch.from_dlpack(value).dtype for name, value in plan.weights().items()}
    assert types["model.embed_tokens.weight"] == types["model.layers.0.mlp.up_proj.weight"] == dtype
    assert types["lm_head.weight"] == torch.float32
    expected = model.float()(**inputs).logits
    torch.testing.assert_close(torch.from_dlpack(plan(**inputs)), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "make"),
    [(torch.bfloat16, torch_models.gpt2), (torch.float16, torch_models.distilbert)],
)
def test_lora_stores_what_it_freezes_as_it_came(dtype, make):
    model = make().model.to(dtype)
    inputs = torch_models.tokens(0)
    plan = weft.from_torch(model, (), inputs, check=False)
    adapted = weft.add_lora(plan, targets=["c_attn" if dtype == torch.bfloat16 else "q_lin"])
    stored = {name: torch.from_dlpack(value) for name, value in adapted.weights().items()}
    assert {stored[name].dtype for name, p in model.named_parameters() if p.ndim > 1} == {dtype}
    assert adapted(**inputs).tolist() == plan(**inputs).tolist()
    merged = torch.from_dlpack(weft.merge_lora(adapted)(**inputs))
    torch.testing.assert_close(merged, torch.from_dlpack(plan(**inputs)))
