"""Open the inputs of `score`, and resume each log from its checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

import numpy as np

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.listener import NULL_LISTENER
from anomcli.pipeline.feature_batch import MappedInput
from anomcli.pipeline.inputs import Inputs, open_inputs, read_first_timestamps
from anomcli.pipeline.pivot.wide_table import iter_timed_out_cursors
from anomcli.pipeline.reading import Pipeline
from anomcli.readers.options import Source
from anomcli.scoring.logs.follow import drop_expired_checkpoints, follow_log, get_state_key, is_log
from anomcli.scoring.state import State

_MAX_DECREASES_PER_INCREASE = 10  # Clock skew between hosts makes timestamps decrease in a log too.


@contextmanager
def open_resumed_inputs(
    pipeline: Pipeline, sources: Sequence[Source], state: State | None
) -> Iterator[Inputs]:
    logs = {
        source: _iter_log_inputs(pipeline, source, sources, state)
        for source in sources
        if state
        and is_log(source, sources)
        and (get_state_key(source) in state.checkpoints or not _is_newest_first(pipeline, source))
    }
    with open_inputs(pipeline, sources, logs) as inputs:
        yield inputs
    if state:
        drop_expired_checkpoints(state.checkpoints)


def _is_newest_first(pipeline: Pipeline, source: Source) -> bool:
    """Return whether timestamps mostly decrease, as in an export whose new rows are prepended."""
    quiet_pipeline = replace(pipeline, listener=NULL_LISTENER, pending_samples=None)
    with suppress(Error), quiet_pipeline.open_input(source) as mapped_input:
        steps = np.diff(read_first_timestamps(mapped_input))
        return bool((steps < 0).sum() > _MAX_DECREASES_PER_INCREASE * (steps > 0).sum() + 3)
    return False


def _iter_log_inputs(
    pipeline: Pipeline, source: Source, sources: Sequence[Source], state: State
) -> Iterator[MappedInput]:
    listener, read_options = pipeline.listener, pipeline.get_read_options(source)
    cursors = follow_log(source, state.checkpoints, sources, read_options, listener)
    timed_out_cursors = iter_timed_out_cursors(source, pipeline.schema, state.pending_samples)
    for cursor in chain(cursors, timed_out_cursors):
        try:
            mapped_input = pipeline.attach_cursor(source, cursor, is_log=True)
        except Error as error:
            # The checkpoint stays, for a run with the right model, and other files are still read.
            listener.problem(f"{error} Its rows were not scored.")
            listener.unreadable_input(str(source))
            continue
        if cursor.may_overlap and not mapped_input.has_timestamps:
            listener.problem(f"{source} was replaced. Rows may have been lost.")
        yield mapped_input
