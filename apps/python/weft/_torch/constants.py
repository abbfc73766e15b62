"""Lets a model read values that do not depend on its inputs while it is exported.

An example is `torch.arange(2, x.ndim).tolist()`, or a loss's test of its own class weights.
torch.export runs the model on tensors without values, and would refuse both.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

_READS = {"tolist", "item", "__bool__", "__int__", "__index__", "__float__"}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Constants:
    def __init__(self, known: Iterable[tuple[Tensor, Tensor]]) -> None:
        """`known` has pairs of a tensor that the model sees, and its values."""
        # For each tensor that is a constant, the function that computes its values.
        self._values = WeakIdKeyDictionary({fake: real.clone for fake, real in known})

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        leaves = tree_leaves((args, kwargs))
        if name in _READS and args[0] in self._values:
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                state = torch.get_rng_state()
                value = self._values[args[0]]()
                if torch.equal(state, torch.get_rng_state()):  # It drew no random number.
                    return func(value)
        versions = [(x, x._version) for x in leaves if isinstance(x, Tensor) and x in self._values]
        result = func(*args, **kwargs)
        if any(x._version != version for x, version in versions):
            self._values.clear()  # The write may have changed its views too.
        elif all(map(self._is_constant, leaves)):
            for i, part in enumerate(tree_leaves(result)):
                if isinstance(part, Tensor):
                    self._values[part] = partial(self._later(func, args, kwargs, leaves), i)
        return result

    def _is_constant(self, leaf: Any) -> bool:
        if isinstance(leaf, Tensor):
            return leaf in self._values or not is_fake(leaf)
        parts = (leaf.start, leaf.stop, leaf.step) if isinstance(leaf, slice) else (leaf,)
        return not any(isinstance(part, (*_SYMBOLIC, Tensor, torch.Generator)) for part in parts)

    def _later(self, func: Any, args: Any, kwargs: Any, leaves: list[Any]) -> Callable[..., Any]:
        sources = {id(x): self._values.get(x, x.detach) for x in leaves if isinstance(x, Tensor)}

        def compute(part: int) -> Any:
            real = tree_map_only(Tensor, lambda x: sources[id(x)](), (args, kwargs))
            return tree_leaves(func(*real[0], **real[1]))[part]

        return compute
