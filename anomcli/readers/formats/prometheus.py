"""Convert responses of the Prometheus query API to a long table: time, labels, value."""

from typing import Any

import msgspec
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.readers.formats.response_status import describe_status
from anomcli.readers.formats.series import Series, convert_epoch_times, create_long_table
from anomcli.readers.options import ReadOptions
from anomcli.readers.table import Table

_Sample = tuple[float, str]  # Seconds since 1970, and a value such as "0.5", "NaN" or "+Inf".


class _Series(msgspec.Struct, forbid_unknown_fields=True):
    metric: dict[str, str] = {}
    values: list[_Sample] = []  # of a range query
    value: _Sample | None = None  # of an instant query


def is_prometheus_response(document: Any) -> bool:
    match document:
        case {"status": "error", "errorType": str()} | {"data": {"resultType": str()}}:
            return True
    return False


def _parse_series(response: Any, name: str) -> list[_Series]:
    if not is_prometheus_response(response) or not isinstance(response.get("warnings") or [], list):
        raise Error(f"{name} holds a document that is not a valid Prometheus response.")
    if response.get("status") == "error":
        message = response.get("error", "with no message")
        raise Error(f"{name} is an error from Prometheus: {message}")
    kind, result = response["data"]["resultType"], response["data"].get("result") or []
    try:
        return msgspec.convert([{"value": result}] if kind == "scalar" else result, list[_Series])
    except msgspec.ValidationError as error:
        raise Error(
            f"{name} holds a kind of result that is unsupported ({error}). Query for numbers: "
            "of a native histogram, for its histogram_quantile, histogram_count or histogram_sum."
        ) from error


def create_prometheus_table(responses: list[Any], name: str, options: ReadOptions) -> Table:
    all_series = [series for response in responses for series in _parse_series(response, name)]
    samples = [[series.value] if series.value else series.values for series in all_series]
    seconds = pl.Series("time", [time for pairs in samples for time, _ in pairs], pl.Float64)
    labelled = [
        Series(series.metric, {"value": [value for _, value in pairs]})
        for series, pairs in zip(all_series, samples, strict=True)
    ]
    table = create_long_table(name, convert_epoch_times(seconds), labelled, options)
    warnings = [warning for response in responses for warning in describe_status(name, response)]
    return replace(table, warnings=warnings)
