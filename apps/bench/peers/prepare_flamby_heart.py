"""Prepares the four UCI heart disease files as FLamby's Fed-Heart-Disease does.

It writes the arrays that apps/examples/published/flamby-heart.toml trains on, and a copy of that
job beside them. It needs NumPy and scikit-learn. docs/experiments.md has the results.
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

JOB = Path(__file__).resolve().parents[2] / "examples/published/flamby-heart.toml"
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
# Columns count from 0. FLamby drops 10 to 12, which most hospitals did not record.
NUMBERS = (0, 1, 3, 4, 5, 7, 8, 9)
CATEGORIES = {2: (2, 3, 4), 6: (1, 2)}  # Each without its first value.
LABEL = 13
TRAINING_SHARE = 0.66
SPLIT_SEED = 43


@dataclass
class Hospital:
    lines: np.ndarray  # Each row's line in the file, from 1.
    features: np.ndarray
    labels: np.ndarray
    is_test: np.ndarray


def read_hospital(file: Path) -> Hospital:
    table = np.genfromtxt(file, delimiter=",", missing_values="?", ndmin=2)
    complete = ~np.isnan(table[:, [*NUMBERS, *CATEGORIES, LABEL]]).any(axis=1)
    table = table[complete]
    one_hot = [table[:, at] == value for at, values in CATEGORIES.items() for value in values]
    features = np.column_stack([table[:, NUMBERS], *one_hot]).astype(np.float32)
    labels = (table[:, LABEL] > 0).astype(np.float32)

    rows = np.arange(len(labels))
    can_stratify = min(labels.sum(), (1 - labels).sum()) > 2
    _, test = train_test_split(
        rows,
        test_size=1 - TRAINING_SHARE,
        train_size=TRAINING_SHARE,
        random_state=SPLIT_SEED,
        stratify=labels if can_stratify else None,
    )
    return Hospital(np.flatnonzero(complete) + 1, features, labels[:, None], np.isin(rows, test))


def standardise(features: np.ndarray, by: np.ndarray) -> np.ndarray:
    return (features - by.mean(axis=0)) / (by.std(axis=0, ddof=1) + np.float32(1e-9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uci", type=Path, help="the folder with processed.cleveland.data and so on")
    parser.add_argument("out", type=Path, help="the folder for the arrays and the job")
    arguments = parser.parse_args()
    hospitals = {
        name: read_hospital(arguments.uci / f"processed.{name}.data") for name in HOSPITALS
    }
    out: Path = arguments.out
    out.mkdir(parents=True, exist_ok=True)

    # Each hospital standardises by its own training rows, and the test set by those of all.
    for name, own in hospitals.items():
        training = own.features[~own.is_test]
        np.save(out / f"{name}-x.npy", standardise(training, by=training))
        np.save(out / f"{name}-y.npy", own.labels[~own.is_test])
    everyone = list(hospitals.values())
    training = np.concatenate([own.features[~own.is_test] for own in everyone])
    test = np.concatenate([own.features[own.is_test] for own in everyone])
    np.save(out / "test-x.npy", standardise(test, by=training))
    np.save(out / "test-y.npy", np.concatenate([own.labels[own.is_test] for own in everyone]))

    test_lines = {name: own.lines[own.is_test].tolist() for name, own in hospitals.items()}
    (out / "test-lines.json").write_text(json.dumps(test_lines) + "\n")
    shutil.copy(JOB, out)
    print(f"{len(training)} training rows and {len(test)} test rows; the job is {out / JOB.name}")


if __name__ == "__main__":
    main()
