"""Whole PyTorch models through from_torch and a job, against PyTorch's own step."""

import copy
import inspect

import pytest
import torch

import torch_models
import weft

RATE = 0.1


def logits_of(output):
    return getattr(output, "logits", output)


def loss_arguments(case, inputs, labels, model):
    names = list(inspect.signature(case.loss).parameters)[1:]
    return logits_of(model(**inputs)), *((labels | inputs)[name] for name in names)


def one_round(features, labels, **train):
    return {
        "train": {"dataset": "rows", "optimizer": {"type": "sgd", "lr": RATE}, **train},
        "federation": {"rounds": 1},
        "simulate": {"sites": 1, "in_process": True, "features": features}
        | ({"labels": labels} if labels else {}),
    }


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("make", torch_models.CASES)
def test_outputs_and_a_step_are_pytorchs(make):
    torch.manual_seed(0)
    case = make()
    model = case.model
    before = copy.deepcopy(model.state_dict())
    inputs, labels = case.data(0)
    plan = weft.from_torch(model, (), inputs, case.free)
    example = loss_arguments(case, inputs, labels, copy.deepcopy(model))
    loss = weft.from_torch(case.loss, example, dynamic_shapes=case.free_in_loss)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

    inputs, labels = case.data(1)
    few = {name: value[1:4] for name, value in inputs.items()}
    assert_close(torch.from_dlpack(plan(**few)), logits_of(model.eval()(**few)))

    job = one_round(inputs, labels, batch=torch_models.ROWS)
    run = weft.train(job, "run", model=plan, loss=loss, progress=False)
    trained = copy.deepcopy(model)
    trained.load_state_dict(run.state_dict(), strict=True)
    case.loss(*loss_arguments(case, inputs, labels, model.train())).backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    assert_close(trained.state_dict(), model.state_dict())
    steps = [(p - before[name]).abs().max() for name, p in model.named_parameters()]
    assert max(steps) > 1e-3

    run.export("trained.onnx")
    assert_close(
        torch.from_dlpack(weft.load_model("trained.onnx")(**few)), logits_of(model.eval()(**few))
    )


def test_a_vae_learns_with_new_noise_each_time():
    torch.manual_seed(0)
    x = torch.randn(256, 2) @ torch.randn(2, 8)
    model = torch_models.Vae()
    plan = weft.from_torch(model, x[:4])
    loss = weft.from_torch(torch_models.evidence_bound, (*model(x[:4]), x[:4]))
    job = one_round({"x": x}, {}, batch=32, epochs=20, optimizer={"type": "adam", "lr": 0.02})
    run = weft.train(job, "run", model=plan, loss=loss, progress=False)

    start = torch_models.evidence_bound(*model(x), x)
    model.load_state_dict(run.state_dict())
    assert torch_models.evidence_bound(*model(x), x) < start / 3
    assert run.model(x)[0].tolist() != run.model(x)[0].tolist()


@pytest.mark.parametrize("make", [torch_models.llama, torch_models.unet_3d, torch_models.lstm])
def test_differential_privacy_takes_the_step_of_the_rows_clipped_gradients(make):
    torch.manual_seed(0)
    case = make()
    inputs, labels = case.data(0)
    model = case.model.train()
    plan = weft.from_torch(model, (), inputs, case.free)
    example = loss_arguments(case, inputs, labels, model)
    loss = weft.from_torch(case.loss, example, dynamic_shapes=case.free_in_loss)
    job = one_round(inputs, labels, batch=torch_models.ROWS)
    clip, noise = 0.01, 0.1
    job["privacy"] = {"clip": clip, "noise": noise, "delta": 1e-5}
    trained = weft.train(job, "run", model=plan, loss=loss, progress=False).state_dict()
    steps = [(p - trained[name]).flatten() for name, p in model.named_parameters()]
    actual = torch.cat(steps) * torch_models.ROWS / RATE / clip

    expected = 0
    for row in range(torch_models.ROWS):
        own = [{name: x[row : row + 1] for name, x in part.items()} for part in (inputs, labels)]
        parts = torch.autograd.grad(
            case.loss(*loss_arguments(case, *own, model)), model.parameters()
        )
        gradient = torch.cat([part.flatten() for part in parts])
        expected = expected + gradient / gradient.norm().clamp(min=clip)
    # The noise is not seeded. Along one direction it is under 7 deviations but once in 10^11 runs.
    assert expected.norm() > 14 * noise
    assert abs((actual - expected) @ expected / expected.norm()) < 7 * noise
    assert (actual - expected).std().item() == pytest.approx(noise, rel=0.2)


def test_differential_privacy_refuses_a_loss_that_sorts_the_rows():
    case = torch_models.image_and_table()
    inputs, labels = case.data(0)
    plan = weft.from_torch(case.model, (), inputs)
    loss = weft.from_torch(case.loss, loss_arguments(case, inputs, labels, case.model))
    job = one_round(inputs, labels) | {"privacy": {"clip": 1.0, "noise": 1.0, "delta": 1e-5}}
    with pytest.raises(weft.Error, match="compares rows"):
        weft.train(job, "run", model=plan, loss=loss, progress=False)
