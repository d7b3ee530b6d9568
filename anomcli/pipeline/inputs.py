"""Open a command's inputs, one after another."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np

from anomcli.errors import Error
from anomcli.frozen import Frozen, replace
from anomcli.listener import NULL_LISTENER
from anomcli.model.fitted import FittedModel
from anomcli.pipeline.feature_batch import MappedInput
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.readers.columns.times import join_time_columns
from anomcli.readers.opening import open_bytes
from anomcli.readers.options import Source
from anomcli.stats.arrays import Floats


@contextmanager
def spool_pipes(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """Yield `sources` with each pipe replaced by a temporary file, which can be read again."""
    with ExitStack() as stack:

        def spool_pipe(source: Source) -> Source:
            file = stack.enter_context(tempfile.NamedTemporaryFile())
            shutil.copyfileobj(open_bytes(source, stack), file)
            file.flush()
            return Source(file.name, source.variable, original_name=str(source.container))

        yield [source if source.can_be_reread else spool_pipe(source) for source in sources]


def iter_inputs(pipeline: Pipeline, sources: Sequence[Source]) -> Iterator[MappedInput]:
    """Yield each input, which stays open until the next is requested."""
    for source in sources:
        with pipeline.open_input(source) as mapped_input:
            yield mapped_input


class Inputs(Frozen):
    column_names: list[list[str]]  # of each source; empty if there is only one
    mapped_inputs: Iterator[MappedInput]  # a rotated log yields more than one
    has_several_inputs: bool


@contextmanager
def open_inputs(
    pipeline: Pipeline, sources: Sequence[Source], logs: Mapping[Source, Iterator[MappedInput]] = {}
) -> Iterator[Inputs]:
    """Check several `sources` up front, so that an invalid one fails before any output."""
    silent_pipeline = replace(pipeline, listener=NULL_LISTENER, pending_samples=None)
    column_names, start_times = [], dict.fromkeys(sources, np.inf)
    pipes: dict[Source, list[MappedInput]] = {}
    with ExitStack() as pipe_stack:
        for source in sources if len(sources) > 1 else ():
            with ExitStack() as file_stack, suppress(*[Error] * (source in logs)):
                if source.can_be_reread or source in logs:
                    mapped_input = file_stack.enter_context(silent_pipeline.open_input(source))
                else:
                    mapped_input = pipe_stack.enter_context(pipeline.open_input(source))
                    pipes[source] = [mapped_input]
                column_names.append(mapped_input.table.names)
                timestamps = read_first_timestamps(mapped_input)
                start_times[source] = float(np.fmin.reduce(timestamps, initial=np.inf))
        if pipeline.time_mode:  # `web.csv*` lists today's file before yesterday's.
            sources = sorted(sources, key=start_times.__getitem__)
        iterables = (logs.get(s) or pipes.get(s) or iter_inputs(pipeline, [s]) for s in sources)
        mapped_inputs = (mapped_input for iterable in iterables for mapped_input in iterable)
        yield Inputs(column_names, mapped_inputs, len(sources) > 1)


def read_first_timestamps(mapped_input: MappedInput) -> Floats:
    """Return the timestamps of the table's head; none if its times have no dates."""
    grouper, head = mapped_input.grouper, mapped_input.table.head
    if not (grouper.time_parser and mapped_input.has_dates):
        return np.zeros(0)
    cells = join_time_columns([head.to_series(index) for index in grouper.time_columns])
    return grouper.time_parser.parse_times(cells).timestamps


def iter_scored_batches(
    model: FittedModel, pipeline: Pipeline, source: MappedInput
) -> Iterator[ScoredBatch]:
    """Yield scored batches with row numbers. Silence alerts need `pipeline.time_mode` "all"."""
    for batch, scored in pipeline.map_batches(source, partial(ScoredBatch.from_batch, model)):
        yield replace(scored, batch=batch)
