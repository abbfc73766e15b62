"""Trains a small GPT over a slow link, by DiLoCo and by replicas that sum every step's gradients.

The driver and one node are in one network namespace, and the other node is in a second. tc limits
the link between them in each direction. Both methods start from the same weights, and each node
takes the same rows a step on one thread. This prints the time and the link's bytes until each
method's loss on the end of the text is at most --loss. The exit status is 1 if one falls short.

It needs iproute2, and root or unprivileged user namespaces. It runs in namespaces of its own, which
reach no other network, and its processes and links end with it.
"""

import argparse
import contextlib
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from weft_job import Job, add_weft_option, output_of, to_toml, write_job

CONTEXT, WIDTH, LAYERS = 64, 64, 2
BATCH = 16  # At each node.
STEPS = 50  # In a round, after which the model is evaluated.
MAX_ROUNDS = 20
HELD_OUT = 0.05
LEARNING_RATE = 0.01  # For each method, the best of 0.003, 0.005, 0.01 and 0.02.
METHODS = ["diloco", "replicas"]

HOSTS = {"near": "10.0.0.1", "far": "10.0.0.2"}
DRIVER = f"{HOSTS['near']}:7700"
NODE_PORT = 7701


@dataclass
class Result:
    steps: int
    loss: float
    seconds: float
    link_bytes: int


def write_rows(file: Path, tokens: bytes, rows: int) -> None:
    """Writes an NPY file of uint8."""
    header = str({"descr": "|u1", "fortran_order": False, "shape": (rows, CONTEXT)})
    header = header.ljust(117) + "\n"
    start = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode()
    file.write_bytes(start + tokens[: rows * CONTEXT])


def write_data(text: bytes, folder: Path) -> int:
    """Cuts the text into rows whose labels are the next characters. Returns the vocabulary size."""
    alphabet = bytes(sorted(set(text)))
    tokens = text.translate(bytes.maketrans(alphabet, bytes(range(len(alphabet)))))
    cut = round(len(tokens) * (1 - HELD_OUT))
    for name, part in {"train": tokens[:cut], "test": tokens[cut:]}.items():
        rows = (len(part) - 1) // CONTEXT
        if rows < 2 * BATCH:
            raise SystemExit("the text is too short")
        write_rows(folder / f"{name}_x.npy", part, rows)
        write_rows(folder / f"{name}_y.npy", part[1:], rows)
    return len(alphabet)


def data_keys(folder: Path, name: str) -> Job:
    return {"features": str(folder / f"{name}_x.npy"), "labels": str(folder / f"{name}_y.npy")}


def make_job(method: str, vocabulary: int, folder: Path) -> Job:
    block = {
        "type": "transformer",
        "heads": 4,
        "feedforward": 4 * WIDTH,
        "activation": "gelu",
        "dropout": 0,
        "norm_first": True,
        "causal": True,
    }
    layers = [
        {"type": "embedding", "count": vocabulary, "out": WIDTH},
        {"type": "positions"},
        *[block] * LAYERS,
        {"type": "layer_norm"},
        {"type": "linear", "out": vocabulary},
    ]
    job: Job = {
        "model": {"input": [CONTEXT], "layers": layers},
        "train": {
            "dataset": "text",
            "loss": "cross_entropy",
            "optimizer": {"type": "adamw", "lr": LEARNING_RATE},
            "batch": BATCH if method == "diloco" else 2 * BATCH,
            "steps": STEPS,
        },
        "evaluate": data_keys(folder, "test"),
    }
    if method == "diloco":
        job["federation"] = {"strategy": "diloco", "sites": 2, "quorum": 2, "rounds": MAX_ROUNDS}
    else:
        job["parallel"] = {"replicas": 2, "rounds": MAX_ROUNDS, **data_keys(folder, "train")}
    return job


def make_site(method: str, name: str, folder: Path) -> Job:
    site: Job = {"name": name, "join": DRIVER, "insecure": True, "threads": 1, "trust": ["home"]}
    if method == "diloco":
        shard = {"index": list(HOSTS).index(name), "count": 2}
        site["datasets"] = {"text": {**data_keys(folder, "train"), "shard": shard}}
        site["state_dir"] = f"{name}.state"
    else:
        site["listen"] = f"{HOSTS[name]}:{NODE_PORT}"
        site["peers"] = [f"{host}:{NODE_PORT}" for other, host in HOSTS.items() if other != name]
    return site


def make_link(megabits: float) -> None:
    """This process is at the near end. The far end is the namespace "far"."""
    limit = f"qdisc add dev slow root tbf rate {megabits}mbit burst 16kb latency 500ms"
    for command in [
        "mount -t tmpfs none /run",
        "ip netns add far",
        "ip link add slow type veth peer name slow netns far",
        f"ip address add {HOSTS['near']}/24 dev slow",
        f"ip -n far address add {HOSTS['far']}/24 dev slow",
        *(f"ip {end} link set {link} up" for end in ("", "-n far") for link in ("lo", "slow")),
        f"tc {limit}",
        f"tc -n far {limit}",
    ]:
        output_of([*command.split()])


def link_bytes() -> int:
    """All that has crossed the link, in both directions and with the packets' headers."""
    counts = json.loads(output_of(["ip", "-json", "-statistics", "link", "show", "slow"]))[0]
    return sum(int(counts["stats64"][direction]["bytes"]) for direction in ("rx", "tx"))


@contextlib.contextmanager
def running(command: list[str | Path], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            yield process
        finally:
            process.kill()


def follow(file: Path, processes: list[subprocess.Popen[bytes]], folder: Path) -> Iterator[str]:
    """Each whole line of the file as it appears, until the first process ends well."""
    seen = 0
    while True:
        statuses = [process.poll() for process in processes]
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        yield from lines[seen:]
        seen = len(lines)
        if statuses[0] == 0:
            return
        if any(status is not None for status in statuses):
            logs = "".join(f"{log.name}:\n{log.read_text()}" for log in folder.glob("*.log"))
            raise SystemExit(f"a process has failed\n{logs}")
        time.sleep(0.02)


def measure(weft: Path, method: str, vocabulary: int, data: Path, target: float) -> Result:
    """Trains until the held-out loss is at most `target`, or the rounds are done."""
    folder = data / method
    folder.mkdir()
    job = write_job(make_job(method, vocabulary, data), folder)
    commands: dict[str, list[str | Path]] = {
        "driver": [weft, "train", job, "--out", folder / "run", "--listen", DRIVER, "--insecure"]
    }
    for name in HOSTS:
        file = folder / f"{name}.toml"
        site = make_site(method, name, data)
        file.write_text("".join(f"{key} = {to_toml(value)}\n" for key, value in site.items()))
        commands[name] = [weft, "node", "--config", file]
    commands["far"][:0] = ["ip", "netns", "exec", "far"]

    with contextlib.ExitStack() as stack:
        began, bytes_before = time.monotonic(), link_bytes()
        processes = [
            stack.enter_context(running(command, folder / f"{name}.log"))
            for name, command in commands.items()
        ]
        for line in follow(folder / "run/metrics.jsonl", processes, folder):
            metrics = json.loads(line)
            result = Result(
                metrics["round"] * STEPS,
                metrics["test_loss"] or float("nan"),
                time.monotonic() - began,
                link_bytes() - bytes_before,
            )
            print(table_row(method, result), file=sys.stderr)
            if result.loss <= target:
                break
    return result


def table_row(method: str, result: Result) -> str:
    return (
        f"| {method} | {result.steps} | {result.loss:.3f} | {result.seconds:.1f} "
        f"| {result.link_bytes / 1e6:.1f} |"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="such as Tiny Shakespeare's input.txt")
    add_weft_option(parser)
    parser.add_argument("--loss", type=float, default=2.05, help="the held-out loss to reach")
    parser.add_argument("--megabits", type=float, default=10, help="the link's rate, each way")
    parser.add_argument("--only", choices=METHODS, help="run one method")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.inside is None:
        if not options.text.is_file():
            parser.error(f"{options.text} is not a file")
        as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
        namespaces = ["--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
        with tempfile.TemporaryDirectory() as folder:
            again = [sys.executable, *sys.argv, "--inside", folder]
            return subprocess.run(
                ["unshare", *as_root, *namespaces, *again], check=False
            ).returncode

    os.environ["PATH"] += ":/usr/sbin:/sbin"
    vocabulary = write_data(options.text.read_bytes(), options.inside)
    make_link(options.megabits)
    results = {
        method: measure(options.weft.resolve(), method, vocabulary, options.inside, options.loss)
        for method in ([options.only] if options.only else METHODS)
    }
    print("| Method | Steps | Held-out loss | Seconds | MB on the link |\n|---|---|---|---|---|")
    for method, result in results.items():
        print(table_row(method, result))
    return 0 if all(result.loss <= options.loss for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
