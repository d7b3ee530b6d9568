"""Describe an incident's columns by their values now and before it."""

from collections.abc import Mapping, Sequence

from anomcli.alerting.baselines import Baseline
from anomcli.alerting.events import AlertDetail, Resolution
from anomcli.alerting.rows import shift_value
from anomcli.model.fitted import FittedModel
from anomcli.model.reasons import format_value_pairs
from anomcli.stats.contributions import MAX_TOP_FEATURES

_RESOLUTION_TEXTS: dict[Resolution, str] = {
    "recovered": "back to normal",
    "new_baseline": "steady at a new level",
    "accepted": "accepted",
}


def describe_resolutions(
    model: FittedModel,
    names: Sequence[str],
    incidents: Sequence[tuple[Resolution, Mapping[int, Baseline]]],
) -> list[AlertDetail]:
    texts = describe_baselines(model, names, [baselines for _, baselines in incidents])
    return [
        AlertDetail(": ".join(filter(None, (_RESOLUTION_TEXTS[resolution], text))), (*baselines,))
        for (resolution, baselines), text in zip(incidents, texts, strict=True)
    ]


def describe_baselines(
    model: FittedModel, names: Sequence[str], incidents: Sequence[Mapping[int, Baseline]]
) -> list[str]:
    """Give the values of each incident's first few columns. One call is much faster than many."""
    named = [list(baselines.items())[:MAX_TOP_FEATURES] for baselines in incidents]
    triples = [(c, b.value, compute_value_before(model, c, b)) for items in named for c, b in items]
    pairs = iter(format_value_pairs(model, triples))
    return [
        "; ".join("{}={} (was {})".format(names[column], *next(pairs)) for column, _ in items)
        for items in named
    ]


def compute_value_before(model: FittedModel, column: int, baseline: Baseline) -> float:
    """Return what was normal before the incident, at the time of day of the latest value."""
    if abs(baseline.deviation) > 1e9 * baseline.width:  # The subtraction would lose all digits.
        return baseline.before
    lows, highs = model.evident_bounds
    value = shift_value(model, baseline.value, column, -baseline.deviation)
    return float(min(max(value, lows[column]), highs[column]))
