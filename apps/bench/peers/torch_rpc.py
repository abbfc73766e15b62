"""torch.distributed.rpc and its autograd, between three processes on loopback. Prints JSON."""

import argparse
import json
import os
import socket
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed.autograd as dist_autograd
import torch.multiprocessing as mp
from torch.distributed import rpc
from torch.distributed.optim import DistributedOptimizer
from torch.nn.functional import cross_entropy

from workloads import mlp

NODES = ("driver", "alice", "bob")
CHAIN = 100


def median_seconds(work: Callable[[], object], budget: float) -> float:
    """Of at least three calls, over about `budget` seconds, after one that warms up."""
    work()
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def mlp_part(start: int, stop: int) -> torch.nn.Module:
    return mlp()[start:stop]


def parameters_of(part: rpc.RRef) -> list[rpc.RRef]:
    return [rpc.RRef(p) for p in part.local_value().parameters()]


def run_part(part: rpc.RRef, value: rpc.RRef | torch.Tensor) -> torch.Tensor:
    return part.local_value()(value.to_here() if isinstance(value, rpc.PyRRef) else value)


def increment(value: rpc.RRef) -> torch.Tensor:
    return value.to_here() + 1


def chain() -> None:
    value = rpc.remote("alice", torch.clone, args=(torch.ones(16),))
    for _ in range(CHAIN):
        value = rpc.remote("alice", increment, args=(value,))
    assert value.to_here()[0] == CHAIN + 1


def split_step() -> Callable[[], None]:
    """The MLP's first layer on alice and the rest on bob, with the rows and the loss here."""
    head = rpc.remote("alice", mlp_part, args=(0, 3))
    tail = rpc.remote("bob", mlp_part, args=(3, 6))
    parameters = [
        p for part in (head, tail) for p in rpc.rpc_sync(part.owner(), parameters_of, (part,))
    ]
    optimizer = DistributedOptimizer(torch.optim.SGD, parameters, lr=1e-3)
    images, labels = torch.randn(64, 784), torch.randint(10, (64,))

    def step() -> None:
        with dist_autograd.context() as context:
            hidden = rpc.remote("alice", run_part, args=(head, images))
            logits = rpc.rpc_sync("bob", run_part, args=(tail, hidden))
            dist_autograd.backward(context, [cross_entropy(logits, labels)])
            optimizer.step(context)

    return step


def measure(budget: float) -> dict[str, float]:
    small, large = torch.ones(16), torch.ones(16 << 20)
    trip = median_seconds(lambda: rpc.rpc_sync("alice", torch.add, args=(small, small)), budget)
    transfer = median_seconds(lambda: rpc.rpc_sync("alice", torch.numel, args=(large,)), budget)
    return {
        "round_trip_us": 1e6 * trip,
        "chained_op_us": 1e6 * median_seconds(chain, budget) / CHAIN,
        "transfer_64mib_mb_per_s": large.nbytes / transfer / 1e6,
        "split_step_mlp_b64_us": 1e6 * median_seconds(split_step(), budget),
    }


def serve(rank: int, port: int, budget: float) -> None:
    torch.set_num_threads(1)
    # Plain TCP, as between machines: no shared memory.
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"tcp://127.0.0.1:{port}",
        num_worker_threads=128,
        _transports=["uv"],
        _channels=["basic"],
    )
    rpc.init_rpc(NODES[rank], rank=rank, world_size=len(NODES), rpc_backend_options=options)
    if rank == 0:
        print(json.dumps(measure(budget)))
    rpc.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each key (default: 2)")
    seconds = parser.parse_args().seconds
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    mp.spawn(serve, args=(free_port, seconds), nprocs=len(NODES))
