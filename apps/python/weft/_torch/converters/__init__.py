"""A converter for each ATen op that Weft has. Importing a family of them registers it."""

from . import creation, elementwise, indexing, layers, layout, losses, reductions  # noqa: F401
from .registry import Call as Call
from .registry import Converter as Converter
from .registry import View as View
from .registry import converter_for as converter_for
