"""weft.train, and the run that it returns."""

import json
import os
import pty
import signal
import subprocess
import termios
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch

import weft
from support import LONG, blobs, job, patients, python, simulate, table_job, weights


def linear_plan():
    w = weft.parameter("weight", weft.zeros(2, 4))
    b = weft.parameter("bias", weft.zeros(2))
    return weft.trace(lambda x: weft.linear(x, w, b), [weft.Port("x", [weft.batch, 4])])


def loss_plan(scale=1.0):
    ports = [weft.Port("output", [weft.batch, 2]), weft.Port("y", [weft.batch], weft.int64)]
    return weft.trace(lambda output, y: weft.cross_entropy(output, y) * scale, ports)


def test_a_dict_gives_the_bits_of_the_command_on_a_file():
    x, y = blobs()
    np.save("x.npy", x)
    np.save("y.npy", y)
    Path("job.toml").write_text("""
        model = { input = [4], layers = [{ type = "linear", out = 2 }] }
        federation = { rounds = 3 }
        simulate = { sites = 2, features = "x.npy", labels = "y.npy" }
        [train]
        dataset = "rows"
        loss = "cross_entropy"
        optimizer = { type = "sgd", lr = 0.5 }
        batch = 16
    """)
    with python("-m", "weft", "train", "job.toml", "--out", "command") as command:
        assert command.wait(LONG) == 0, command.stderr.read()
    seen = []
    run = weft.train(job(simulate=simulate(in_process=False)), "dict", on_round=seen.append)
    assert weights(run) == weights(weft.Run("command")) == weights(weft.train("job.toml", "file"))
    lines = Path("dict/metrics.jsonl").read_text().splitlines()
    assert seen == run.metrics == [json.loads(line) for line in lines] and run.rounds == 3
    assert (run.predict(x).argmax(1) == y).mean() > 0.9


def test_a_model_and_a_loss_in_memory_train_and_load_into_pytorch():
    x, y = blobs()
    settings = job(simulate=simulate(), evaluate={"features": torch.tensor(x), "labels": y})
    named = weft.train(settings, "named", model=linear_plan())
    del settings["model"], settings["train"]["loss"]
    settings["train"]["optimizer"]["lr"] /= 2
    run = weft.train(settings, "own", model=linear_plan(), loss=loss_plan(2.0))
    assert weights(run) == weights(named)
    model = torch.nn.Linear(4, 2)
    model.load_state_dict(run.state_dict(best=True))
    np.testing.assert_allclose(model(torch.tensor(x)).detach(), run.predict({"x": x}), atol=1e-5)


@pytest.mark.parametrize("how", ["stop", "exception", "interrupt"])
def test_a_stopped_run_resumes_to_the_same_bits(how):
    settings, plans = job(5, simulate=simulate()), {"model": linear_plan(), "loss": loss_plan()}
    stop = threading.Event()

    def on_round(metrics):
        if metrics["round"] == 2:
            {"stop": stop.set, "exception": lambda: 1 / 0, "interrupt": interrupt}[how]()

    def interrupt():
        signal.raise_signal(signal.SIGINT)

    try:
        weft.train(settings, "broken", on_round=on_round, stop=stop, **plans)
        ended_by = "stop"
    except ZeroDivisionError:
        ended_by = "exception"
    except KeyboardInterrupt:
        ended_by = "interrupt"
    assert ended_by == how and weft.Run("broken").rounds == 2
    with pytest.raises(weft.Error, match="resume"):
        weft.train(settings, "broken", **plans)
    with pytest.raises(weft.Error, match="cannot resume"):
        weft.train(settings, "broken", resume=True, model=linear_plan(), loss=loss_plan(3.0))
    resumed = weft.train(settings, "broken", resume=True, **plans)
    assert resumed.rounds == 5
    assert weights(resumed) == weights(weft.train(settings, "whole", **plans))


def test_a_frame_trains_and_predicts_as_its_csv_file():
    frame = patients()
    frame.to_csv("patients.csv", index=False)
    run = weft.train(table_job(simulate={"sites": 2, "table": frame}), "frame")
    of_file = weft.train(table_job(simulate={"sites": 2, "table": Path("patients.csv")}), "file")
    assert weights(run) == weights(of_file) and run.classes == ["ill", "well"]
    predicted = run.predict(frame.drop(columns="outcome"))
    assert (predicted["prediction"] == frame["outcome"]).mean() > 0.9
    assert predicted["p(well)"].tolist() == run.predict("patients.csv")["p(well)"].tolist()
    # An array would skip the scaling of the columns.
    with pytest.raises(weft.Error, match="trained on raw data"):
        run.predict(np.zeros((1, 2), np.float32))


def test_a_regression_predicts_numbers_in_the_labels_unit():
    frame = patients().assign(outcome=lambda rows: 3 * rows["age"])
    settings = table_job(simulate={"sites": 1, "table": frame, "in_process": True})
    settings["model"]["layers"][0]["out"] = 1
    settings["train"] |= {"loss": "mse", "optimizer": {"type": "sgd", "lr": 0.1}, "epochs": 5}
    predicted = weft.train(settings, "run").predict(frame)["prediction"]
    np.testing.assert_allclose(predicted, frame["outcome"], rtol=0.01)


def test_texts_in_a_frame_train_and_a_list_of_texts_is_predicted():
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({"[PAD]": 0, "[UNK]": 1, "good": 2, "bad": 3})
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.save("tokenizer.json")
    texts = ['so "good",\nreally', "bad\r", "good good", "very bad"]
    frame = pd.DataFrame({"sentence": texts * 8, "mood": ["up", "down"] * 16})
    table = weft.parameter("table", weft.zeros(4, 2))
    ids = weft.Port("input_ids", [weft.batch, weft.free_length("length")], weft.int64)
    plan = weft.trace(lambda ids: weft.embedding(ids, table, padding_idx=0).sum(1), [ids])
    data = {"text": "sentence", "label": "mood", "tokenizer": "tokenizer.json"}
    settings = job(data=data, simulate={"sites": 2, "table": frame, "in_process": True})
    run = weft.train(settings, "run", model=plan)
    predicted = run.predict(["bad", "", "good\n!"])["prediction"]
    assert predicted.fillna("none").tolist() == ["down", "none", "up"]
    assert run.predict(frame["sentence"])["prediction"].equals(frame["mood"])
    run.predict(frame, out="moods.csv")
    assert pd.read_csv("moods.csv")["prediction"].equals(frame["mood"])


@pytest.mark.parametrize("classes", [("-ve", "=ve"), (-1, 1), (False, True), ("None", "some")])
def test_a_predicted_class_equals_the_frames_own(classes):
    frame = patients().assign(outcome=np.array(classes)[blobs()[1]])
    run = weft.train(table_job(simulate={"sites": 1, "table": frame, "in_process": True}), "run")
    assert (run.predict(frame)["prediction"] == frame["outcome"]).mean() > 0.9


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"sed": 1}, weft.Error, 'the job: unknown key "sed"; did you mean "seed"'),
        ({"federation": {"rounds": 0}}, weft.Error, "the job: federation.rounds must be at least"),
        ({"seed": 'a"\n\x7f\\\U0001f600'}, weft.Error, "seed must be an integer, not the text"),
        ({"seed": np.float32("nan")}, weft.Error, "seed must be an integer, not nan"),
        ({"model": torch.nn.Linear(4, 2)}, TypeError, "model cannot be a Linear; give a model as"),
        ({"simulate": {"sites": 1, "features": "x", "labels": "y"}}, weft.Error, "No such file"),
    ],
)
def test_a_mistake_in_a_dict_names_its_key(change, error, message):
    with pytest.raises(error, match=message):
        weft.train(job(simulate=simulate()) | change, "run")


def test_a_pytorch_module_is_not_taken_for_a_plan():
    with pytest.raises(TypeError, match="from_torch"):
        weft.train(job(), "run", model=torch.nn.Linear(4, 2))


def test_ctrl_c_ends_a_run_and_its_sites():
    script = """
import os, weft
from support import job, simulate
def on_round(metrics):
    print(open(f"/proc/self/task/{os.getpid()}/children").read(), flush=True)
settings = job(2, simulate=simulate(in_process=False))
weft.train(settings, "run", progress=False)
settings["federation"]["rounds"] = 1000000
weft.train(settings, "run", resume=True, on_round=on_round, progress=False)
"""
    with python("-c", script) as process:
        sites = process.stdout.readline().split()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=LONG)
    assert process.returncode == -signal.SIGINT and "resume=True continues" in errors
    assert len(sites) == 2 and not any(Path("/proc", site).exists() for site in sites)
    assert weft.Run("run").rounds >= 3


def test_ctrl_c_ends_the_wait_for_sites():
    script = """
import weft, support
weft.train(support.job(federation={"sites": 2}), "run", listen="127.0.0.1:0")
"""
    with python("-c", script) as process:
        assert "127.0.0.1" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(LONG) == -signal.SIGINT


def test_a_terminal_gets_a_bar_and_nothing_imports_pytorch():
    script = """
import sys, weft, support
run = weft.train(support.job(simulate=support.simulate()), "run")
assert "torch" not in sys.modules and isinstance(run.state_dict()["0.bias"], weft.Tensor)
import torch  # After Weft, it must still get the C++ library that it was built for.
assert isinstance(run.state_dict()["0.bias"], torch.Tensor)
"""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with python("-c", script, stderr=terminal, stdout=subprocess.DEVNULL) as process:
        assert process.wait(LONG) == 0
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "\rround 3/3: 100%|" in shown and "train_loss" in shown


def test_a_log_gets_lines(capsys):
    weft.train(job(simulate=simulate()), "shown")
    shown = capsys.readouterr().err
    assert "round 3/3  train_loss 0." in shown and "\r" not in shown
    weft.train(job(simulate=simulate()), "silent", progress=False)
    assert capsys.readouterr() == ("", "")


def test_lora_on_a_model_in_memory_is_merged_for_pytorch():
    x, _ = blobs()
    model = torch.nn.Sequential(torch.nn.Linear(4, 2))
    w = [weft.parameter(name, weft.tensor(value)) for name, value in model.named_parameters()]
    plan = weft.trace(lambda x: weft.linear(x, *w), [weft.Port("x", [weft.batch, 4])])
    settings = job(simulate=simulate(), model={"lora": {"rank": 2, "targets": ["0"]}})
    run = weft.train(settings, "run", model=plan)
    assert not np.allclose(run.predict(x), plan(x), atol=0.1)
    model.load_state_dict(run.state_dict())
    np.testing.assert_allclose(model(torch.tensor(x)).detach(), run.predict(x), atol=1e-5)
    run.export("merged.plan")
    run.export("apart.plan", merge=False)
    assert [len(weft.load_model(f).weights()) for f in ("merged.plan", "apart.plan")] == [2, 4]
    run.export("adapter/")
    assert Path("adapter/adapter_config.json").exists()


def test_set_overrides_keys_of_a_job():
    x, y = blobs()
    changes = {
        "train.optimizer.lr": 0.1,
        "train.batch": None,
        "federation.strategy": "fedavgm",
        "federation.strategy.momentum": 0.5,
        "simulate.features": 2 * x,
    }
    changed = weft.train(job(simulate=simulate()), "set", set=changes)
    edited = job(
        simulate=simulate() | {"features": 2 * x, "labels": y},
        federation={"strategy": {"type": "fedavgm", "momentum": 0.5}},
    )
    edited["train"] |= {"optimizer": {"type": "sgd", "lr": 0.1}, "batch": None}
    assert weights(changed) == weights(weft.train(edited, "edited"))


def test_a_sweep_of_a_plan_reports_each_run_and_resumes():
    def sweep(seeds):
        seen = []
        settings = job(
            rounds=2,
            simulate=simulate(),
            evaluate={"holdout": 0.3, "baselines": True},
            sweep={"seeds": seeds, "variants": {"slow": {"train": {"optimizer": {"lr": 0.01}}}}},
        )
        run = weft.train(settings, "run", model=linear_plan(), on_round=seen.append, resume=True)
        return run, seen

    _, first = sweep(1)
    run, second = sweep(2)
    assert [line["run"] for line in first + second] == [f"runs/slow/seed-{n}" for n in (0, 0, 1, 1)]
    assert [row["model"] for row in run.comparison] == ["federated", "alone", "pooled"]
    mean = (first[-1]["holdout_loss"] + second[-1]["holdout_loss"]) / 2
    assert run.comparison[0]["last"]["holdout_loss"]["mean"] == pytest.approx(mean)
