"""Shows a run's progress on standard error: a bar in a terminal or a notebook, or else lines."""

import sys
from itertools import zip_longest
from typing import Any

from tqdm import tqdm

_SHOWN = (
    "loss",
    "accuracy",
    "auc",
    "rmse",
    "dice",
    "concordance",
    "within_site_concordance",
    "epsilon",
)


class Progress:
    def __init__(self, rounds: int, is_shown: bool) -> None:
        self._rounds = rounds
        self._is_shown = is_shown and sys.stderr is not None
        self._wants_bar = self._is_shown and ("ipykernel" in sys.modules or sys.stderr.isatty())
        self._bar: Any = None

    def message(self, text: str, is_warning: bool = False) -> None:
        if self._is_shown or is_warning:
            tqdm.write(f"weft: warning: {text}" if is_warning else text, file=sys.stderr)

    def restart(self, title: str, rounds: int) -> None:
        """Begins another of the job's runs."""
        self.close()
        self._rounds, self._bar = rounds, None
        self.message(title)

    def table(self, rows: list[list[str]]) -> None:
        widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
        for row in [[], *rows]:
            self.message("  ".join(map(str.ljust, row, widths)).rstrip())

    def advance(self, round: int, fraction: float) -> None:
        if not self._wants_bar:
            return
        if self._bar is None:
            self._bar = tqdm(
                total=self._rounds,
                initial=round - 1,
                file=sys.stderr,
                miniters=0,
                smoothing=0,
                dynamic_ncols=True,
                bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
            )
        self._bar.set_description_str(f"round {round}/{self._rounds}", refresh=False)
        # A round's evaluation starts again from 0, and the bar never goes back.
        self._bar.update(max(0.0, round - 1 + fraction - self._bar.n))

    def round_saved(self, metrics: dict[str, Any]) -> None:
        figures = "  ".join(
            f"{name} {value:.4f}"
            for name, value in metrics.items()
            if isinstance(value, int | float) and name.split("_", 1)[-1] in _SHOWN
        )
        self.advance(metrics["round"], 1)
        if self._bar is None:
            self.message(f"round {metrics['round']}/{self._rounds}  {figures}")
        else:
            self._bar.set_postfix_str(figures, refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
