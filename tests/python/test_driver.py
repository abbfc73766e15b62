"""A Python program as a driver: nodes, modules, optimisers, waits and exit."""

import base64
import contextlib
import os
import re
import signal
import threading

import numpy as np
import pytest
import torch

import weft
from support import LONG, blobs, python, wait_until


@pytest.fixture
def cluster():
    with weft.Cluster() as cluster:
        yield cluster


def network():
    """A PyTorch model with a batch norm, a tied weight and a frozen one, and its plan."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4, bias=False)]
    model = torch.nn.Sequential(*layers)
    model[2].weight = model[0].weight
    model[0].bias.requires_grad = False
    w = {n: weft.parameter(n, weft.tensor(p), p.requires_grad) for n, p in model.named_parameters()}
    w |= {name: weft.buffer(name, weft.tensor(value)) for name, value in model.named_buffers()}
    w["2.weight"] = w["0.weight"]

    def forward(x):
        x = weft.linear(x, w["0.weight"], w["0.bias"])
        norm = [w["1." + name] for name in ("running_mean", "running_var", "weight", "bias")]
        if weft.traces_training():
            w["1.num_batches_tracked"].add_(1)
        return weft.linear(weft.batch_norm(x, *norm, weft.traces_training()), w["2.weight"])

    return model, weft.trace(forward, [weft.Port("x", [weft.batch, 4])], state=w)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
        ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
def test_a_plan_trains_on_a_node_as_in_pytorch(cluster, name, options):
    x, y = blobs(16)
    model, plan = network()
    node = cluster.spawn("alice")
    module = weft.PlanModule(plan).to(node)
    assert {name: (p.requires_grad, p.device) for name, p in module.named_parameters()} == {
        name: (p.requires_grad, node) for name, p in model.named_parameters()
    }
    ours = getattr(weft.optim, name)(module.parameters(), **options)
    theirs = getattr(torch.optim, name)(model.parameters(), **options)
    for _ in range(3):
        ours.zero_grad()
        output = module(weft.tensor(x, device=node)).to("home")
        assert weft.cross_entropy(output, weft.tensor(y)).backward().nodes == ["alice", "home"]
        weft.optim.clip_grad_norm_(module.parameters(), 0.5)
        ours.step()
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.tensor(x)), torch.tensor(y)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        theirs.step()
    torch.testing.assert_close(module.state_dict(), model.state_dict())
    expected = model.eval()(torch.tensor(x))
    torch.testing.assert_close(torch.from_dlpack(module.plan()(x)), expected)
    torch.testing.assert_close(torch.from_dlpack(module.eval().to("cpu")(x)), expected)
    module.load_state_dict(plan.state_dict())
    assert module(x=x).tolist() == plan(x).tolist()


def test_dropout_in_a_plan_differs_by_call_and_follows_the_seed():
    port = weft.Port("x", [weft.batch])
    module = weft.PlanModule(
        weft.trace(lambda x: weft.dropout(x, 0.5, weft.traces_training()), [port])
    )
    weft.manual_seed(1)
    first, second = (module(weft.ones(64)).tolist() for _ in range(2))
    weft.manual_seed(1)
    assert module(weft.ones(64)).tolist() == first != second and set(first) == {0, 2}
    assert module.eval()(weft.ones(2)).tolist() == [1, 1]


def test_mistakes_are_named(cluster):
    model, plan = network()
    node = cluster.spawn("alice")
    with pytest.raises(
        weft.Error, match="module is on alice, and an input is on home.*test_driver"
    ):
        weft.PlanModule(plan).to(node)(weft.ones(2, 4))
    with pytest.raises(weft.Error, match="0.bias"):
        weft.PlanModule(plan).load_state_dict({"0.weight": np.ones((4, 4), np.float32)})
    with pytest.raises(TypeError, match="PlanModule"):
        weft.optim.SGD(model.parameters())
    with pytest.raises(weft.Error, match="gpu"):
        weft.ones(1).to("gpu")
    kept = weft.ones(2, device=node)
    cluster.close()
    with pytest.raises(weft.Error, match="alice was lost"):
        kept.numpy()
    with pytest.raises(weft.Error, match="closed"):
        cluster.nodes()


def test_published_rows_stay_on_their_node(cluster):
    x, y = blobs(10)
    open_rows = {"rows": (x, y), "release": "anything", "tags": ["open"]}
    node = cluster.spawn("alice", datasets={"a": open_rows, "b": (x, y)}, tensors={"t": x[0]})
    assert [(n.name, listing.name) for n, listing in cluster.find("open")] == [("alice", "a")]
    batches = list(weft.DataLoader(node.dataset("a"), batch_size=4, shuffle=False))
    assert [(len(batch), batch.device) for batch in batches] == [(4, node), (4, node), (2, node)]
    np.testing.assert_array_equal(batches[2].features, x[8:])
    np.testing.assert_array_equal(node.tensor("t"), x[0])
    with pytest.raises(weft.Error, match="release"):
        node.dataset("b").features.numpy()


def test_a_served_model_learns_on_its_node(cluster):
    w = weft.parameter("w", weft.ones(1))
    plan = weft.trace(lambda x: x * w, [weft.Port("x", [weft.batch, 1])])
    served = {"file": plan, "optimizer": {"type": "sgd", "lr": 0.25}}
    remote = weft.RemoteModule(cluster.spawn("alice", models={"m": served}), "m")
    assert remote(weft.ones(1, 1)).sum().backward().ok
    assert remote(weft.ones(1, 1)).item() == 0.75


def test_a_notebook_shows_the_report_as_a_picture(monkeypatch):
    a = weft.parameter("<b>", weft.ones(1))
    report = (a.detach() * weft.parameter("c", weft.ones(1))).backward()
    page = report._repr_html_()
    picture = base64.b64decode(re.search(r'base64,([^"]*)"', page)[1]).decode()
    assert "<svg" in picture and "&lt;b&gt;" in picture and "<b>" not in page
    monkeypatch.setenv("PATH", "")
    assert "Install Graphviz" in report._repr_html_()


@contextlib.contextmanager
def ctrl_c_soon():
    # If the wait held the GIL, the timer's thread could not run.
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        yield
    timer.join()


def test_every_wait_for_a_silent_node_can_be_interrupted(cluster):
    with python("-m", "weft", "node", "--name", "slow", "--listen", "127.0.0.1:0") as process:
        address = process.stdout.readline().split()[-1]
        node = cluster.connect(address)
        w = weft.parameter("w", weft.ones(2, device=node))
        at_home = weft.parameter("at_home", weft.ones(2))
        waits = [
            w.numpy,
            node.sync,
            node.list,
            cluster.sync,
            (w * w).sum().backward,
            (w * at_home.to(node)).sum().backward,
            lambda: cluster.wait_for(2),
            lambda: cluster.connect(address),
        ]
        node.sync()
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        for wait in waits:
            with ctrl_c_soon():
                wait()
        process.send_signal(signal.SIGCONT)
        # The interrupted passes added nothing, and the node still works.
        assert w.grad is None and at_home.grad is None
        (w * 3).sum().backward()
        assert w.grad.tolist() == [3, 3]
        waits.clear()
        wait_until(lambda: node.holdings()["tensors"] == 2)


def test_a_program_exits_cleanly_while_its_threads_are_busy():
    script = """
import threading, weft, support
x, y = support.blobs()
class Rows:
    def __len__(self): return len(x)
    def __getitem__(self, i): return x[i], y[i]
site = weft.Site(name="a", listen="127.0.0.1:0", trust=["home"], datasets={"rows": Rows()})
node = weft.Cluster().spawn("b")
kept, started = weft.ones(2, device=node), threading.Event()
def compute():
    while True: weft.ones(64, 64) @ weft.ones(64, 64)
def train():
    settings = support.job(10**6, federation={"sites": [site.address]})
    weft.train(settings, "run", on_round=lambda metrics: started.set(), progress=False)
for work in (compute, train): threading.Thread(target=work, daemon=True).start()
started.wait()
"""
    with python("-c", script) as process:
        assert process.communicate(timeout=LONG) == ("", "") and process.returncode == 0


def test_a_converted_model_trains_on_a_node(cluster):
    import transformers

    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 8, "vocab_size": 11, "n_positions": 8}
    without_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "use_cache": False}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **without_dropout))
    ids = torch.randint(11, (3, 5))
    node = cluster.spawn("alice")
    module = weft.PlanModule(weft.from_torch(model, (ids,))).to(node)
    assert module(input_ids=weft.tensor(ids, device=node)).sin().sum().backward().ok
    weft.optim.SGD(module.parameters(), lr=0.01).step()
    model(ids).logits.sin().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    torch.testing.assert_close(module.state_dict(), model.state_dict(), atol=1e-4, rtol=1e-4)
