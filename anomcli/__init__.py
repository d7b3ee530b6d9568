"""Find anomalous rows in tables of measurements, with a Gaussian model.

    model = anomcli.fit("monday.csv", by=["host"])
    scores = model.score("tuesday.csv")

docs/python.md describes the library.
"""

import importlib
from typing import TYPE_CHECKING, Any

from anomcli.errors import Error
from anomcli.listener import Listener

__version__ = "0.2.0"
__all__ = ["Error", "Listener", "Model", "fit", "load"]

if TYPE_CHECKING:
    from anomcli.api import Model, fit, load
else:

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    def __getattr__(name: str) -> Any:
        """NumPy, Polars and scikit-learn load only when they are used."""
        if name == "sklearn":
            return importlib.import_module("anomcli.sklearn")
        if name not in __all__:
            raise AttributeError(f"module 'anomcli' has no attribute '{name}'")
        return getattr(importlib.import_module("anomcli.api"), name)
