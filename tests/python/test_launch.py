"""A Python program under `weft launch`."""

import sys

import pytest

import weft
from support import LONG, python

SCRIPT = """
import sys, weft
with weft.Cluster() as cluster:
    x = weft.tensor([0.0])
    for node in cluster.launched():
        x = x.to(node.default_place()) + 1
        print(weft.is_launched(), node.name, x.item())
sys.exit(5)
"""


def test_a_launched_script_gets_its_nodes_by_rank():
    with python("-m", "weft", "launch", "-n", "3", sys.executable, "-c", SCRIPT) as launch:
        out, err = launch.communicate(timeout=LONG)
    assert (out, err) == ("True rank-1 1.0\nTrue rank-2 2.0\n", "")
    assert launch.returncode == 5


def test_a_script_that_was_not_launched_is_told_so():
    assert not weft.is_launched()
    with weft.Cluster() as cluster, pytest.raises(weft.Error, match="weft launch -n"):
        cluster.launched()
