"""A run's folder, and the model in it."""

import json
import os
import re
from pathlib import Path
from typing import Any

from . import _C
from ._arrays import for_caller
from ._C import Dataset, Plan
from ._errors import Error
from ._settings import MemoryFiles, PathLike, is_frame


class Run:
    """What a job has saved in its folder. Each use reads the folder as it is then."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).absolute()
        if not self.folder.is_dir():
            raise Error(f"there is no run in {folder}")

    def __repr__(self) -> str:
        return f"<weft.Run in {str(self.folder)!r}, at round {self.rounds}>"

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl: one dict for each round."""
        return [json.loads(line) for line in metrics_lines(self.folder)]

    @property
    def comparison(self) -> list[dict[str, Any]]:
        """After a sweep or folds, the rows of comparison.json, with their means and their runs."""
        file = self.folder / "comparison.json"
        if not file.exists():
            raise Error(f"{self.folder} has no comparison; that needs a finished sweep, or folds")
        rows: list[dict[str, Any]] = json.loads(file.read_bytes())["rows"]
        return rows

    @property
    def rounds(self) -> int:
        """How many rounds have been saved."""
        return len(metrics_lines(self.folder))

    @property
    def model(self) -> Plan:
        """The last round's model."""
        return self.plan()

    @property
    def classes(self) -> list[str]:
        """For a job with [data], the names of the classes by their numbers."""
        return _C._classes(_C.load_model(self.folder))

    def plan(self, *, best: bool = False) -> Plan:
        """The last model, or with `best` that of the best round on the held-out or test rows.

        Raises an Error if the model has diverged, or lacks the sites' personal weights.
        """
        return _C._load_usable_model(self._model_file(best))

    def state_dict(self, *, best: bool = False) -> dict[str, Any]:
        """The weights, for a strict `load_state_dict` of the module that the plan was made from.

        They are PyTorch tensors if PyTorch has been imported. A job's LoRA adapters are merged.
        """
        return for_caller(_C._original_state_dict(self.plan(best=best)))

    def export(self, file: PathLike, *, best: bool = False, merge: bool = True) -> None:
        """Writes the model as .onnx, .plan or .safetensors, with any LoRA adapters merged.

        If `file` ends in a slash, it becomes a folder with the adapter alone, for PEFT.
        """
        _C._export_model(self._model_file(best), file, merge)

    def predict(self, data: Any, *, best: bool = False, out: PathLike | None = None) -> Any:
        """Runs the model on arrays, or on raw data, which is prepared as in training.

        For a job without [data], an array or a dict of arrays by input gives the model's output as
        an array, or a dict of several. A pandas frame, a list of texts or a file's path gives the
        table of `weft predict` as a frame. With `out`, that command's file or masks are written
        there instead.
        """
        if is_frame(data) or _is_texts(data) or isinstance(data, str | os.PathLike):
            return self._predict_raw(data, best, out)
        if out is not None:
            raise TypeError("`out` is for raw data; save the array that predict returns")
        if (self.folder / "preparation.json").exists():
            raise Error(
                "this model was trained on raw data, which Weft prepared; give predict a pandas "
                "frame, texts or a file. For rows that you have prepared, call run.model"
            )
        outputs = _C._predict(self.plan(best=best), Dataset(data))
        arrays = {name: output.numpy() for name, output in outputs.items()}
        return arrays.popitem()[1] if len(arrays) == 1 else arrays

    def _predict_raw(self, data: Any, best: bool, out: PathLike | None) -> Any:
        column = ""
        if _is_texts(data):
            import pandas

            data, column = pandas.DataFrame({"text": data}), "text"
        with MemoryFiles() as files:
            file, header = files.csv("frame", data) if is_frame(data) else (data, None)
            saved = files.folder / "predictions.csv" if out is None else out
            is_table = _C._predict_file(self._model_file(best), file, saved, header, column)
            if out is not None:
                return None
            if not is_table:
                raise Error("this model's predictions are not a table; say where to, with `out`")
            table = _read_predictions(saved, self.classes)
        if is_frame(data):
            # Rows are numbered from 1, and one that is all empty gets no prediction.
            table = table.reindex(range(1, len(data) + 1)).set_axis(data.index)
        return table

    def _model_file(self, best: bool) -> Path:
        if not best:
            return self.folder
        file = self.folder / "best.plan"
        if not file.exists():
            raise Error(f"{self.folder} has no best model; that needs [evaluate] in the job")
        return file


def _is_texts(data: Any) -> bool:
    is_listed = isinstance(data, list | tuple) or getattr(data, "ndim", None) == 1
    return is_listed and any(isinstance(item, str) for item in data)


def _read_predictions(file: PathLike, classes: list[str]) -> Any:
    import pandas

    table = pandas.read_csv(
        file, index_col=0, keep_default_na=False, na_values=[""], dtype={"prediction": str}
    )
    if list(table.columns) == ["prediction"]:
        return table.astype(float)
    if "tokens" not in table.columns:
        table["prediction"] = table["prediction"].map(_class_values(classes))
    return table


def _class_values(classes: list[str]) -> dict[str, object]:
    """The value in a frame for each class, by its cell in a table of predictions."""
    values: dict[str, object] = {name: name for name in classes}
    if all(re.fullmatch(r"0|-?[1-9][0-9]*", name) for name in classes):
        values = {name: int(name) for name in classes}
    elif set(classes) == {"False", "True"}:
        values = {"False": False, "True": True}
    # The table has an apostrophe before a name that a spreadsheet would take for a formula.
    return {"'" + name: value for name, value in values.items()} | values


def metrics_lines(folder: Path) -> list[bytes]:
    """The complete lines of metrics.jsonl, to which a run may be appending."""
    try:
        return (folder / "metrics.jsonl").read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
