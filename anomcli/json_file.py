"""Versioned JSON files: readable when written, and checked against a schema when read."""

import json
import math
from collections.abc import Callable, Mapping
from compression import zstd
from pathlib import Path
from typing import Annotated, Any, Literal, dataclass_transform

import msgspec
import numpy as np

from anomcli.errors import Error
from anomcli.limits import MAX_JSON_BYTES

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]

Migration = Callable[[dict[str, Any]], None]
"""Turns a document of one version, in place, into one of the next."""


class SchemaError(ValueError):
    """Part of a document does not match its schema."""


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Saved(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Part of a file. A key with a default may be missing; an unknown key is an error."""


class PackedArray(Saved):
    """A bulky array, as base64. If compressed, it is the Zstandard frame of its byte planes."""

    dtype: Literal["<f8", "<f4", "<i8", "<i4", "<i2", "<u2", "|i1", "|u1", "|b1"]
    shape: tuple[Count, ...]
    data: bytes
    compressed: bool = False

    @classmethod
    def from_array(cls, array: np.ndarray) -> PackedArray:
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        planes = array.reshape(-1).view(np.uint8).reshape(-1, array.itemsize).T
        # Each plane is a block with its own entropy code, as their distributions differ.
        compressor = zstd.ZstdCompressor(1)
        blocks = [compressor.compress(plane.tobytes(), compressor.FLUSH_BLOCK) for plane in planes]
        return cls(array.dtype.str, array.shape, b"".join(blocks) + compressor.flush(), True)  # type: ignore[arg-type]

    def to_array(self) -> np.ndarray:
        item_size = np.dtype(self.dtype).itemsize
        try:
            if not self.compressed:
                return np.frombuffer(self.data, self.dtype).reshape(self.shape)
            size = min(math.prod(self.shape) * item_size, MAX_JSON_BYTES)
            planes = np.frombuffer(zstd.ZstdDecompressor().decompress(self.data, size), np.uint8)
            return (
                np.stack(np.split(planes, item_size), axis=1).view(self.dtype).reshape(self.shape)
            )
        except (ValueError, zstd.ZstdError) as error:
            raise SchemaError(f"a packed array is corrupt, or not of shape {self.shape}") from error


def serialize_json(value: Any) -> bytes:
    """Return strict, indented JSON, with each flat list on one line. NaN becomes null."""
    parts: list[bytes] = []
    _write_value(value, b"\n", parts.append)
    return b"".join([*parts, b"\n"])


def _write_value(value: Any, newline: bytes, write: Callable[[bytes], None]) -> None:
    if isinstance(value, msgspec.Struct) and value.__struct_config__.omit_defaults:
        write(msgspec.json.encode(value))  # There may be thousands, so each takes one line.
        return
    if isinstance(value, msgspec.Struct):
        value = dict(
            zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        )
    if isinstance(value, np.ndarray) and value.ndim == 1:
        write(msgspec.json.encode(value.tolist()).replace(b",", b", "))
    elif isinstance(value, dict | list | tuple | np.ndarray):
        is_object = isinstance(value, dict)
        is_flat = not is_object and all(isinstance(item, str | int | float) for item in value)
        inner = b"" if is_flat or not len(value) else newline + b"  "
        write(b"{" if is_object else b"[")
        for index, item in enumerate(value):
            write(b"," + (inner or b" ") if index else inner)
            write(_encode_scalar(item) + b": " if is_object else b"")
            _write_value(value[item] if is_object else item, inner, write)
        write(inner[:-2] + (b"}" if is_object else b"]"))
    else:
        write(_encode_scalar(value.item() if isinstance(value, np.generic) else value))


def _encode_scalar(value: Any) -> bytes:
    if isinstance(value, str) and not value.isprintable():  # A path may be any bytes.
        return json.dumps(value).encode()
    return msgspec.json.encode(None if isinstance(value, float) and math.isnan(value) else value)


def load_document[T](
    path: Path, schema: type[T], format_name: str, migrations: Mapping[int, Migration]
) -> T:
    """Read a document of this `format`, whose `version` is that of `schema` or an earlier one."""
    with path.open("rb") as stream:
        if not stream.peek(1 << 12).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            raise SchemaError("it is not JSON")
        text = stream.read(min(path.stat().st_size or MAX_JSON_BYTES, MAX_JSON_BYTES))
    try:
        return msgspec.json.decode(text, type=schema, dec_hook=_decode_array)
    except ValueError, RecursionError:
        return convert_document(_migrate_document(text, path, format_name, migrations), schema)


def convert_document[T](value: Any, schema: type[T]) -> T:
    """Validate a parsed document against `schema`, and return it as that type."""
    try:
        return msgspec.convert(value, schema, dec_hook=_decode_array)
    except (ValueError, OverflowError) as error:
        message = str(error).replace("`$.", "`").replace(" - at ", ", at ")
        raise SchemaError(message[:1].lower() + message[1:200]) from error


def _migrate_document(
    text: bytes, path: Path, format_name: str, migrations: Mapping[int, Migration]
) -> Any:
    try:
        document = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise SchemaError("it is not JSON, or it is cut off") from error
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise SchemaError(f'its "format" is not "{format_name}"')
    version, latest = document.get("version"), max(migrations) + 1
    if type(version) is not int or version not in (*migrations, latest):
        raise Error(
            f"{path} is in format version {str(version)[:20]}, and this anomcli reads versions "
            f"up to {latest}. Upgrade anomcli, or make the file anew."
        )
    try:
        for step in range(version, latest):
            migrations[step](document)
    except (LookupError, TypeError, AttributeError) as error:
        raise SchemaError(f"it is not laid out as version {version} is") from error
    return document | {"version": latest}


def _decode_array(_kind: Any, value: Any) -> Any:
    """The one type in a schema that msgspec does not know is an array."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError("an array has the wrong shape") from error
    if array.dtype.kind not in "if" or not array.ndim or not np.isfinite(array).all():
        raise ValueError("expected a list of finite numbers")
    return array.astype(np.float64, copy=False)
