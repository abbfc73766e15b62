"""Runs weft-bench and its peers in turns, and prints how many times better Weft does.

A machine's speed drifts, so only the ratio within a pair counts. A row gives the median of those
ratios, and their range. The exit status is 1 if a row misses its goal.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import torch_real_step
import torch_step
from real_models import make_case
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
    return figures_of(options.bench, "--json", "--models", options.models, *flags, *keys)


def pytorch(keys: list[str], options: argparse.Namespace) -> Figures:
    return {k: torch_step.step_microseconds(k, options.seconds, options.cpu_time) for k in keys}


def torch_real(keys: list[str], options: argparse.Namespace) -> Figures:
    name = keys[0].removeprefix("step_").removesuffix("_us")
    epoch, steps = torch_real_step.fastest_epoch(name, options.sst2, not options.eager)
    clock = time.process_time if options.cpu_time else time.perf_counter
    return {keys[0]: 1e6 * torch_step.median_seconds(epoch, options.seconds, clock) / steps}


def torch_memory(_keys: list[str], _options: argparse.Namespace) -> Figures:
    return script("torch_real_step.py")


def one_thread(keys: list[str], options: argparse.Namespace) -> Figures:
    alone = {key: key.replace("_2threads", "") for key in keys}
    figures = weft(list(alone.values()), options)
    return {key: figures[alone[key]] for key in keys}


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
    model: str | None = None  # The one of real_models.py that Weft must import first.


REAL_GOALS = {
    "mobilenet_v2": 1.3,
    "gpt_256": 1.2,
    "gpt_1024": 1.3,
    "lora": 1.2,
    "sst2": 1.8,
    "unet_2d": 1.2,
    "unet_3d": 1.2,
}
TRIALS = {
    **{name: Trial(torch_real, {f"step_{name}_us": at}, name) for name, at in REAL_GOALS.items()},
    "lora_memory": Trial(torch_memory, {"lora_site_peak_mib": 2}, "lora"),
    "lenet": Trial(pytorch, {"step_lenet_b64_us": 1.8}),
    "mlp64": Trial(pytorch, {"step_mlp_b64_us": 1.5}),
    "mlp10": Trial(pytorch, {"step_mlp_b10_us": 3}),
    "small_cnn": Trial(pytorch, {"step_small_cnn_b64_us": 1}),
    "resnet18": Trial(pytorch, {"step_resnet18_b32_us": 1.5}),
    "lstm": Trial(pytorch, {"step_lstm_b32_us": 1}),
    "transformer": Trial(pytorch, {"step_transformer_b32_us": 1}),
    "predict": Trial(pytorch, {"predict_resnet18_256_us": 1}),
    "evaluate": Trial(pytorch, {"evaluate_resnet18_256_us": 1}),
    "lenet_threads": Trial(one_thread, {"step_lenet_b64_2threads_us": 1.6}),
    "resnet18_threads": Trial(one_thread, {"step_resnet18_b32_2threads_us": 1.7}),
    **{
        f"{name}_threads": Trial(one_thread, {f"step_{name}_2threads_us": 1.7}, name)
        for name in REAL_GOALS
    },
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
GROUPS = {
    group: [name for name, trial in TRIALS.items() if trial.peer is peer]
    for group, peer in {"real": torch_real, "steps": pytorch, "threads": one_thread}.items()
}


def print_row(key: str, trial: Trial, pairs: list[tuple[float, float]]) -> bool:
    """Says whether the key meets its goal."""
    ratios = [ours / theirs if key.endswith("_per_s") else theirs / ours for theirs, ours in pairs]
    theirs, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio, goal = statistics.median(ratios), trial.goals[key]
    print(
        f"{key:30} {ours:12,.1f} {theirs:12,.1f} {trial.peer.__name__:12}"
        f" {ratio:6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        f"  goal {goal:g}x{'' if ratio >= goal else ', missed'}",
        flush=True,
    )
    return ratio >= goal


def compare(name: str, options: argparse.Namespace) -> bool:
    trial = TRIALS[name]
    keys = list(trial.goals)
    if trial.model is not None and not (options.models / trial.model).exists():
        make_case(trial.model, options.sst2).save(options.models / trial.model)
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
    parser.add_argument("--eager", action="store_true", help="do not try torch.compile too")
    parser.add_argument("--sst2", type=Path, metavar="FOLDER", help="with SST-2's train.tsv")
    parser.add_argument(
        "--models", type=Path, metavar="FOLDER", help="keep the imported models there, for reuse"
    )
    options = parser.parse_args()
    names = [name for given in options.trials or TRIALS for name in GROUPS.get(given, [given])]
    if unknown := [name for name in names if name not in TRIALS]:
        parser.error(f"there is no trial {unknown[0]}; there are {known}")
    if not options.bench.is_file():
        parser.error(f"there is no program {options.bench}")
    if any(TRIALS[name].model for name in names) and find_spec("weft") is None:
        parser.error("real models need the package weft; try PYTHONPATH=build/python")
    if options.pairs < 1:
        parser.error("--pairs must be at least 1")
    if options.cpu_time and not set(names) <= {*GROUPS["real"], *GROUPS["steps"]}:
        parser.error("--cpu-time is only for real and steps, which have one thread")
    if options.sst2 is None and (left_out := [n for n in names if TRIALS[n].model == "sst2"]):
        print(f"left out, for lack of --sst2 FOLDER: {', '.join(left_out)}")
        names = [name for name in names if name not in left_out]

    print(f"{'key':30} {'Weft':>12} {'peer':>12}", flush=True)
    met = []
    with tempfile.TemporaryDirectory() as folder:
        options.models = options.models or Path(folder)
        for name in names:
            # In a process of its own, since the heap that one model leaves can slow PyTorch's next.
            with ProcessPoolExecutor(1, get_context("fork")) as process:
                met.append(process.submit(compare, name, options).result())
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
