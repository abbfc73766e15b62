"""Hand-written loops over nodes: backward_async, saved state and restoring."""

import collections

import pytest
import torch

import weft
from support import blobs


def stage(name, inputs, outputs):
    w = weft.parameter(name, weft.randn(outputs, inputs))
    return weft.PlanModule(
        weft.trace(
            lambda x: weft.linear(weft.dropout(x, 0.2, weft.traces_training()), w),
            [weft.Port("x", [weft.batch, inputs])],
        )
    )


class Loop:
    def __init__(self, first, second):
        weft.manual_seed(1)
        self.lower = stage("w", 4, 5).to(first)
        self.upper = stage("w", 5, 2).to(second)
        self.parameters = self.lower.parameters() + self.upper.parameters()
        self.adam = weft.optim.Adam(self.parameters, lr=0.05)

    def loss(self, seed, offset=0):
        x, y = blobs(8, seed)
        first, second = (p.device for p in self.parameters)
        output = self.upper(self.lower(weft.tensor(x).to(first)).to(second))
        return weft.cross_entropy(output, weft.tensor(y + offset).to(second))

    def step(self, number, blocking=False):
        self.adam.zero_grad()
        passes = collections.deque()
        for i in range(4):
            loss = self.loss(4 * number + i)
            if blocking:
                loss.backward()
                continue
            passes.append(loss.backward_async(strict=True))
            if len(passes) == 2:
                assert passes.popleft().wait().ok
        self.adam.step()

    def values(self):
        return [p.tolist() for p in self.parameters]


@pytest.mark.parametrize("moves_first", [False, True])
def test_a_restored_loop_ends_with_the_bits_of_an_unbroken_one(tmp_path, moves_first):
    unbroken = Loop("home", "home")
    for number in range(4):
        unbroken.step(number, blocking=True)

    with weft.Cluster() as cluster, weft.Site(name="bob", listen="127.0.0.1:0") as bob:
        loop = Loop(cluster.spawn("alice"), cluster.connect(bob.address))
        loop.step(0)
        lower, upper, random = (
            loop.lower.state_dict(),
            loop.upper.state_dict(),
            weft.get_rng_state(),
        )
        weft.save_weights(tmp_path / "adam.safetensors", loop.adam.state_dict())
        loop.step(1)
        bob.close()
        with pytest.raises(weft.Error, match="bob was lost"):
            loop.step(2)

        carol = cluster.spawn("carol")
        if moves_first:
            loop.upper.to(carol).load_state_dict(upper)
        else:
            loop.upper.load_state_dict(upper, carol)
        loop.lower.load_state_dict(lower)
        loop.adam.load_state_dict(weft.load_weights(tmp_path / "adam.safetensors"))
        weft.set_rng_state(random)
        for number in range(1, 4):
            loop.step(number)
        assert loop.values() == unbroken.values()


def test_a_failed_pass_raises_from_its_future_or_from_the_step():
    with weft.Cluster() as cluster:
        loop = Loop(cluster.spawn("alice"), cluster.spawn("bob"))
        failed, good = loop.loss(0, offset=9).backward_async(), loop.loss(1).backward_async()
        assert good.wait().ok
        with pytest.raises(weft.BackwardError, match="changed no gradient"):
            failed.wait()
        assert failed.done()
        loop.adam.step()

        loop.adam.zero_grad()
        loop.loss(0, offset=9).backward_async()
        with pytest.raises(weft.BackwardError, match="lack a pass of backward_async"):
            loop.adam.step()


def test_the_moments_are_those_of_pytorch():
    theirs = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
    ours = weft.parameter("w", weft.tensor(theirs))
    optimizers = torch.optim.AdamW([theirs], lr=0.1), weft.optim.AdamW([ours], lr=0.1)
    fresh = optimizers[1].state_dict()
    for w, optimizer in zip((theirs, ours), optimizers, strict=True):
        for _ in range(3):
            optimizer.zero_grad()
            (w * w).sum().backward()
            optimizer.step()

    state = optimizers[1].state_dict()
    for name, expected in optimizers[0].state_dict()["state"][0].items():
        torch.testing.assert_close(state[f"state.w.{name}"], expected, check_dtype=False)
    optimizers[1].load_state_dict(fresh)
    assert optimizers[1].state_dict()["state.w.step"] == 0
    with pytest.raises(weft.Error, match="state of AdamW"):
        weft.optim.SGD([ours]).load_state_dict(state)
