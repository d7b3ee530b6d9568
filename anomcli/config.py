"""The options that select which density `fit` estimates."""

from typing import Literal

from anomcli.errors import Error
from anomcli.frozen import Frozen
from anomcli.limits import MAX_COMPONENTS

DEFAULT_FALSE_ALARM_RATE = 0.001


class FeatureSelection(Frozen):
    """The features that labels selected for a model's first view, whose covariance is diagonal."""

    columns: tuple[int, ...]
    transform: bool = False
    widths: tuple[float, ...] = ()  # in σ of each of those features, if it is a kernel density


class ModelConfig(Frozen):
    covariance: Literal["full", "diag"] = "full"
    robust: bool = False
    components: int | Literal["auto", "kernel"] = 1
    transform: bool = False
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    adaptive: bool = False
    smooth: float | None = None  # a half-life, in rows
    # With a selection, the rest describes the guard: a view of all features.
    feature_selection: FeatureSelection | None = None
    rank: bool = False

    @property
    def is_diagonal(self) -> bool:
        return self.covariance == "diag"

    @property
    def is_textbook(self) -> bool:
        """Whether this is the plain estimate, which is made from every row, not from a sample."""
        return not (self.robust or self.transform or self.rank) and self.components == 1

    def list_options(self) -> list[str]:
        """Return the `fit` options that select this kind of density."""
        options = {
            "--rank": self.rank,
            f"--covariance {self.covariance}": self.is_diagonal != self.rank,
            "--robust": self.robust,
            f"--components {self.components}": self.components != 1,
            "--transform": self.transform,
            "--adaptive": self.adaptive,
            f"--smooth {self.smooth or 0:g}": self.smooth is not None,
        }
        return [option for option, is_set in options.items() if is_set]

    def validate_options(self) -> None:
        """Raise `Error` for an invalid value or combination."""
        for option in self.list_options() if self.rank else ():
            if not option.startswith(("--rank", "--covariance", "--robust")):
                raise Error(f"--rank cannot be combined with {option}.")
        errors = {
            f"covariance is `full` or `diag`, not {self.covariance!r}": self.covariance
            not in ("full", "diag"),
            f"components is `auto`, `kernel` or a number up to {MAX_COMPONENTS}": self.components
            not in ("auto", "kernel", *range(1, MAX_COMPONENTS + 1)),
            f"the false-alarm rate is between 0 and 1, not {self.false_alarm_rate}": not 0
            < self.false_alarm_rate
            < 1,
            f"--smooth takes a half-life of 1 to 1,000,000 rows, not {self.smooth}": self.smooth
            is not None
            and not 1 <= self.smooth <= 1e6,
            "--adaptive follows a baseline that moves, and --smooth watches one that must not. "
            "Choose one": self.adaptive and self.smooth is not None,
            "--adaptive has one forecast for each column, and clips outliers by itself. It "
            "does not go with --robust, --components or --covariance diag": self.adaptive
            and (self.robust or self.components != 1 or self.is_diagonal),
        }
        for message, is_invalid in errors.items():
            if is_invalid:
                raise Error(f"{message}.")
