"""A Python program as a site."""

import concurrent.futures
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch

import weft
from support import LONG, blobs, job, patients, python, table_job, wait_until, weights

X, Y = blobs()


def trained_on(rows, out, make_job=job, **options):
    with weft.Site(name="a", listen="127.0.0.1:0", trust=["home"], datasets={"rows": rows}) as site:
        settings = make_job(federation={"sites": [site.address], "patience": 1})
        return weights(weft.train(settings, out, progress=False, **options))


@pytest.mark.parametrize(
    "rows",
    [
        (X, Y),
        {"features": torch.tensor(X), "labels": Y.astype(np.int32), "tags": ["a"]},
        weft.Dataset(np.asfortranarray(X), Y),
        torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)),
        [{"features": x.tolist(), "label": int(y)} for x, y in zip(X, Y, strict=True)],
    ],
    ids=["arrays", "keys", "weft", "pytorch", "dicts"],
)
def test_rows_in_memory_train_as_their_files_do(rows):
    np.save("x.npy", X)
    np.save("y.npy", Y)
    assert trained_on(rows, "a") == trained_on({"features": "x.npy", "labels": Path("y.npy")}, "b")


def test_a_frame_trains_as_its_csv_file_does():
    patients().to_csv("patients.csv", index=False)
    of_file = trained_on({"table": "patients.csv"}, "file", table_job)
    assert trained_on(patients(), "frame", table_job) == of_file


def test_an_exception_in_a_dataset_stays_at_the_site(capfd):
    class Broken(torch.utils.data.Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, i):
            if i == 7:
                raise KeyError("a patient's name")
            return X[i], Y[i]

    with pytest.raises(weft.Error, match="owner's log") as raised:
        trained_on(Broken(), "run")
    assert "patient" not in str(raised.value) and "a patient's name" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ((X, Y[1:]), weft.Error, "119"),
        (iter([1]), TypeError, "__len__ and __getitem__"),
        ("rows.csv", TypeError, "is a str"),
        ([X, Y], TypeError, "as a tuple"),
        ([], weft.Error, "no rows"),
        ([(1, 2, 3)], weft.Error, "3 parts"),
        ({"rows": (X, Y), "trusts": ["hub"]}, weft.Error, 'did you mean "trust"'),
        ({"rows": (X, Y), "shard": {"index": 0, "count": 2}}, weft.Error, "shard is for files"),
    ],
)
def test_mistakes_in_a_dataset_are_named(rows, error, message):
    with pytest.raises(error, match=message):
        weft.Site(name="a", listen="127.0.0.1:0", datasets={"rows": rows})


def certificate(name, role):
    commands = [["issue", "--ca", "ca", name, "--role", role, "--out", "."]]
    for command in commands if Path("ca").exists() else [["init", "ca"], *commands]:
        with python("-m", "weft", "certs", *command) as process:
            assert process.wait(LONG) == 0, process.stderr.read()
    return {"ca": "ca/ca.pem", "cert": f"{name}.pem", "key": f"{name}.key"}


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_over_tls_a_job_waits_for_the_owner(decision):
    hub, north = certificate("hub", "coordinator"), certificate("north", "site")
    Path("site.toml").write_text(f"""
        listen = "127.0.0.1:0"
        state_dir = "state"
        tls = {{ ca = "{north["ca"]}", cert = "north.pem", key = "north.key" }}
    """)
    stop = threading.Event()
    with (
        weft.Site("site.toml", datasets={"rows": (X, Y)}) as site,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        with weft.Cluster() as plain, pytest.raises(weft.Error):
            plain.connect(site.address)
        settings = job(federation={"sites": [site.address]})
        running = pool.submit(weft.train, settings, "run", tls=hub, stop=stop)
        try:
            (request,) = wait_until(site.pending)
            assert (request.driver, request.authenticated, site.samples()) == ("hub", True, 0)
            getattr(site, decision)(request.id)
            if decision == "approve":
                assert running.result(LONG).rounds == 3 and site.samples() == 3 * len(X)
            else:
                assert "rejected" in str(running.exception(LONG)) and site.samples() == 0
        finally:
            stop.set()


def test_a_site_joins_replaces_its_rows_and_serves_metrics():
    with weft.Cluster() as cluster:
        address = cluster.listen("127.0.0.1:0")
        keys = {"join": address, "state_dir": "state", "metrics": "127.0.0.1:0"}
        with weft.Site(name="a", datasets={"d": X}, **keys) as site:
            assert cluster.wait_for(1, LONG) and not cluster.wait_for(2, 0)
            site.replace("d", X[:5])
            assert cluster.nodes()[0].list()[0].parts[0].shape == (5, 4)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            wait_until(site.drivers)
            with direct.open(f"http://{site.metrics_address}/readyz") as answer:
                assert answer.status == 200


def test_a_rule_beside_a_file_is_not_ignored():
    Path("site.toml").write_text('name = "a"\nlisten = "127.0.0.1:0"')
    with pytest.raises(TypeError, match="in the file"):
        weft.Site("site.toml", datasets={"d": {"rows": X, "min_rows": 50}})


def test_rows_are_joined_by_their_ids():
    Path("key").write_text("0123456789abcdef")
    with weft.Cluster() as cluster:
        nodes = []
        for name, ids in (("a", np.array([1, 2, 3])), ("b", np.array([3, 4, 1]))):
            rows = {"rows": ids * 1.0, "ids": ids, "release": "anything"}
            nodes.append((cluster.spawn(name, join_key_file="key", datasets={"d": rows}), "d"))
        ((a, b),) = weft.join(nodes)
        assert a.features.tolist() == b.features.tolist() and sorted(a.features.tolist()) == [1, 3]


def test_waiting_ends_when_a_gpu_has_failed(monkeypatch):
    assert weft._C._gpu_failure() is None
    monkeypatch.setattr(weft._C, "_gpu_failure", lambda: "CUDA failed")
    with weft.Site(name="a", listen="127.0.0.1:0") as site, pytest.raises(weft.Error, match="CUDA"):
        site.wait()
