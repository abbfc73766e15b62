"""Runs the examples of the manual's page about the package."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    names = {"__name__": "example"}
    exec(compile("".join(blocks), "python.md", "exec"), names)
    assert names["trained"].weights()["b"].tolist() != [0, 0]
