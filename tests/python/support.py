"""Data, jobs and processes for the tests."""

import contextlib
import subprocess
import sys
import time

import numpy as np
import pandas as pd

LONG = 60  # Seconds. No test takes this long unless it fails.


def blobs(rows=120, seed=0):
    """Four features, and two classes that the first two decide."""
    x = np.random.default_rng(seed).standard_normal((rows, 4), np.float32)
    return x, (x[:, 0] + x[:, 1] > 0).astype(np.int64)


def patients(rows=120):
    x, y = blobs(rows)
    frame = pd.DataFrame(
        {
            "age": x[:, 0].astype(float) * 10 + 50,
            "dose, mg": x[:, 1],
            "ward": pd.Categorical(np.where(x[:, 2] > 0, 'the "east"', "süd")),
            "visits": pd.array(np.arange(rows) % 7, "Int64"),
            "outcome": np.where(y, "well", "ill"),
        },
        index=np.arange(rows)[::-1] * 3,
    )
    frame.loc[frame.index[::9], ["visits", "ward"]] = None
    return frame


def job(rounds=3, **tables):
    """A linear classifier of `blobs`. It has no sites unless `tables` gives it some."""
    return {
        "model": {"input": [4], "layers": [{"type": "linear", "out": 2}]},
        "train": {
            "dataset": "rows",
            "loss": "cross_entropy",
            "optimizer": {"type": "sgd", "lr": 0.5},
            "batch": 16,
        },
        **tables,
        "federation": {"rounds": rounds, **tables.get("federation", {})},
    }


def table_job(**tables):
    return job(
        data={"label": "outcome"}, model={"layers": [{"type": "linear", "out": 2}]}, **tables
    )


def simulate(in_process=True):
    x, y = blobs()
    return {"sites": 2, "features": x, "labels": y, "in_process": in_process}


def weights(run):
    return {name: value.tolist() for name, value in run.model.weights().items()}


def wait_until(condition):
    deadline = time.monotonic() + LONG
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@contextlib.contextmanager
def python(*arguments, **options):
    """Runs Python, and kills it if it outlasts the block."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()
