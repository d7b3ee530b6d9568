"""The state file, which persists a monitor between runs. docs/files.md describes its keys."""

import fcntl
import os
import shlex
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from anomcli.alerting.mute import MuteSchedule
from anomcli.alerting.saved import SavedTracker
from anomcli.errors import Error
from anomcli.files import open_atomic
from anomcli.frozen import replace
from anomcli.json_file import SchemaError, load_document, serialize_json
from anomcli.listener import Listener
from anomcli.model.file import pack_series, unpack_series
from anomcli.model.file_schema import SavedSeries
from anomcli.model.fitted import FittedModel
from anomcli.pipeline.pivot.wide_table import PendingSamples
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.pipeline.series_state import SeriesStateStage
from anomcli.readers.options import Source
from anomcli.scoring.logs.checkpoint import Checkpoint, hash_last_line
from anomcli.scoring.logs.follow import find_rotated_files
from anomcli.scoring.sample_history import SampleHistory, SavedHistory

_LOCK_TIMEOUT_SECONDS = 60
_SAVED_MARKER = "saved\n"
"""In the lock file, it distinguishes a truncated state file from one that `touch` created."""


class State(Struct, forbid_unknown_fields=True):
    """The file's schema, which a run updates in place. Each dict is keyed by an input's path."""

    format: Literal["anomcli-state"]
    version: Literal[3]
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict, name="inputs")
    alert_tracker: SavedTracker | None = field(default=None, name="alerts")
    incident_trackers: dict[str, SavedTracker] = field(default_factory=dict, name="incidents")
    warning_subjects: list[str] = field(default_factory=list, name="warned")  # of the last run
    pending_samples: dict[str, PendingSamples] = field(default_factory=dict, name="waiting")
    sample_history: SavedHistory = field(default_factory=SavedHistory, name="scored")
    model_checksum: int | None = field(default=None, name="model")  # of the initial `series_state`
    series_state: SavedSeries | None = field(default=None, name="memory")


def _migrate_version_1(document: dict[str, Any]) -> None:
    """Version 1 stored open incidents in the checkpoints."""
    document["incidents"] = {}
    for path, checkpoint in document["inputs"].items():
        stored = checkpoint.pop("open_incidents")
        incidents = [{"key": old["key"], "tick": -old["quiet_rows"]} for old in stored]
        document["incidents"][path] = {"open_incidents": incidents}


def _migrate_version_2(document: dict[str, Any]) -> None:
    """Version 2 stored only each series' latest time, and each log's last line as text."""
    document["scored"] = {"series": document.pop("last_seen", None)}
    for log_checkpoint in document.get("inputs", {}).values():
        for checkpoint in (log_checkpoint, *log_checkpoint.get("rotated", ())):
            last_line = checkpoint.pop("last_line", "").encode("latin-1", "replace")
            checkpoint["last_line_hash"] = hash_last_line(last_line)


@contextmanager
def open_state(path: Path, sources: Sequence[Source], listener: Listener) -> Iterator[State]:
    """Lock and load the state, and save it if the block exits without an error."""
    lock_path = Path(f"{path.resolve()}.lock")
    try:
        lock = lock_path.open("a")
    except OSError as error:
        raise Error(f"cannot write --state {path}: {error.strerror}.") from error
    with lock:
        _acquire_lock(lock.fileno(), path)
        if not path.exists():
            lock.truncate(0)
        was_saved = lock_path.stat().st_size > 0
        yield (state := _load_or_reset(path, was_saved, sources, listener))
        with open_atomic(path, _choose_file_mode(path, sources)) as stream:
            stream.write(serialize_json(state))
        if not was_saved:
            lock.write(_SAVED_MARKER)


def read_state(path: Path) -> State:
    """Load an existing state without a lock, which is safe as runs replace the file atomically."""
    if not path.exists():
        raise Error(f"--state {path} does not exist. `score --state` creates it.")
    try:
        return _load_state(path, was_saved=True)
    except SchemaError as error:
        raise Error(f"{path} is not a usable state file: {error}.") from error


def _acquire_lock(descriptor: int, state_path: Path) -> None:
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while time.monotonic() <= deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise Error(f"another run is still using --state {state_path}. The next run will catch up.")


def _choose_file_mode(path: Path, sources: Sequence[Source]) -> int:
    """Return 0600 for a new file, else its mode minus users who cannot read `sources`."""
    if not path.exists():
        return 0o600
    state_status = path.stat()
    mode = stat.S_IMODE(state_status.st_mode)
    for source in sources:
        with suppress(OSError):
            status = os.stat(sys.stdin.fileno() if source.path == "-" else source.path)  # noqa: PTH116
            if not status.st_mode & stat.S_IROTH:
                is_shared = status.st_mode & stat.S_IRGRP and status.st_gid == state_status.st_gid
                mode &= 0o770 if is_shared else 0o700
    return mode


def _load_or_reset(
    path: Path, was_saved: bool, sources: Sequence[Source], listener: Listener
) -> State:
    """Report a corrupt state and start a new one. Reject a file that was never a state."""
    try:
        return _load_state(path, was_saved)
    except SchemaError as error:
        cause = f"{path} is not a usable state file: {error}."
    except Error as error:  # An unknown version, which a newer release may be able to read.
        raise Error(f"{error}{_describe_recovery(path, sources)}") from error
    recovery = _describe_recovery(path, sources)
    with path.open("rb") as stream:
        if not (was_saved or b'"anomcli-state"' in stream.read(100)):
            raise Error(f"{cause} Use another --state, or delete it to score every row.{recovery}")
    listener.problem(
        f"{cause} Scoring restarts at the first row with no open incidents, so records may repeat. "
        f"Rows may have been lost.{recovery}"
    )
    if path.stat().st_size:
        with open_atomic(Path(f"{path}.corrupt"), 0o600) as backup, path.open("rb") as stream:
            shutil.copyfileobj(stream, backup)
    return State("anomcli-state", 3)


def _describe_recovery(path: Path, sources: Sequence[Source]) -> str:
    if not (rotated_files := find_rotated_files(sources)):
        return ""
    return (
        f" Rotated files may hold unscored rows. To score them, delete {path} and run the command "
        f"once with every rotated file added to its inputs: {shlex.join(map(str, rotated_files))}"
    )


def _load_state(path: Path, was_saved: bool) -> State:
    is_empty = path.is_file() and not path.stat().st_size
    if is_empty and was_saved:
        raise SchemaError("it was truncated to 0 bytes")
    if is_empty or not path.exists():
        return State("anomcli-state", 3)
    migrations = {1: _migrate_version_1, 2: _migrate_version_2}
    state = load_document(path, State, "anomcli-state", migrations)
    trackers = filter(None, (state.alert_tracker, *state.incident_trackers.values()))
    for packed in (state.sample_history.series, state.series_state, *(t.series for t in trackers)):
        unpack_series(packed)  # Verifies the checksum.
    return state


@contextmanager
def resume_pipeline(
    model: FittedModel,
    read_options: Mapping[str, Any],
    state: State | None,
    listener: Listener,
    mute: MuteSchedule | None,
) -> Iterator[tuple[Pipeline, Callable[[ScoredBatch], None]]]:
    """Yield a pipeline that resumes `state`, and a callback for each batch. Then update `state`."""
    if state is None:
        pipeline = Pipeline.from_model(model, read_options, listener)
        yield mute.attach_to(pipeline) if mute else pipeline, lambda _: None
        return
    # After a refit, the series state of the new model replaces the saved one.
    is_same_model = state.model_checksum == model.series_state.checksum
    saved_arrays = unpack_series(state.series_state) if is_same_model else None
    stage = SeriesStateStage.from_model(model, saved_arrays)
    history = SampleHistory(model, state.sample_history, listener)
    pipeline = Pipeline.from_model(model, read_options, listener, stage)
    pipeline = mute.attach_to(pipeline) if mute else pipeline
    pipeline = replace(
        pipeline,
        time_mode=pipeline.time_mode or "read",
        stages=(history.drop_scored_rows, *pipeline.stages),
        pending_samples=state.pending_samples,
    )
    previous_tracker, tracked_keys = state.alert_tracker, None
    yield pipeline, history.record_flags
    if (tracker := state.alert_tracker) is not previous_tracker and tracker and tracker.series:
        tracked_keys = set(tracker.series.keys)
    state.sample_history, omitted_keys = history.finish_run(tracked_keys)
    state.model_checksum = model.series_state.checksum
    state.series_state = pack_series(stage.to_saved(excluded_keys=omitted_keys))
