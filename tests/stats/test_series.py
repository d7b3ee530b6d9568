"""Compare the vectorized series operations with plain loops, for any batch boundary."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from anomcli.stats.series import Segments, SeriesIndex

ROWS = st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0.0, 1, 2, np.nan])), min_size=1)
BOUNDARIES = st.integers(0, 12)


def apply_in_two_batches(rows, boundary, operation, state):
    series, values = np.array(rows, float).T
    result = np.empty(len(rows))
    for batch in filter(len, np.split(np.arange(len(rows)), [boundary])):
        index = SeriesIndex.from_codes(series[batch].astype(int))
        result[batch[index.order]] = operation(index.segments, values[batch[index.order]], state)
    return result


def list_histories(rows):
    """Return the earlier values in each row's series."""
    return [
        [value for other_series, value in rows[:index] if other_series == series]
        for index, (series, _) in enumerate(rows)
    ]


@given(ROWS, BOUNDARIES)
def test_shift_valid_values(rows, boundary):
    def shift_column(segments, values, state):
        return segments.shift_valid_values(values[:, None], state)[:, 0]

    expected = [
        next((value for value in reversed(history) if not np.isnan(value)), np.nan)
        for history in list_histories(rows)
    ]
    actual = apply_in_two_batches(rows, boundary, shift_column, np.full((3, 1), np.nan))
    np.testing.assert_array_equal(actual, expected)


@given(ROWS, BOUNDARIES)
def test_rolling_maximum(rows, boundary):
    state = np.full((3, 4), np.nan)
    actual = apply_in_two_batches(rows, boundary, Segments.compute_rolling_maximum, state)
    expected = [np.fmax.reduce([np.nan, *history[-4:]]) for history in list_histories(rows)]
    np.testing.assert_array_equal(actual, expected)


@given(ROWS, BOUNDARIES)
def test_run_lengths(rows, boundary):
    def count_positive_runs(segments, values, state):
        mask = np.column_stack([values >= 0, values > 0])
        row_indices, column_indices, lengths = segments.compute_run_lengths(mask, state)
        result = np.zeros(mask.shape)
        result[row_indices, column_indices] = lengths
        return result[:, 1]

    expected = [
        next(lag for lag, value in enumerate([current, *history[::-1], 0]) if not value > 0)
        for history, (_, current) in zip(list_histories(rows), rows, strict=True)
    ]
    actual = apply_in_two_batches(rows, boundary, count_positive_runs, np.zeros((3, 2), int))
    assert actual.tolist() == expected
