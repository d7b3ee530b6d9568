"""Select the one label set that supplies each metric of each series.

A stream is the samples of one series, metric and label set. Two streams of a metric collide where
both have a sample in one row. A stream that loses a collision is another source, such as a second
disk. One that never collides is the same source under new labels, such as a new version.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from anomcli.errors import format_list
from anomcli.frozen import field
from anomcli.json_file import Saved
from anomcli.listener import Listener
from anomcli.model.series_arrays import Key
from anomcli.pipeline.grouping import EncodedKeys, factorize_integers
from anomcli.pipeline.pivot.long_table import LongTable
from anomcli.pipeline.pivot.row_assignment import TIMEOUT_STEPS, assign_rows
from anomcli.pipeline.pivot.samples import Samples, flatten_labels, unflatten_labels
from anomcli.readers.columns.schema import LabelSet
from anomcli.stats.arrays import Bools, Floats, Ints

Stream = tuple[Key, str, Key]
"""A series, a metric, and labels from `flatten_labels`."""

_TRAINED, _TRAINED_ON_OTHER_SERIES, _UNTRAINED = range(3)
_MAX_SAVED_STREAMS = 20_000
_MAX_WARNINGS = 10


class StreamHistory(Saved):
    """The first and last timestamp of a stream's samples, and of the collisions that it lost."""

    stream: Stream
    seen_span: tuple[float, float] = field(name="seen")
    lost_span: tuple[float, float] | None = field(name="lost")


def group_label_sets(streams: Iterable[Stream]) -> tuple[LabelSet, ...]:
    """Group `streams` for the model file, so that series with the same metrics share an entry."""
    metrics = defaultdict[tuple[Key, Key], list[str]](list)
    for series, metric, labels in sorted(streams):
        metrics[labels, series].append(metric)
    groups = defaultdict[tuple[Key, Key], list[Key]](list)
    for (labels, series), names in metrics.items():
        groups[labels, tuple(names)].append(series)
    return tuple(
        LabelSet(unflatten_labels(labels), names, tuple(series))
        for (labels, names), series in groups.items()
    )


class LabelSelector:
    """Filters the samples of one long table. Accepted streams are added to `accepted_streams`."""

    def __init__(
        self,
        long: LongTable,
        history: Iterable[StreamHistory],
        listener: Listener,
        accepted_streams: set[Stream] | None,
    ) -> None:
        self._long, self._listener, self._accepted_streams = long, listener, accepted_streams
        self._history = {entry.stream: entry for entry in history}
        self._warned = set[tuple[str, str]]()
        self._labels_by_series = defaultdict[tuple[Key, str], list[Key]](list)
        self._labels_by_metric = defaultdict[str, set[Key]](set)
        names = long.label_names
        for label_set in long.pivot.label_sets or ():
            labels = flatten_labels(pair for pair in label_set.labels.items() if pair[0] in names)
            for metric in label_set.metrics:
                self._labels_by_metric[metric].add(labels)
                for series in label_set.series:
                    self._labels_by_series[series, metric].append(labels)

    def get_history(self) -> tuple[StreamHistory, ...]:
        """Return the most recently seen streams that are untrained or have lost a collision."""
        entries = sorted(self._history.values(), key=lambda entry: entry.seen_span[1])
        return tuple(entries[-_MAX_SAVED_STREAMS:])

    def select_samples(self, samples: Samples, is_final: bool) -> tuple[Samples, Samples]:
        """Return the accepted samples, and the undecided ones: none if `is_final`."""
        no_samples = samples.filter_rows(np.zeros(len(samples), bool))
        if not len(samples) or not any(samples.labels.values):
            return samples, no_samples
        streams, codes = _encode_streams(samples)
        ranks = np.array([self._get_rank(stream) for stream in streams])
        cells = EncodedKeys.from_keys((*series, metric) for series, metric, _ in streams).codes
        times, step = samples.timestamps, self._long.pivot.step
        history = [self._history.get(stream) for stream in streams]
        seen_spans = [entry.seen_span if entry else None for entry in history]
        seen = _extend_spans(seen_spans, codes, times)
        is_loser, is_tied = _resolve_collisions(cells, ranks, seen[:, 0], codes, times, step)
        is_legacy = self._long.pivot.label_sets is None
        is_loser |= is_tied & (not is_legacy)
        lost_spans = [entry.lost_span if entry else None for entry in history]
        lost = _extend_spans(lost_spans, codes[is_loser], times[is_loser])
        has_lost = np.isfinite(lost[:, 0])
        for index in np.flatnonzero(has_lost | (ranks != _TRAINED)).tolist():
            lost_span = tuple(lost[index].tolist()) if has_lost[index] else None
            entry = StreamHistory(streams[index], tuple(seen[index].tolist()), lost_span)
            self._history[entry.stream] = entry

        # A loser is accepted only where it is alone for longer than it collided, as a new pod is.
        margin = np.maximum(lost[:, 1] - lost[:, 0], 1.5 * step)
        start = np.where(lost[:, 0] - seen[:, 0] > margin, lost[:, 0], -np.inf)
        end = np.where(seen[:, 1] - lost[:, 1] > margin, lost[:, 1], np.inf)
        is_accepted = (times < start[codes]) | (times > end[codes])
        is_undecided = np.zeros(len(samples), bool)
        if not is_final:  # The trained sample of a new stream's first row may still arrive.
            is_new = (ranks == _UNTRAINED) & (seen[:, 0] == seen[:, 1])
            age = times.max() - times
            is_undecided = is_new[codes] & (age <= 1.5 * step)
            is_undecided |= ~is_accepted & (age < TIMEOUT_STEPS * step)
            is_undecided &= ~is_loser & ~samples.is_scored
        is_accepted = is_accepted & ~is_undecided | samples.is_scored

        def list_streams(mask: Bools) -> list[Stream]:
            return [streams[index] for index in np.flatnonzero(np.bincount(codes[mask])).tolist()]

        if self._accepted_streams is not None:
            self._accepted_streams.update(list_streams(is_accepted))
        relabelled = list_streams(is_accepted & ~samples.is_scored & (ranks != _TRAINED)[codes])
        self._warn_streams(
            [stream for stream in relabelled if stream[:2] in self._labels_by_series],
            "is the only label set at its times, so it is scored in place of the trained one",
        )
        self._warn_streams(
            list_streams(~is_accepted & ~is_undecided),
            "is left out, as the metric has another label set at the same times",
            peers=streams,
        )
        self._warn_streams(
            list_streams(is_tied & is_accepted),
            "is mixed with another label set, as the model does not record its own",
            peers=streams,
        )
        if is_accepted.all():
            return samples, no_samples
        return samples.filter_rows(is_accepted), samples.filter_rows(is_undecided)

    def _get_rank(self, stream: Stream) -> int:
        series, metric, labels = stream
        if labels in self._labels_by_series.get((series, metric), ()):
            return _TRAINED
        return _TRAINED_ON_OTHER_SERIES if labels in self._labels_by_metric[metric] else _UNTRAINED

    def _warn_streams(
        self, streams: list[Stream], outcome: str, peers: Iterable[Stream] = ()
    ) -> None:
        """Report the labels in which each of `streams` differs from the trained set or `peers`."""
        metrics = defaultdict[str, set[str]](set)
        others = defaultdict[tuple[Key, str], list[Key]](list)
        for series, metric, labels in peers if streams else ():
            others[series, metric].append(labels)
        for series, metric, labels in streams:
            candidates = self._labels_by_series.get((series, metric), []) + others[series, metric]
            reference = next((other for other in candidates if other != labels), ())
            metrics[_describe_difference(labels, reference)].add(metric)
        for difference, names in metrics.items():
            count = sum(outcome == earlier for earlier, _ in self._warned)
            if (outcome, difference) not in self._warned and count < _MAX_WARNINGS:
                self._warned.add((outcome, difference))
                self._listener.warning(
                    f"{self._long.table.name}: {difference} of {format_list(sorted(names), 3)} "
                    f"{outcome}. Fit on data that has it."
                )


def _describe_difference(labels: Key, reference: Key) -> str:
    """Format the `labels` that differ from `reference`, such as `{device="sdb"}`."""
    actual, expected = map(unflatten_labels, (labels, reference))
    names = [name for name in actual | expected if actual.get(name) != expected.get(name)]
    return "{" + format_list(f'{name}="{actual.get(name, "")}"' for name in names) + "}"


def _encode_streams(samples: Samples) -> tuple[list[Stream], Ints]:
    """Return the distinct streams, and each sample's index into them."""
    series, metrics, labels = samples.series, samples.metrics, samples.labels
    shape = len(series.values), len(metrics.values), len(labels.values)
    combined = np.ravel_multi_index((series.codes, metrics.codes, labels.codes), shape)
    used_codes, codes = factorize_integers(combined)
    indices = np.column_stack(np.unravel_index(used_codes, shape)).tolist()
    streams = [(series.values[i], metrics.values[j][0], labels.values[k]) for i, j, k in indices]
    return streams, codes


def _extend_spans(spans: list[tuple[float, float] | None], codes: Ints, times: Floats) -> Floats:
    """Return each stream's first and last time (streams, 2), over its span and `times`."""
    first, last = np.array([span or (np.inf, -np.inf) for span in spans]).T.copy()
    np.minimum.at(first, codes, times)
    np.maximum.at(last, codes, times)
    return np.column_stack([first, last])


def _resolve_collisions(
    cells: Ints, ranks: Ints, starts: Floats, codes: Ints, times: Floats, step: float
) -> tuple[Bools, Bools]:
    """Return the masks of samples that lose to a better ranked or older stream, and that tie.

    `cells` (the series and metric), `ranks` and `starts` have an entry for each stream.
    """
    is_loser, is_tied = np.zeros((2, len(codes)), bool)
    colliding = np.flatnonzero((np.bincount(cells) > 1)[cells][codes])
    if not len(colliding):
        return is_loser, is_tied
    codes, times = codes[colliding], times[colliding]
    rows = assign_rows(cells[codes], codes, times, times, step)[0]
    tiebreak = np.where(ranks == _TRAINED, np.arange(len(ranks)), 0)
    order = np.column_stack([ranks, starts, tiebreak])
    priorities = np.unique(order, axis=0, return_inverse=True)[1][codes]
    best = np.full(rows.max() + 1, len(ranks))
    np.minimum.at(best, rows, priorities)
    is_best = priorities == best[rows]
    is_loser[colliding] = ~is_best
    is_tied[colliding] = is_best & (np.bincount(rows, is_best)[rows] > 1)
    return is_loser, is_tied
