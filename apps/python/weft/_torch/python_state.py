"""State that a model keeps in Python, and not in tensors. A plan would have it as a constant."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from .._errors import Error


@contextmanager
def attributes_restored(model: torch.nn.Module) -> Iterator[None]:
    """Afterwards, each module's attributes are those that it had before."""
    before = {module: dict(vars(module)) for module in model.modules()}
    try:
        yield
    finally:
        for module, attributes in before.items():
            vars(module).clear()
            vars(module).update(attributes)


def refuse_python_state(model: torch.nn.Module, call: Callable[[], object]) -> None:
    """Raises an Error if `call`, which has run the model before, changes such state again."""
    generators, numbers = _generators(), _numbers(model)
    call()
    if _generators() != generators:
        raise Error(
            "from_torch: the model draws random numbers from Python or NumPy, and a plan would "
            "keep one draw for ever. Use torch.rand, and torch.where in place of a branch on it"
        )
    for name, number in _numbers(model).items():
        if numbers.get(name, number) != number:
            raise Error(
                f'from_torch: each call changes the attribute "{name}", and a plan would keep one '
                "value of it for ever. Make it a buffer, with register_buffer"
            )


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _numbers(model: torch.nn.Module) -> dict[str, str]:
    return {
        f"{path}.{name}".lstrip("."): repr(value)
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float)
    }
