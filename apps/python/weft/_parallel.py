"""Trains one model over several nodes, in a pipeline of stages and in replicas."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from . import _C
from ._arrays import for_caller
from ._C import BackwardReport, Dataset, Node, ParallelStage, ParallelStep, Plan
from ._errors import Error
from ._settings import PathLike
from ._train import as_plan
from .optim import SGD, Adam, AdamW

_TASKS = ("classes", "binary", "regression", "other", "segmentation")
_PRECISIONS = ("float32", "tf32", "bfloat16")


class ParallelTrainer:
    """A model whose weights and optimiser live on nodes. Each step equals the step on one node.

    `nodes` are the stages of the first replica, then those of the second, and so on. `stages` is a
    number, or the modules that begin the later stages. `optimizer` is a class of weft.optim, and
    other keywords, such as `lr`, go to it. `resume` is a folder that `save` has written.
    """

    __module__ = "weft"

    def __init__(
        self,
        nodes: Sequence[Node],
        model: Plan,
        loss: Plan,
        optimizer: type[SGD] | type[Adam] | type[AdamW],
        *,
        stages: int | Sequence[str] = 1,
        replicas: int = 1,
        microbatches: int | None = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        allow_missing_gradients: bool = False,
        precision: str = "float32",
        seed: int = 0,
        resume: PathLike | None = None,
        trace: PathLike | None = None,
        **optimizer_options: Any,
    ) -> None:
        if optimizer not in (SGD, Adam, AdamW):
            raise TypeError("optimizer must be the class weft.optim.SGD, Adam or AdamW")
        if precision not in _PRECISIONS:
            raise ValueError(
                f"precision must be one of {', '.join(_PRECISIONS)}, not {precision!r}"
            )
        options = _C._ParallelOptions()
        if isinstance(stages, int):
            options.stages = stages
        else:
            options.cuts = [stages] if isinstance(stages, str) else list(stages)
        options.replicas, options.microbatches, options.seed = replicas, microbatches or 0, seed
        if resume is not None:
            options.resume = Path(resume)
        if trace is not None:
            options.trace = Path(trace)
        try:
            rule = optimizer([], **optimizer_options)._options
        except TypeError as error:
            error.add_note("ParallelTrainer gives the optimiser each keyword that is not its own.")
            raise
        self._lock = threading.RLock()
        self._trainer: _C._ParallelTrainer | None = _C._ParallelTrainer(
            list(nodes),
            as_plan("model", model),
            as_plan("loss", loss),
            rule,
            clip_norm,
            clip_value,
            allow_missing_gradients,
            _PRECISIONS.index(precision),
            options,
        )

    def step(self, features: Any, labels: Any = None) -> ParallelStep:
        """One forward, backward and optimiser's step, on what weft.Dataset takes or on a Dataset.

        Raises NodeLostError if a node is lost. After any other Error, nothing has changed.
        """
        with self._open() as trainer:
            return trainer.step(_as_dataset(features, labels))

    def evaluate(
        self, features: Any, labels: Any = None, task: str = "classes"
    ) -> dict[str, float]:
        """The loss on these rows, and the metrics of `task`, in evaluation mode."""
        if task not in _TASKS:
            raise ValueError(f"task must be one of {', '.join(_TASKS)}, not {task!r}")
        with self._open() as trainer:
            return dict(trainer.evaluate(_as_dataset(features, labels), _TASKS.index(task)))

    @property
    def steps(self) -> int:
        """How many steps the optimiser has taken, with those before a resume."""
        with self._open() as trainer:
            return trainer.steps()

    @property
    def lr(self) -> float:
        with self._open() as trainer:
            return trainer.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        with self._open() as trainer:
            trainer.lr = lr

    @property
    def stages(self) -> list[ParallelStage]:
        with self._open() as trainer:
            return trainer.stages()

    @property
    def warnings(self) -> list[str]:
        """Why a step will differ from the same step on one node, as with batch norm."""
        with self._open() as trainer:
            return trainer.warnings()

    @property
    def report(self) -> BackwardReport:
        """What backward reaches in each step."""
        with self._open() as trainer:
            return trainer.report()

    def model(self) -> Plan:
        """The model with its current weights, which are fetched into this process."""
        with self._open() as trainer:
            return trainer.model()

    def state_dict(self) -> dict[str, Any]:
        """Those weights, for a strict `load_state_dict` of the module that the plan is of."""
        return for_caller(_C._original_state_dict(self.model()))

    def save(self, folder: PathLike) -> None:
        """Writes a checkpoint of the weights and the optimiser, in place of the folder's last."""
        with self._open() as trainer:
            trainer.save(folder)

    def recover(self, nodes: Sequence[Node]) -> None:
        """Goes back to the last checkpoint, or to the start, on nodes that replace any lost."""
        with self._open() as trainer:
            trainer.recover(list(nodes))

    def close(self) -> None:
        """Frees the stages on the nodes, and ends the trace."""
        with self._lock:
            self._trainer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    @contextmanager
    def _open(self) -> Iterator[_C._ParallelTrainer]:
        with self._lock:
            if self._trainer is None:
                raise Error("the trainer is closed")
            yield self._trainer


def _as_dataset(features: Any, labels: Any) -> Dataset:
    return features if isinstance(features, Dataset) else Dataset(features, labels)
