"""Runs variations of the demo's job through `weft train`."""

import argparse
import json
import statistics
import subprocess
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]

Job = dict[str, Any]


def add_weft_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weft", type=Path, default=ROOT / "build/bin/weft", help="the program")


def demo_job(rounds: int, steps: int | None) -> Job:
    """The demo without its evaluation. Without `steps`, a round is one epoch."""
    job = tomllib.loads((ROOT / "apps/examples/fashion.toml").read_text())
    del job["evaluate"]
    job["federation"]["rounds"] = rounds
    if steps is not None:
        job["train"].pop("epochs", None)
        job["train"]["steps"] = steps
    return job


def one_step_job(rows: int, learning_rate: float) -> Job:
    """One step of SGD for model.onnx, on all of x.npy and labels.npy."""
    return {
        "model": {"file": "model.onnx"},
        "train": {
            "dataset": "rows",
            "loss": "cross_entropy",
            "optimizer": {"type": "sgd", "lr": learning_rate},
            "batch": rows,
            "shuffle": False,
        },
        "federation": {"rounds": 1},
        "simulate": {"sites": 1, "features": "x.npy", "labels": "labels.npy"},
    }


def to_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {to_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def output_of(command: list[str | Path]) -> str:
    """Its standard output. Its log is shown only if it fails."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


def write_job(job: Job, folder: Path) -> Path:
    file = folder / "job.toml"
    file.write_text("".join(f"{key} = {to_toml(value)}\n" for key, value in job.items()))
    return file


def train(weft: Path, job: Job, folder: Path, *flags: str) -> Path:
    """Writes the job into `folder`, trains it, and returns the run's folder."""
    run = folder / "run"
    output_of([weft, "train", write_job(job, folder), "--out", run, *flags])
    return run


def round_seconds(run: Path) -> float:
    """The median time of a run's rounds, without the first."""
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return statistics.median(float(json.loads(line)["seconds"]) for line in lines[1:])
