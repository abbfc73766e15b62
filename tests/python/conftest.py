"""What all tests of the package share. They import it from PYTHONPATH, such as build/python."""

import os
from pathlib import Path

import pytest

# Before any test imports PyTorch or a Hugging Face library.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# For the programs that tests start, in other folders. They can import `support` too.
given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
os.environ["PYTHONPATH"] = os.pathsep.join(
    [*(str(Path(folder).absolute()) for folder in given if folder), str(Path(__file__).parent)]
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Runs each test in an empty folder."""
    monkeypatch.chdir(tmp_path)
