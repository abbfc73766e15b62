"""Stages and replicas, against PyTorch in one process."""

import copy
import os
import signal
from pathlib import Path

import pytest
import torch

import support
import torch_models
import weft
from test_torch_models import assert_close, loss_arguments

COUPLED = (torch_models.mobilenet_v3, torch_models.unet_2d, torch_models.image_and_table)


def converted(case):
    inputs, labels = case.data(0)
    example = loss_arguments(case, inputs, labels, copy.deepcopy(case.model))
    return (
        weft.from_torch(case.model, (), inputs, case.free),
        weft.from_torch(case.loss, example, dynamic_shapes=case.free_in_loss),
    )


@pytest.fixture
def nodes():
    with weft.Cluster() as cluster:
        yield [cluster.spawn(f"n{i}") for i in range(6)]


@pytest.mark.parametrize(
    ("make", "stages"),
    [
        (torch_models.gpt2, ["transformer.h.1"]),
        (torch_models.llama, 3),
        (torch_models.distilbert, 2),
        (torch_models.unet_3d, 3),
        (torch_models.swin, 2),
        (torch_models.lstm, 2),
    ],
)
def test_steps_are_pytorchs(nodes, make, stages):
    torch.manual_seed(0)
    case = make()
    model = case.model
    count = 2 * (stages if isinstance(stages, int) else len(stages) + 1)
    options = {"lr": 0.01, "eps": 1e-3}
    layout = {"stages": stages, "replicas": 2, "microbatches": 2, "clip_norm": 0.5}
    trainer = weft.ParallelTrainer(
        nodes[:count], *converted(case), weft.optim.AdamW, **layout, **options
    )
    # Packing sorts the rows, and the analysis does not see that the sort is undone.
    assert len(trainer.warnings) == (1 if make is torch_models.lstm else 0)
    adamw = torch.optim.AdamW(model.parameters(), **options)
    for other, rows in [(0, 6), (1, 5), (0, 1)]:
        inputs, labels = ({k: v[:rows] for k, v in part.items()} for part in case.data(other))
        step = trainer.step(inputs, labels or None)
        adamw.zero_grad()
        loss = case.loss(*loss_arguments(case, inputs, labels, model.train()))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        adamw.step()
        assert step.loss == pytest.approx(loss.item(), abs=1e-4)
        assert step.gradient_norm == pytest.approx(norm.item(), rel=1e-3)
    assert_close(trainer.state_dict(), dict(model.state_dict()))


@pytest.mark.parametrize("make", COUPLED)
def test_batch_norm_and_a_cox_loss_are_announced(nodes, make):
    trainer = weft.ParallelTrainer(nodes[:2], *converted(make()), weft.optim.SGD, replicas=2)
    assert "couples the rows" in trainer.warnings[0]


def test_a_loss_module_may_have_class_weights(nodes):
    x, y = map(torch.from_numpy, support.blobs(7))
    net, loss = torch.nn.Linear(4, 2), torch.nn.CrossEntropyLoss(torch.tensor([0.2, 3.0]))
    plans = weft.from_torch(net, (x,)), weft.from_torch(loss, (net(x), y))
    trainer = weft.ParallelTrainer(nodes[:3], *plans, weft.optim.SGD, replicas=3)
    assert trainer.step(x, y).loss == pytest.approx(loss(net(x), y).item(), abs=1e-6)


def test_sigterm_ends_a_program_after_a_checkpoint():
    script = """if True:
        import numpy as np, weft
        weft.train({
            "model": {"input": [4], "layers": [{"type": "linear", "out": 2}]},
            "train": {"loss": "cross_entropy", "optimizer": {"type": "sgd"}, "steps": 10**8},
            "parallel": {"rounds": 1, "features": np.ones((8, 4), "f"), "labels": np.ones(8, int)},
        }, "run", trace="trace.json", progress=False)"""
    trace = Path("trace.json")
    with support.python("-c", script) as process:
        support.wait_until(lambda: trace.exists() and '"step 2"' in trace.read_text())
        process.terminate()
        assert process.wait(support.LONG) == -signal.SIGTERM
    assert Path("run/parts/latest").exists()


def test_a_job_takes_a_model_and_arrays():
    torch.manual_seed(0)
    case = torch_models.gpt2()
    model, loss = converted(case)
    inputs, _ = case.data(1)
    job = {
        "train": {"optimizer": {"type": "sgd", "lr": 0.1}, "batch": torch_models.ROWS},
        "parallel": {"rounds": 2, "stages": 2, "replicas": 2, "features": inputs},
    }
    run = weft.train(job, "run", model=model, loss=loss, progress=False)
    sgd = torch.optim.SGD(case.model.parameters(), 0.1)
    for _ in range(2):
        sgd.zero_grad()
        case.loss(*loss_arguments(case, inputs, {}, case.model.train())).backward()
        sgd.step()
    assert_close(run.state_dict(), dict(case.model.state_dict()))


def test_a_loop_recovers_from_a_lost_node():
    x, y = map(torch.from_numpy, support.blobs())
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 2))
    plans = weft.from_torch(net, (x,)), weft.from_torch(torch_models.classes, (net(x), y))
    command = ("-m", "weft", "node", "--name", "far", "--listen", "127.0.0.1:0")
    with weft.Cluster() as cluster, support.python(*command) as process:
        far = cluster.connect(process.stdout.readline().split()[-1])
        near, spare = cluster.spawn("near"), cluster.spawn("spare")
        with weft.ParallelTrainer([near, far], *plans, weft.optim.Adam, stages=2) as trainer:
            trainer.step(x, y)
            trainer.save("checkpoint")
            expected = [trainer.step(x, y).loss for _ in range(3)]
            os.kill(process.pid, signal.SIGKILL)
            with pytest.raises(weft.NodeLostError, match="far was lost") as caught:
                trainer.step(x, y)
            assert len(caught.value.report.missing) == 4
            trainer.recover([near, spare])
            assert [trainer.step(x, y).loss for _ in range(3)] == expected
            assert trainer.steps == 4
            assert set(trainer.evaluate(x, y)) == {"loss", "accuracy", "auc"}
        with pytest.raises(weft.Error, match="closed"):
            trainer.step(x, y)


def test_a_precision_is_checked_and_changes_nothing_on_the_cpu(nodes):
    x, y = torch.randn(4, 3), torch.tensor([0, 1, 1, 0])
    model = weft.from_torch(torch.nn.Linear(3, 2), (x,))
    loss = weft.from_torch(torch.nn.functional.cross_entropy, (torch.randn(4, 2), y))

    def second_loss(precision):
        trainer = weft.ParallelTrainer(nodes[:1], model, loss, weft.optim.SGD, precision=precision)
        return [trainer.step(x, y).loss for _ in range(2)][1]

    assert second_loss("bfloat16") == second_loss("float32")
    with pytest.raises(ValueError, match="float32, tf32, bfloat16, not 'half'"):
        second_loss("half")
