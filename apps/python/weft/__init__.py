"""Weft trains one model on data or layers that sit on different machines."""

from typing import TYPE_CHECKING, Any

from . import _C
from . import optim as optim
from ._arrays import as_tensor as as_tensor
from ._arrays import from_dlpack as from_dlpack
from ._arrays import tensor as tensor
from ._C import *  # noqa: F403
from ._client import CoordinatorClient as CoordinatorClient
from ._client import JobInfo as JobInfo
from ._client import LogLine as LogLine
from ._cluster import Cluster as Cluster
from ._errors import BackwardError as BackwardError
from ._errors import Error as Error
from ._errors import NodeLostError as NodeLostError
from ._evaluate import Estimate as Estimate
from ._evaluate import Evaluation as Evaluation
from ._evaluate import evaluate as evaluate
from ._parallel import ParallelTrainer as ParallelTrainer
from ._run import Run as Run
from ._scopes import check_finite as check_finite
from ._scopes import no_grad as no_grad
from ._site import Site as Site
from ._site import SiteOwner as SiteOwner
from ._train import train as train

__version__ = _C._version()

float32 = _C.dtype.float32
float64 = _C.dtype.float64
int64 = _C.dtype.int64
uint8 = _C.dtype.uint8
bfloat16 = _C.dtype.bfloat16
float16 = _C.dtype.float16
bool = _C.dtype.bool

if TYPE_CHECKING:
    from ._torch import from_torch as from_torch
else:

    def __getattr__(name: str) -> Any:
        # Imported on first use, so that `import weft` needs no PyTorch.
        if name == "from_torch":
            from ._torch import from_torch

            return from_torch
        raise AttributeError(f"module 'weft' has no attribute {name!r}")
