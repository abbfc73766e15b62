"""Checks Weft's metrics against scikit-learn and lifelines, and measures its intervals.

    PYTHONPATH=build/python python apps/bench/peers/compare_metrics.py [values|coverage|pooled]

It needs scikit-learn, lifelines and statsmodels. Every model here returns its input, so that the
scores are known. docs/evaluation.md has the results.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import weft
from lifelines.utils import concordance_index
from scipy.special import expit, logit, softmax
from scipy.stats import norm
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from statsmodels.stats.proportion import proportion_confint

Array: TypeAlias = "np.ndarray[Any, Any]"
Rows = tuple[Array, Array]
Draw = Callable[[np.random.Generator, int], Rows]


@cache
def identity(*shape: int) -> weft.Plan:
    return weft.trace(lambda x: x * 1, [weft.Port("x", [weft.batch, *shape], weft.float64)])


def score(rows: Rows, task: str) -> weft.Evaluation:
    return weft.evaluate(identity(*rows[0].shape[1:]), *rows, task=task)


def binary(random: np.random.Generator, n: int, share: float = 0.4, gap: float = 1.5) -> Rows:
    """Scores with an AUC of 0.86 by default, which are a little too confident."""
    y = (random.random((n, 1)) < share).astype(float)
    return 1.3 * (gap * (random.normal(size=(n, 1)) + gap * (y - 0.5)) + logit(share)), y


def several_labels(random: np.random.Generator, n: int) -> Rows:
    parts = [binary(random, n, share) for share in (0.5, 0.3, 0.2)]
    return np.hstack([x for x, _ in parts]), np.hstack([y for _, y in parts])


def classes(random: np.random.Generator, n: int) -> Rows:
    y = random.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])
    return 2 * random.normal(size=(n, 4)) + 3 * np.eye(4)[y], y


def tokens(random: np.random.Generator, n: int) -> Rows:
    """Rows of 20 labels, which are easy or hard together."""
    y = random.integers(3, size=(n, 20))
    return random.normal(size=(n, 20, 3)) + random.exponential(2, (n, 1, 1)) * np.eye(3)[y], y


def masks(random: np.random.Generator, n: int) -> Rows:
    y = (random.random((n, 8, 8)) < random.uniform(0.1, 0.5, (n, 1, 1))).astype(np.int64)
    signal = random.exponential(2, (n, 1, 1, 1)) * np.moveaxis(np.eye(2)[y], -1, 1)
    return random.normal(size=(n, 2, 8, 8)) + signal, y


def regression(random: np.random.Generator, n: int) -> Rows:
    y = random.normal(size=(n, 1))
    return y + random.normal(size=(n, 1)), y


def heavy_tails(random: np.random.Generator, n: int) -> Rows:
    y = random.normal(size=(n, 1))
    return y + random.standard_t(5, size=(n, 1)), y


def survival(random: np.random.Generator, n: int) -> Rows:
    risk = random.normal(size=n)
    event, end = random.exponential(np.exp(-risk)), random.exponential(2, n)
    return risk[:, None], np.stack([np.minimum(event, end), event <= end], 1)


def calibration_error(y: Array, p: Array) -> float:
    observed, predicted = calibration_curve(y, p, n_bins=10, strategy="uniform")
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], p))
    return float(np.average(abs(observed - predicted), weights=counts[counts > 0]))


def binary_reference(x: Array, y: Array) -> dict[str, float]:
    x, y = x.ravel(), y.ravel()
    return {
        "accuracy": sk.accuracy_score(y, x > 0),
        "auc": sk.roc_auc_score(y, x),
        "pr_auc": sk.average_precision_score(y, x),
        "sensitivity": sk.recall_score(y, x > 0),
        "specificity": sk.recall_score(y, x > 0, pos_label=0),
        "precision": sk.precision_score(y, x > 0),
        "f1": sk.f1_score(y, x > 0),
        "brier": sk.brier_score_loss(y, expit(x)),
        "ece": calibration_error(y, expit(x)),
    }


def reference(rows: Rows, task: str) -> dict[str, float]:
    x, y = rows
    if task == "binary":
        each = [binary_reference(x[:, i], y[:, i]) for i in range(x.shape[1])]
        return {name: float(np.mean([own[name] for own in each])) for name in each[0]}
    if task == "regression":
        return {"rmse": sk.mean_squared_error(y, x) ** 0.5, "mae": sk.mean_absolute_error(y, x)}
    if task == "survival":
        return {"concordance": concordance_index(y[:, 0], -x[:, 0], y[:, 1])}
    if task == "segmentation":
        y, given = y.ravel(), x.argmax(1).ravel()
        return {"accuracy": sk.accuracy_score(y, given), "dice": sk.f1_score(y, given)}
    given = x.argmax(-1)
    cells = sk.multilabel_confusion_matrix(y.ravel(), given.ravel())
    found = {
        "accuracy": sk.accuracy_score(y.ravel(), given.ravel()),
        "sensitivity": sk.recall_score(y.ravel(), given.ravel(), average="macro"),
        "specificity": np.mean(cells[:, 0, 0] / cells[:, 0].sum(1)),
        "precision": sk.precision_score(y.ravel(), given.ravel(), average="macro"),
        "f1": sk.f1_score(y.ravel(), given.ravel(), average="macro"),
    }
    if y.ndim == 1:
        found["auc"] = sk.roc_auc_score(y, softmax(x, 1), multi_class="ovr")
        found["pr_auc"] = sk.average_precision_score(np.eye(x.shape[1])[y], softmax(x, 1))
        found["brier"] = sk.brier_score_loss(y, softmax(x, 1))
        found["ece"] = calibration_error(y == given, softmax(x, 1).max(1))
    return found


def delong(x: Array, y: Array) -> tuple[float, float]:
    """The AUC's interval on the logit scale, from every pair of rows."""
    wins = (np.sign(x[y == 1][:, None] - x[y == 0]) + 1) / 2
    auc = wins.mean()
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    half = norm.ppf(0.975) * variance**0.5 / (auc * (1 - auc))
    return expit(logit(auc) - half), expit(logit(auc) + half)


PROBLEMS: dict[str, tuple[Draw, str]] = {
    "two classes": (binary, "binary"),
    "10% positive": (lambda random, n: binary(random, n, 0.1), "binary"),
    "three labels": (several_labels, "binary"),
    "four classes": (classes, "classes"),
    "20 tokens a row": (tokens, "classes"),
    "masks": (masks, "segmentation"),
    "normal errors": (regression, "regression"),
    "heavy tails": (heavy_tails, "regression"),
    "survival": (survival, "survival"),
}


def check_values(_trials: int) -> bool:
    random = np.random.default_rng(0)
    worst: dict[str, float] = defaultdict(float)
    for draw, task in PROBLEMS.values():
        for n, has_ties in ((200, False), (200, True), (20_000, False)):
            x, y = draw(random, n)
            if has_ties and task in ("binary", "survival"):
                x, y = x.round(), y.round(1)
            found = score((x, y), task).metrics
            for name, wanted in reference((x, y), task).items():
                key = f"{name} of classes" if (name, task) == ("auc", "classes") else name
                worst[key] = max(worst[key], abs(found[name].value - wanted))
    x, y = binary(random, 300)
    found = score((x.round(1), y), "binary").metrics
    right = ((x.round(1) > 0) == y).sum()
    for name, wanted_limits in (
        ("auc", delong(x.round(1).ravel(), y.ravel())),
        ("accuracy", proportion_confint(right, 300, method="wilson")),
    ):
        limits = found[name].low, found[name].high
        worst[f"{name} interval"] = float(abs(np.subtract(limits, wanted_limits)).max())
    for name, error in worst.items():
        print(f"{name:20} differs by at most {error:.1e}")
    from_bins = ("ece", "auc of classes")
    return all(error < (1e-4 if name in from_bins else 1e-9) for name, error in worst.items())


def measure_coverage(trials: int) -> bool:
    random = np.random.default_rng(1)
    for problem, (draw, task) in PROBLEMS.items():
        is_large = problem in ("masks", "20 tokens a row")
        truth = score(draw(random, 100_000 if is_large else 1_000_000), task).metrics
        for n in (50, 500):
            hits = defaultdict(list)
            for _ in range(trials):
                for name, own in score(draw(random, n), task).metrics.items():
                    if own.low is not None and own.high is not None:
                        hits[name].append(own.low <= truth[name].value <= own.high)
            shares = ", ".join(f"{name} {100 * np.mean(own):.1f}" for name, own in hits.items())
            print(f"{problem}, {n} rows: {shares}", flush=True)
    return True


@contextmanager
def hospitals(count: int) -> Iterator[list[weft.Site]]:
    """Real sites, with the default least number of rows."""
    rows = {"rows": binary(np.random.default_rng(0), 10)}
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                weft.Site(name=f"site-{i}", listen="127.0.0.1:0", trust=["home"], datasets=rows)
            )
            for i in range(count)
        ]


MIXED = (0.46, 0.36, 0.93, 0.75)
# The rows of each site, and its share of positives. A fold of a site counts as a site.
CONSORTIA: dict[str, list[tuple[int, float]]] = {
    "20 each": list(zip((20, 20, 20, 20), MIXED, strict=True)),
    "60, 60, 25 and 40": list(zip((60, 60, 25, 40), MIXED, strict=True)),
    "600, 600, 250 and 400": list(zip((600, 600, 250, 400), MIXED, strict=True)),
    "20 of 60, 7% positive": [(60, 0.07)] * 20,
    "20 of 120, 7% positive": [(120, 0.07)] * 20,
}


def joined(parts: list[Rows]) -> dict[str, float]:
    return binary_reference(*(np.vstack(side) for side in zip(*parts, strict=True)))


def measure_consortium(sites: list[weft.Site], kinds: list[tuple[int, float]], trials: int) -> None:
    """Compares the pooled metrics with those of all the rows, and of the sites that send bins."""
    random = np.random.default_rng(2)
    times = 1_000_000 // sum(n for n, _ in kinds)
    truth = joined([binary(random, n * times, share) for n, share in kinds])
    errors, hits, covered = defaultdict(list), defaultdict(list), defaultdict(list)
    errors_on_covered, holds_exact_ece = defaultdict(list), []
    addresses = [site.address for site in sites]
    for _ in range(trials):
        parts = [binary(random, n, share) for n, share in kinds]
        for site, rows in zip(sites, parts, strict=True):
            site.replace("rows", rows)
        found = weft.evaluate(identity(1), dataset="rows", sites=addresses, task="binary")
        # A site has a calibration error exactly if it has sent bins.
        sent = [rows for i, rows in enumerate(parts) if "ece" in found.sites[f"site-{i}"]]
        of_sent = joined(sent) if "auc" in found.metrics else {}
        for name, exact in joined(parts).items():
            if name in of_sent:
                covered[name].append(of_sent[name] - exact)
            if (own := found.metrics.get(name)) is not None:
                errors[name].append(own.value - exact)
                wanted = of_sent.get(name, exact) if own.approximate else exact
                errors_on_covered[name].append(abs(own.value - wanted))
                hits[name].append(own.low <= truth[name] <= own.high)
        if (own := found.sites["site-0"].get("ece")) is not None:
            x, y = parts[0]
            exact = calibration_error(y.ravel(), expit(x.ravel()))
            holds_exact_ece.append(own.low <= exact <= own.high)
    for name, biases in covered.items():
        print(f"  {name:12} bias of the sites with bins {np.mean(biases):+.4f}", end="")
        if own_errors := errors[name]:
            print(
                f"; given in {len(own_errors)} trials: bias {np.mean(own_errors):+.4f}, mean error "
                f"{np.mean(np.abs(own_errors)):.4f}, coverage {100 * np.mean(hits[name]):.1f}, "
                f"mean error on the covered rows {np.mean(errors_on_covered[name]):.4f}",
                end="",
            )
        print(flush=True)
    print(f"  a site's interval holds its unbinned ece in {100 * np.mean(holds_exact_ece):.1f}%")


def measure_pooling(trials: int) -> bool:
    for name, kinds in CONSORTIA.items():
        print(f"sites: {name}")
        with hospitals(len(kinds)) as sites:
            measure_consortium(sites, kinds, trials)
    return True


def main() -> None:
    parts = {"values": check_values, "coverage": measure_coverage, "pooled": measure_pooling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="values")
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    if not parts[arguments.part](arguments.trials):
        sys.exit("a metric differs from its reference")


if __name__ == "__main__":
    main()
