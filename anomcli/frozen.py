"""Frozen data classes that cost nothing to define.

The standard library compiles methods for each of its own. For anomcli's hundred, that takes
longer than scoring a small file.
"""

from typing import TYPE_CHECKING, dataclass_transform

from msgspec import Struct, field
from msgspec.structs import asdict, astuple

if TYPE_CHECKING:
    from dataclasses import replace  # The same function, whose arguments mypy checks.
else:
    from msgspec.structs import replace

__all__ = ["Frozen", "asdict", "astuple", "field", "replace"]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen(Struct, frozen=True, dict=True):
    """Its `__dict__` is for cached properties."""
