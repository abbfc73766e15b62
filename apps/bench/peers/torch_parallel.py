"""A GPT's AdamW step in PyTorch: on one process, in a 1F1B pipeline, and under DDP. Prints JSON.

The two processes have one thread each, and use gloo on loopback.
"""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.distributed import pipelining

# As in ../parallel.cpp.
WORDS, LENGTH, WIDTH, BATCH = 256, 128, 256, 16
TIMED_STEPS = 5


class CausalLayer(nn.TransformerEncoderLayer):
    def __init__(self) -> None:
        super().__init__(WIDTH, 4, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True)
        self.future = torch.full((LENGTH, LENGTH), -torch.inf).triu(1)

    def forward(self, src: torch.Tensor) -> torch.Tensor:
        return super().forward(src, self.future, is_causal=True)


def halves() -> tuple[nn.Module, nn.Module]:
    torch.manual_seed(0)
    return (
        nn.Sequential(nn.Embedding(WORDS, WIDTH), CausalLayer(), CausalLayer()),
        nn.Sequential(CausalLayer(), CausalLayer(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)),
    )


def next_token_loss(scores: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(scores.view(-1, WORDS), tokens.reshape(-1))


def median_step_ms(model: nn.Module, compute_gradients: Callable[[], object]) -> float:
    adamw = torch.optim.AdamW(model.parameters(), fused=True)

    def timed_step() -> float:
        start = time.perf_counter()
        compute_gradients()
        adamw.step()
        adamw.zero_grad()
        if dist.is_initialized():
            dist.barrier()
        return 1e3 * (time.perf_counter() - start)

    timed_step()
    return statistics.median(timed_step() for _ in range(TIMED_STEPS))


def whole_model_ms(model: nn.Module, ids: torch.Tensor, following: torch.Tensor) -> float:
    return median_step_ms(model, lambda: next_token_loss(model(ids), following).backward())


def pipeline_ms(rank: int, ids: torch.Tensor, following: torch.Tensor) -> float:
    half = halves()[rank]
    stage = pipelining.PipelineStage(half, rank, 2, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, 8, next_token_loss)
    if rank == 0:
        return median_step_ms(half, lambda: schedule.step(ids))
    return median_step_ms(half, lambda: schedule.step(target=following))


def measure(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    ids, following = torch.randint(WORDS, (2, BATCH, LENGTH), generator=torch.Generator())
    alone = whole_model_ms(nn.Sequential(*halves()), ids, following) if rank == 0 else None
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    share = slice(rank * BATCH // 2, (rank + 1) * BATCH // 2)
    figures = {
        "gpt_step_ms": alone,
        "gpt_pipeline_2_ms": pipeline_ms(rank, ids, following),
        "gpt_replicas_2_ms": whole_model_ms(
            nn.parallel.DistributedDataParallel(nn.Sequential(*halves())),
            ids[share],
            following[share],
        ),
    }
    dist.destroy_process_group()
    if rank == 0:
        print(json.dumps(figures))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(measure, (f"{folder}/store",), nprocs=2)
