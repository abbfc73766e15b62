"""weft.evaluate, and the test splits of Python sites."""

import struct
import zlib

import numpy as np
import pandas as pd
import pytest

import weft
from support import blobs, job, patients, python, simulate, table_job


def write_png(file, pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", *pixels.shape, 8, 0, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(np.uint8).tobytes() for line in pixels)
    chunks = [header, b"IDAT" + zlib.compress(lines), b"IEND"]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def measurements(_folder):
    x, y = blobs()
    columns = {"a": x[:, 0], "b": x[:, 1], "time": np.exp(-x[:, 0]), "dose": 50 * x[:, 1] + 7}
    return {"table": pd.DataFrame(columns | {"event": y, "large": (x[:, 2] > 0).astype(int)})}


def pictures(folder, with_masks=False):
    random = np.random.default_rng(0)
    for i in range(24):
        pixels = random.integers(0, 200, (4, 4)) + 20 * (i % 3)
        write_png(folder / "images" / ("" if with_masks else "abc"[i % 3]) / f"{i}.png", pixels)
        write_png(folder / "masks" / f"{i}.png", pixels > 120)
    return {"images": folder / "images"} | ({"masks": folder / "masks"} if with_masks else {})


def novel(folder):
    (folder / "novel.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 20)
    return {"text": folder / "novel.txt"}


def linear(out):
    return [{"type": "flatten"}, {"type": "linear", "out": out}]


COLUMNS = {"features": ["a", "b"]}
IMAGES = {"kind": "images", "size": 4, "channels": 1}
KINDS = {
    "labels": (measurements, COLUMNS | {"label": ["event", "large"]}, "bce_with_logits", linear(2)),
    "regression": (measurements, COLUMNS | {"label": ["time", "dose"]}, "mse", linear(2)),
    "survival": (
        measurements,
        COLUMNS | {"label": {"time": "time", "event": "event"}},
        "cox",
        linear(1),
    ),
    "images": (pictures, IMAGES, "cross_entropy", linear(3)),
    "masks": (
        lambda folder: pictures(folder, with_masks=True),
        IMAGES | {"masks": True},
        "cross_entropy",
        [{"type": "conv2d", "out": 2, "kernel": 1}],
    ),
    "text": (
        novel,
        {"kind": "text", "context": 8},
        "cross_entropy",
        [{"type": "embedding", "count": 28, "out": 28}],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_and_a_test_split_of_each_kind_give_the_metrics_of_the_run(kind, tmp_path):
    make, data, loss, layers = KINDS[kind]
    files = make(tmp_path)
    settings = job(
        data=data,
        model={"layers": layers},
        simulate=files | {"sites": 1, "in_process": True},
        evaluate=files,
    )
    settings["train"] |= {"loss": loss, "optimizer": {"type": "sgd", "lr": 0.1}}
    run = weft.train(settings, tmp_path / "run", progress=False)
    wanted = {key[5:]: own for key, own in run.metrics[-1].items() if key.startswith("test_")}
    wanted = {name: value for name, value in wanted.items() if not isinstance(value, list)}
    assert len(wanted) > 1

    rows, *masks = files.values()
    on_file = weft.evaluate(run, rows, format={"masks": masks[0]} if masks else None)
    dataset = files | {"test": files, "min_rows": 1, "trust": ["home"]}
    with weft.Site(name="a", listen="127.0.0.1:0", datasets={"rows": dataset}) as site:
        at_site = weft.evaluate(run, dataset="rows", sites=[site.address])
    assert at_site.to_dict()["all"]["on_test_split"]
    for result in (on_file, at_site):
        assert {name: own.value for name, own in result.metrics.items()} == pytest.approx(wanted)
    assert at_site.sites["a"] == on_file.metrics


def test_arrays_are_scored_by_a_run_a_plan_and_an_export(tmp_path):
    run = weft.train(job(simulate=simulate()), tmp_path / "run", progress=False)
    run.export(tmp_path / "model.onnx")
    x, y = blobs(seed=1)
    wanted = (run.predict(x).argmax(1) == y).mean()
    for model in (run, run.model, tmp_path / "model.onnx"):
        accuracy = weft.evaluate(model, x, y).metrics["accuracy"]
        assert accuracy.low < accuracy.value == pytest.approx(wanted)
    with pytest.raises(weft.Error, match="needs --labels"):
        weft.evaluate(run, x)
    with pytest.raises(TypeError, match="no option 'seperator'"):
        weft.evaluate(run, x, y, format={"seperator": ";"})
    with pytest.raises(TypeError, match="labels must be numbers"):
        weft.evaluate(run, x, y.astype(str).astype(object))


def test_a_lasting_coordinator_scores_the_best_round(tmp_path):
    settings = table_job(simulate={"sites": 2, "table": patients()}, evaluate={"holdout": 0.3})
    run = weft.train(settings, tmp_path / "run", progress=False)
    with pytest.raises(weft.Error, match=r"^[^/]*the frame[^/]*$"):
        weft.evaluate(run, patients().iloc[:, :1])
    with python("-m", "weft", "serve", "--listen", "127.0.0.1:0", "--state", "state") as hub:
        address = hub.stdout.readline().removeprefix("listening on ").strip()
        with weft.Site(name="a", join=address, trust=["home"], datasets={"rows": patients()}):
            result = weft.evaluate(run, dataset="rows", to=address, best=True)
    assert result.metrics["loss"] == weft.evaluate(run, patients(), best=True).metrics["loss"]
    assert "run/best.plan" in str(result)


def test_a_job_evaluates_on_a_split_in_memory_that_no_survey_sees(tmp_path):
    dataset = {"rows": patients(), "test": patients(60).assign(ward="nord")}
    with weft.Site(name="a", listen="127.0.0.1:0", trust=["home"], datasets={"rows": dataset}) as a:
        settings = table_job(federation={"sites": [a.address]}, evaluate={"test_split": True})
        run = weft.train(settings, tmp_path / "run", progress=False)
    assert (run.metrics[0]["samples"], run.metrics[0]["holdout_sites"][0]["rows"]) == (120, 60)
    assert "nord" not in (run.folder / "preparation.json").read_text()
    result = weft.evaluate(run, patients(), out=tmp_path / "scored")
    assert set(result.per_class) == {"ill", "well"}
    assert "Sensitivity" in str(result)
    assert weft.Evaluation.load(tmp_path / "scored").metrics == result.metrics
