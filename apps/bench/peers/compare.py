"""Runs weft-bench and its peers in turns, and prints how many times better Weft does.

A machine's speed drifts, so only the ratio within a pair counts. A row gives the median of those
ratios, and their range. The exit status is 1 if a row misses its goal.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import torch_step
from weft_job import ROOT, output_of

Figures = dict[str, float]
# From keys and the command line's options to at least those keys' figures.
Measure = Callable[[list[str], argparse.Namespace], Figures]


def figures_of(*command: str | Path) -> Figures:
    figures: Figures = json.loads(output_of(list(command)).splitlines()[-1])
    return figures


def script(name: str, *flags: str) -> Figures:
    return figures_of(sys.executable, Path(__file__).with_name(name), *flags)


def weft(keys: list[str], options: argparse.Namespace) -> Figures:
    flags = ["--seconds", str(options.seconds), *(["--cpu-time"] if options.cpu_time else [])]
    return figures_of(options.bench, "--json", *flags, *keys)


def pytorch(keys: list[str], options: argparse.Namespace) -> Figures:
    return {k: torch_step.step_microseconds(k, options.seconds, options.cpu_time) for k in keys}


def one_thread(keys: list[str], options: argparse.Namespace) -> Figures:
    return dict.fromkeys(keys, weft(["step_lenet_b64_us"], options)["step_lenet_b64_us"])


def torch_rpc(_keys: list[str], options: argparse.Namespace) -> Figures:
    return script("torch_rpc.py", f"--seconds={options.seconds}")


def torch_dist(_keys: list[str], _options: argparse.Namespace) -> Figures:
    return script("torch_parallel.py")


def flower(keys: list[str], _options: argparse.Namespace) -> Figures:
    if "short_round_ms" not in keys:
        return script("flower_fedavg.py", "--rounds=2")
    return {"short_round_ms": script("flower_fedavg.py", "--rounds=20", "--steps=1")["round_ms"]}


@dataclass
class Trial:
    """Keys that one run of the peer gives, each with the least ratio that Weft aims for."""

    peer: Measure
    goals: dict[str, float]


TRIALS = {
    "lenet": Trial(pytorch, {"step_lenet_b64_us": 1.8}),
    "mlp64": Trial(pytorch, {"step_mlp_b64_us": 1.5}),
    "mlp10": Trial(pytorch, {"step_mlp_b10_us": 3}),
    "small_cnn": Trial(pytorch, {"step_small_cnn_b64_us": 1}),
    "resnet18": Trial(pytorch, {"step_resnet18_b32_us": 1}),
    "lstm": Trial(pytorch, {"step_lstm_b32_us": 1}),
    "transformer": Trial(pytorch, {"step_transformer_b32_us": 1}),
    "predict": Trial(pytorch, {"predict_resnet18_256_us": 1}),
    "evaluate": Trial(pytorch, {"evaluate_resnet18_256_us": 1}),
    "threads": Trial(one_thread, {"step_lenet_b64_2threads_us": 1.6}),
    "remote": Trial(
        torch_rpc,
        {
            "round_trip_us": 2,
            "chained_op_us": 100,
            "transfer_64mib_mb_per_s": 1.2,
            "split_step_mlp_b64_us": 4,
        },
    ),
    "parallel": Trial(
        torch_dist, {"gpt_step_ms": 1, "gpt_pipeline_2_ms": 1.2, "gpt_replicas_2_ms": 1.1}
    ),
    "round": Trial(flower, {"round_ms": 1.8, "client_peak_mib": 6}),
    "short_round": Trial(flower, {"short_round_ms": 2.5}),
}
GROUPS = {"steps": [name for name, trial in TRIALS.items() if trial.peer is pytorch]}


def print_row(key: str, trial: Trial, pairs: list[tuple[float, float]]) -> bool:
    """Says whether the key meets its goal."""
    ratios = [ours / theirs if key.endswith("_per_s") else theirs / ours for theirs, ours in pairs]
    theirs, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio, goal = statistics.median(ratios), trial.goals[key]
    print(
        f"{key:27} {ours:12,.1f} {theirs:12,.1f} {trial.peer.__name__:11}"
        f" {ratio:6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        f"  goal {goal:g}x{'' if ratio >= goal else ', missed'}",
        flush=True,
    )
    return ratio >= goal


def compare(name: str, options: argparse.Namespace) -> bool:
    trial = TRIALS[name]
    keys = list(trial.goals)
    turns = [(trial.peer(keys, options), weft(keys, options)) for _ in range(options.pairs)]
    met = [print_row(k, trial, [(theirs[k], ours[k]) for theirs, ours in turns]) for k in keys]
    return all(met)


def main() -> None:
    known = ", ".join([*TRIALS, *GROUPS])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"of {known} (default: all)")
    parser.add_argument("--pairs", type=int, default=5, help="turns for each (default: 5)")
    parser.add_argument("--seconds", type=float, default=0.7, help="of a turn (default: 0.7)")
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="time steps by the time on a processor, for a busy machine",
    )
    parser.add_argument("--bench", type=Path, default=ROOT / "build/bin/weft-bench")
    options = parser.parse_args()
    names = [name for given in options.trials or TRIALS for name in GROUPS.get(given, [given])]
    if unknown := [name for name in names if name not in TRIALS]:
        parser.error(f"there is no trial {unknown[0]}; there are {known}")
    if options.pairs < 1:
        parser.error("--pairs must be at least 1")
    if options.cpu_time and not set(names) <= set(GROUPS["steps"]):
        parser.error("--cpu-time is only for steps, which have one thread")

    print(f"{'key':27} {'Weft':>12} {'peer':>12}", flush=True)
    met = []
    for name in names:
        # In a process of its own, since the heap that one model leaves can slow PyTorch's next.
        with ProcessPoolExecutor(1, get_context("fork")) as process:
            met.append(process.submit(compare, name, options).result())
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
