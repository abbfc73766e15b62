"""DiLoCo from a job, against PyTorch's optimisers, and across a resume."""

import copy

import numpy as np
import pytest
import torch

import weft
from support import blobs, job, simulate, weights

BATCH = 16


def adamw_job(rounds, in_process=True, **federation):
    sites = {**simulate(in_process), "partition": "contiguous"}
    settings = job(rounds, federation=federation, simulate=sites)
    settings["train"].update(optimizer={"type": "adamw", "lr": 0.02}, batch=BATCH, shuffle=False)
    return settings


def test_diloco_is_adamw_inside_and_nesterov_sgd_outside():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    x, y = map(torch.tensor, blobs())
    settings = adamw_job(5, strategy="diloco")
    del settings["model"]
    run = weft.train(settings, "run", model=weft.from_torch(model, (x,)))

    outer = torch.optim.SGD(model.parameters(), lr=0.7, momentum=0.9, nesterov=True)
    sites = [copy.deepcopy(model) for _ in range(2)]
    inners = [torch.optim.AdamW(site.parameters(), lr=0.02) for site in sites]
    for _ in range(5):
        for site, inner, rows, labels in zip(sites, inners, x.chunk(2), y.chunk(2), strict=True):
            site.load_state_dict(model.state_dict())
            for features, wanted in zip(rows.split(BATCH), labels.split(BATCH), strict=True):
                inner.zero_grad()
                torch.nn.functional.cross_entropy(site(features), wanted).backward()
                inner.step()
        for name, parameter in model.named_parameters():
            mean = sum(site.get_parameter(name) for site in sites) / 2
            parameter.grad = (parameter - mean).detach()
        outer.step()

    for name, value in model.state_dict().items():
        np.testing.assert_allclose(run.state_dict()[name], value, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("federation", "in_process"),
    [
        ({"strategy": {"type": "diloco", "lr": 0.5}, "secure_aggregation": True}, False),
        ({"keep_optimizer_state": True, "compression": "int8"}, True),
    ],
)
def test_simulated_sites_resume_to_the_same_bits(federation, in_process):
    weft.train(adamw_job(2, in_process, **federation), "run")
    resumed = weft.train(adamw_job(4, in_process, **federation), "run", resume=True)
    assert weights(resumed) == weights(weft.train(adamw_job(4, **federation), "unbroken"))
    reset = adamw_job(4, **{**federation, "keep_optimizer_state": False})
    assert weights(resumed) != weights(weft.train(reset, "reset"))
