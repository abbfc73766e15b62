"""Calls the user's model for torch.export, and for the check."""

import dataclasses
import inspect
import io
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from traceback import extract_tb
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.distributions import Distribution
from torch.fx import traceback
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .._errors import Error
from .constants import Constants
from .example import Example
from .recurrent import whole_recurrent_layers

PREFIX = "model."  # Of each path in the exported graph.
SOURCE_KEY = "weft_source"

# The last is the name of code that PyTorch generates.
_LIBRARIES = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<string>")


class Callee(torch.nn.Module):
    """The model as a module that takes a flat list of tensors, and returns one."""

    def __init__(self, model: Callable[..., Any], example: Example) -> None:
        super().__init__()
        owner = getattr(model, "__self__", model)  # A module's method uses its weights.
        self.model = owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()
        self._example = example
        # A job never changes a loss's buffers, such as its class weights.
        is_loss = isinstance(owner, torch.nn.modules.loss._Loss)
        self._constants = dict(self.model.named_buffers() if is_loss else ()).items
        self._method = None if model is self.model else [model]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        args, kwargs = self._example.arguments(tensors)
        with self._while_exporting() if torch.compiler.is_exporting() else nullcontext():
            result = (self._method[0] if self._method else self.model)(*args, **kwargs)
        outputs = list(_outputs("", result))
        if not outputs:
            raise Error(f"from_torch: the model returns no tensor, but a {type(result).__name__}")
        names = [name for name, _ in outputs]
        # Not on this module, whose attributes torch.export puts back as they were.
        self._example.output_names = names if all(names) and len(set(names)) == len(names) else []
        return tuple(tensor for _, tensor in outputs)

    @contextmanager
    def _while_exporting(self) -> Iterator[None]:
        modules = list(self.model.modules())
        buffers = [(module, dict(module._buffers)) for module in modules]
        functions = [*(type(module).forward for module in modules), *(self._method or [])]
        scopes = [getattr(inspect.unwrap(function), "__globals__", {}) for function in functions]
        with ExitStack() as stack:
            for scope in scopes:
                if "len" not in scope and not scope.get("__name__", "").startswith("torch."):
                    scope["len"] = _symbolic_len
                    stack.callback(scope.pop, "len")
            known = [(self.model.get_buffer(name), value) for name, value in self._constants()]
            # A distribution would check its arguments' values.
            stack.enter_context(mock.patch.object(Distribution, "_validate_args", False))
            stack.enter_context(_Observer(Constants(known)))
            yield
            # torch.export loses `self.count = self.count + 1` in a submodule, but keeps a copy_.
            for module, before in buffers:
                for name, old in before.items():
                    new = module._buffers.get(name)
                    if old is not None and new is not None and new is not old:
                        module._buffers[name] = old
                        old.copy_(new.detach())

    @contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        """Calls train() or eval(), and afterwards puts every module back as it was."""
        before = {module: module.training for module in self.model.modules()}
        fast_path = torch.backends.mha.get_fastpath_enabled()
        self.model.train(training)
        for module, was_training in before.items():
            # That is how a batch norm is frozen for fine-tuning.
            is_frozen = not was_training and not any(p.requires_grad for p in module.parameters())
            if before[self.model] and is_frozen and hasattr(module, "running_mean"):
                module.eval()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
            for module, was_training in before.items():
                module.training = was_training


def _symbolic_len(value: Any) -> Any:
    """For the model's own code. Python's `len` gives an int, which would fix the batch size."""
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim > 0 else len(value)


def _outputs(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in a result. Other objects, such as a cache of keys and values, are left out."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _outputs(f"{name}_{key}" if name else str(key), part)
    elif hasattr(value, "_asdict"):
        yield from _outputs(name, value._asdict())
    elif dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        yield from _outputs(name, {field.name: getattr(value, field.name) for field in fields})
    elif isinstance(value, list | tuple):
        for i, part in enumerate(value):
            yield from _outputs(name and f"{name}_{i}", part)


def user_line() -> tuple[str, int]:
    """The innermost line on the stack that is neither PyTorch's nor Weft's."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return Path(frame.f_code.co_filename).name, frame.f_lineno


class _Observer(TorchFunctionMode):
    """Notes each op's line, since the graph's stack traces have only functions named `forward`."""

    def __init__(self, constants: Constants) -> None:
        super().__init__()
        self._constants = constants

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        file, line = user_line()
        if func == torch.Tensor.data.__get__:  # torch.export cannot record it.
            func = torch.Tensor.detach
        # The model's own parameters are fake while it is exported. Others would become constants.
        for x in tree_leaves((args, kwargs)):
            is_foreign = isinstance(x, torch.Tensor) and not is_fake(x) and x.requires_grad
            if is_foreign and torch.is_grad_enabled() and func is not torch.Tensor.detach:
                raise Error(
                    "from_torch: the model uses a tensor that requires a gradient and is not one "
                    f"of its parameters, so it would not be trained ({file}:{line}). Pass the "
                    "module that holds it, keep submodules in an nn.ModuleList, or freeze it"
                )
        with traceback.preserve_node_meta(), traceback.annotate({SOURCE_KEY: (file, line)}):
            return self._constants.call(func, args, kwargs or {})


def export(callee: Callee, example: Example, training: bool) -> torch.export.ExportedProgram:
    dim = torch.export.Dim
    shapes = tuple(
        {i: dim.AUTO if axis.may_be_fixed else dim.DYNAMIC for i, axis in own.free_axes.items()}
        for own in example.inputs
    )
    tensors = tuple(tensor.detach().clone() for tensor in example.tensors)
    printed = io.StringIO()  # If it fails, torch.export prints the whole graph so far.
    try:
        with callee.in_mode(training), whole_recurrent_layers(), redirect_stderr(printed):
            program = torch.export.export(callee, tensors, dynamic_shapes=(shapes,), strict=False)
        sys.stderr.write(printed.getvalue())
        return program
    except Error:
        raise
    except Exception as error:
        mode = "training" if training else "evaluation"
        raise Error(
            f"from_torch: torch.export cannot record the model in {mode} mode"
            f"{_place_of(error)}: {_cause_of(error, example)}"
        ) from error


def _place_of(error: Exception) -> str:
    """The innermost line of the user's model in the error's traceback, if there is one."""
    others = (*_LIBRARIES, "<", sysconfig.get_path("stdlib") + "/contextlib")
    own = [f for f in extract_tb(error.__traceback__) if not f.filename.startswith(others)]
    return f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""


def _cause_of(error: Exception, example: Example) -> str:
    text = str(error).strip().split("\n\n")[0]
    if fixed := re.search(r"marked L\['tensors'\]\[(\d+)\]\.size\(\)\[(\d+)\] as dynamic", text):
        name = example.inputs[int(fixed[1])].name
        return (
            f'the model fixes a free length, axis {fixed[2]} of "{name}"'
            ". A number in a shape does that, as do int(), float() and range() of the length, and "
            "an example that is as long as a table that it slices: try a shorter one. If "
            "it is meant to be fixed, give None for that axis in dynamic_shapes"
        )
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        return (
            "a plan cannot branch on a tensor's values, or take a length from them. Use "
            "torch.where or a mask, and give sizes such as one_hot's num_classes"
        )
    return f"the model must run on the example. {type(error).__name__}: {text}"
