"""Summarize the flagged rows that each incident has in one batch."""

from collections.abc import Iterator

import numpy as np

from anomcli.alerting.events import AlertDetail, Incident, RowLocation
from anomcli.alerting.flags import FlaggedRows
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.stats.arrays import Floats, Ints


def summarize_runs(
    batch: SeriesBatch, flags: FlaggedRows, indices: Ints, start_positions: list[int]
) -> Iterator[tuple[int, Incident, AlertDetail]]:
    """Yield each run of the flagged rows `indices`, with its first row's position and detail.

    A run begins with each series, and at or after each of the sorted `start_positions`.
    """
    if not len(positions := flags.positions[indices]):
        return
    scored, row_indices, ticks = batch.scored, batch.order[positions], batch.ticks[positions]
    is_new_series = np.diff(batch.segments.series_indices[positions]) != 0
    is_opening = np.diff(np.searchsorted(start_positions, positions, "right")) != 0
    is_start = np.append(True, is_new_series | is_opening)
    starts, run_indices = np.flatnonzero(is_start), np.cumsum(is_start) - 1
    ends = np.append(starts[1:], len(positions)) - 1

    def find_maxima(values: Floats, tie_breaker: np.ufunc, default: Ints) -> Ints:
        """Return the index of each run's maximum, or of `default` if its values are all NaN."""
        is_maximum = values == np.fmax.reduceat(values, starts)[run_indices]
        ranks = tie_breaker.reduceat(np.where(is_maximum, np.arange(len(values)), np.nan), starts)
        return np.where(np.isnan(ranks), default, ranks).astype(np.intp)

    timestamps, row_numbers = scored.batch.timestamps[row_indices], scored.batch.row_numbers
    worst = find_maxima(flags.severities[indices], np.fmin, starts)
    earliest_rows = row_indices[find_maxima(-timestamps, np.fmin, starts)]
    latest_rows = row_indices[find_maxima(timestamps, np.fmax, ends)]
    # `locations` and `details` interleave two values for each run, so that each takes one call.
    times = batch.get_locations(np.c_[earliest_rows, latest_rows].ravel())
    numbers = row_numbers[row_indices[np.c_[starts, ends].ravel()]].tolist()
    pairs = zip(numbers, times, strict=True)
    locations = [RowLocation(number, time.time_text, time.timestamp) for number, time in pairs]
    details = flags.build_details(indices[np.c_[starts, worst].ravel()])
    fields = np.c_[
        positions[starts], ends - starts + 1, row_numbers[row_indices[worst]], ticks[ends]
    ]
    for index, key in enumerate(batch.get_keys(positions[starts])):
        position, count, worst_row_number, tick = fields[index].tolist()
        first, last = locations[2 * index : 2 * index + 2]
        first_detail, worst_detail = details[2 * index : 2 * index + 2]
        run = Incident(key, "anomaly", "", first, last, count, worst_row_number, worst_detail, tick)
        yield position, run, first_detail


def extend_incident(incident: Incident, run: Incident) -> None:
    """Add the rows of `run`, which were read later but may have earlier timestamps."""
    earliest = run.first if _is_earlier(run.first, incident.first) else incident.first
    latest = incident.last if _is_earlier(run.last, incident.last) else run.last
    incident.first = RowLocation(incident.first.row_number, earliest.time_text, earliest.timestamp)
    incident.last = RowLocation(run.last.row_number, latest.time_text, latest.timestamp)
    incident.flagged_count += run.flagged_count
    incident.last_tick = run.last_tick
    if (run.worst_detail.severity or 0) > (incident.worst_detail.severity or 0):
        incident.worst_row_number, incident.worst_detail = run.worst_row_number, run.worst_detail


def _is_earlier(a: RowLocation, b: RowLocation) -> bool:
    return a.timestamp is not None and b.timestamp is not None and a.timestamp < b.timestamp
