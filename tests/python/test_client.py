"""weft.CoordinatorClient, against the command `weft serve`."""

import numpy as np
import pytest

import weft
from support import LONG, blobs, job, python, wait_until, weights


@pytest.fixture
def address():
    with python("-m", "weft", "serve", "--listen", "127.0.0.1:0", "--state", "state") as hub:
        yield hub.stdout.readline().removeprefix("listening on ").strip()


def north(**keys):
    return weft.Site(name="north", trust=["home"], datasets={"rows": blobs()}, **keys)


def test_plans_and_a_dict_give_the_bits_of_weft_train(address):
    w = weft.parameter("w", weft.tensor(np.full((2, 4), 0.1, np.float32)))
    model = weft.trace(lambda x: weft.linear(x, w), [weft.Port("x", [weft.batch, 4])])
    ports = [weft.Port("scores", [weft.batch, 2]), weft.Port("labels", [weft.batch], weft.int64)]
    loss = weft.trace(lambda scores, labels: weft.cross_entropy(scores, labels) * 2, ports)
    client = weft.CoordinatorClient(address)
    lines = []
    with north(join=address):
        id = client.submit(job(), model=model, loss=loss, name="süd", set={"federation.rounds": 2})
        info = client.wait(id, on_line=lines.append, timeout=LONG)
    assert (info.state, info.name, info.sites, info.round) == ("finished", "süd", ["north"], 2)
    assert info.submitted <= info.ended
    assert lines == client.logs(id)
    assert str(lines[-1]).endswith("Z  finished")
    assert client.jobs() == [info]

    with north(listen="127.0.0.1:0") as site:
        own = job(2, federation={"sites": [site.address]})
        expected = weft.train(own, "own", model=model, loss=loss, progress=False)
    assert weights(client.fetch(id, "fetched")) == weights(expected)
    client.delete(id)
    assert client.jobs() == []


def test_a_job_without_sites_waits_until_it_is_cancelled(address):
    client = weft.CoordinatorClient(address)
    with pytest.warns(UserWarning, match="coordinator is ignored"):
        id = client.submit(job(federation={"sites": ["west"]}, coordinator={"name": "other"}))
    wait_until(lambda: client.job(id).waiting_for == "west to join")
    with pytest.raises(weft.Error, match="has not ended within the timeout"):
        client.wait(id, timeout=0)
    with pytest.raises(ZeroDivisionError):
        client.wait(id, on_line=lambda line: 1 / 0)
    assert client.cancel(id).state == "cancelled"


def test_data_is_never_sent(address):
    x, y = blobs()
    with pytest.raises(weft.Error, match=r"evaluate\.features cannot be a frame or an array"):
        weft.CoordinatorClient(address).submit(job(evaluate={"features": x, "labels": y}))
