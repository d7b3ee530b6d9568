"""Read the new rows of a log: first those in its rotated files, then those in the log itself."""

import io
import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.listener import Listener
from anomcli.pipeline.cursor import Cursor
from anomcli.readers.columns.pairs import add_pair_columns, remove_pair_columns
from anomcli.readers.opening import is_plain_text, open_text
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import Position, Table
from anomcli.readers.text.delimited import EmptyInputError, resume_table
from anomcli.scoring.logs import rotation
from anomcli.scoring.logs.checkpoint import MAX_WATCHED_FILES, Checkpoint, hash_last_line
from anomcli.scoring.logs.snapshot import Snapshot

_START = Checkpoint(0, 0, 0, "", 0, 0, ())
_RETENTION_SECONDS = 30 * 86_400
_DATA_LOSS = "Rows may have been lost."


def is_log(source: Source, sources: Sequence[Source] = ()) -> bool:
    """Return whether `source` is a plain text file, a missing file, or a rotated file of either."""
    if source.data is not None or source.variable or source.path == "-":
        return False
    if not source.is_file:
        return not os.path.exists(source.path)  # noqa: PTH110
    if parent_log := _find_parent_log(source, sources):
        return is_log(parent_log)
    return not os.access(source.path, os.R_OK) or is_plain_text(Path(source.path))


def follow_log(
    source: Source,
    checkpoints: dict[str, Checkpoint],
    sources: Sequence[Source],
    read_options: ReadOptions,
    listener: Listener,
) -> Iterator[Cursor]:
    """Yield a cursor over each file's new rows, oldest first, and then update `checkpoints`.

    Each cursor must be read to its end, or left unread, before the next is requested.
    """
    if _find_parent_log(source, sources):
        return
    path = _get_absolute_path(source)
    try:
        log, is_missing = Snapshot(path), False
    except OSError as error:
        listener.problem(f"cannot read {source}: {error.strerror}.")
        listener.unreadable_input(str(source))
        log, is_missing = Snapshot(Path(os.devnull)), True
    with log:
        saved, input_paths = checkpoints.get(str(path)), set(map(_get_absolute_path, sources))
        rotated = rotation.discover_rotated_files(path, log, saved, input_paths)
        has_new_files = rotated.checkpointed or rotated.recent
        if is_missing and (rotated.has_missing_file or not has_new_files):
            return
        others = [other for other in checkpoints.values() if other is not saved]
        others = [old for other in others for old in (other, *other.rotated_checkpoints)]
        saved, fingerprint = saved or _START, log.compute_fingerprint(log.size)
        follower = _LogFollower(source, read_options, listener, log, rotated, saved, others, saved)
        start, may_overlap = follower.find_log_start()
        rotated_checkpoints = yield from follower.read_rotated_files()
        end = yield from follower.read_file(log, str(source), start, may_overlap)
        if not log.is_intact():  # The next run will find the remaining rows in copytruncate's copy.
            end = replace(end, fingerprint=fingerprint, hashed_bytes=log.size, last_line_hash="")
        if is_missing:
            end = replace(end, inode=0, mtime=saved.mtime)
        checkpoints[str(path)] = replace(end, path="", rotated_checkpoints=rotated_checkpoints)


def find_rotated_files(sources: Sequence[Source]) -> list[Path]:
    """Return the rotated files of `sources` that a run with no checkpoint does not read."""
    input_paths = set(map(_get_absolute_path, sources))
    paths = (_get_absolute_path(source) for source in sources if is_log(source, sources))
    with Snapshot(Path(os.devnull)) as empty:
        logs = [rotation.discover_rotated_files(path, empty, None, input_paths) for path in paths]
    return [file.path for log in logs for file in log.files if file.path not in input_paths]


def get_state_key(source: Source) -> str:
    return str(_get_absolute_path(source))


def drop_expired_checkpoints(checkpoints: dict[str, Checkpoint]) -> None:
    """Drop the checkpoints of old, deleted logs, which accumulate if each day has a new name."""
    latest_mtime = max((checkpoint.mtime for checkpoint in checkpoints.values()), default=0)
    for path, checkpoint in list(checkpoints.items()):
        if checkpoint.mtime < latest_mtime - _RETENTION_SECONDS and not os.path.exists(path):  # noqa: PTH110
            del checkpoints[path]


class _LogFollower(Struct):
    """One run over the files of one log. Each `read_*` yields cursors and returns checkpoints."""

    source: Source
    read_options: ReadOptions
    listener: Listener
    log: Snapshot
    rotated: rotation.RotatedFiles
    saved: Checkpoint  # of the previous run
    other_checkpoints: list[Checkpoint]  # of other inputs, whose files may have been renamed
    latest: Checkpoint  # supplies the header for a file that has none

    def find_log_start(self) -> tuple[Checkpoint, bool]:
        """Return where the log's new rows start, and whether it is an overlapping export."""
        saved, is_rotated = self.saved, self.rotated.checkpointed is not None
        start = self._find_start(self.log, [] if is_rotated else [saved])
        is_replaced = not is_rotated and start is _START and bool(saved.last_line_hash)
        may_overlap = is_replaced and self.log.contains_line(saved.last_line_hash)
        if self.rotated.has_missing_file and not may_overlap and not start.has_unique_fingerprint:
            cause = "was truncated, replaced or rotated, and some earlier content was not found"
            self.listener.problem(f"{self.source} {cause}. {_DATA_LOSS}")
        elif is_rotated:
            self.listener.note(f"{self.source} was rotated, so it was read from the start.")
        return start, may_overlap

    def read_rotated_files(self) -> Generator[Cursor, None, tuple[Checkpoint, ...]]:
        rotated, ends = self.rotated, dict(self.rotated.finished)
        unmatched = [old for old in self.saved.rotated_checkpoints if old not in ends.values()]
        newest = sorted(rotated.files, key=lambda file: file.mtime)[-MAX_WATCHED_FILES:]
        for file in rotated.files:
            is_checkpointed = file == rotated.checkpointed
            if file in ends and not is_checkpointed:
                continue
            candidates = [self.saved] if is_checkpointed else self._find_candidates(file, unmatched)
            has_new_rows = is_checkpointed or file in rotated.recent
            ends[file] = replace(_START, inode=file.inode, mtime=file.mtime, size=file.size)
            if not (has_new_rows or candidates or (file in newest and not file.is_compressed)):
                continue
            try:
                snapshot = file.open_snapshot()
            except Error as error:
                if has_new_rows:
                    self.listener.problem(f"{error} {_DATA_LOSS}")
                continue
            with snapshot:
                matched = _find_furthest_match(snapshot, candidates)
                unmatched = [old for old in unmatched if old is not matched]
                start = self._find_start(snapshot, candidates)
                ends[file] = yield from self._read_rotated_file(file, snapshot, start)
        if any(old.size is None for old in unmatched):
            cause = "ended in an incomplete line and is now missing"
            self.listener.problem(f"a rotated file of {self.source} {cause}. {_DATA_LOSS}")
        return tuple(replace(ends[file], path=str(file.path), last_line_hash="") for file in newest)

    def read_file(
        self, snapshot: Snapshot, name: str, start: Checkpoint, may_overlap: bool = False
    ) -> Generator[Cursor, None, Checkpoint]:
        latest = self.latest
        end = start if start.line_count else _count_skipped_lines(start, snapshot)
        if not (start.offset and start.header):
            end = replace(end, column_names=latest.column_names, delimiter=latest.delimiter)
        stream: io.BufferedReader = io.BufferedReader(snapshot)
        table = self._open_table(stream, name, end) if end.offset < snapshot.size else None
        if table and table.reader:
            cursor = Cursor(replace(table, size=snapshot.size))
            cursor.may_overlap = may_overlap
            yield cursor
            if cursor.is_started and (header := table.get_header()):
                end = replace(
                    end,
                    offset=min(table.reader.offset, snapshot.size),
                    row_count=cursor.position.row_count,
                    line_count=cursor.position.line_count,
                    column_names=header.names,
                    delimiter=header.delimiter,
                )
        stream.detach()
        self.latest = end
        return _add_file_identity(end, snapshot)

    def _read_rotated_file(
        self, file: rotation.RotatedFile, snapshot: Snapshot, start: Checkpoint
    ) -> Generator[Cursor, None, Checkpoint]:
        may_be_copy = self.log.inode == self.saved.inode and file != self.rotated.checkpointed
        is_copy = may_be_copy and snapshot.is_copy_of(self.log)
        if is_copy or (start is _START and file not in self.rotated.recent):
            return _skip_file(snapshot)
        # The writer may have a renamed file open in mid-line, until the new log has rows.
        is_open = start.inode == file.inode if start.row_count else not file.is_compressed
        is_open &= file is self.rotated.files[-1]
        is_final = not is_open or next(self.log.iter_blocks(self.log.size), b"").count(b"\n") > 1
        if is_final:
            snapshot.terminate_last_line(self.read_options.encoding)
        name = Path(self.source.path).parent / os.path.relpath(file.path, file.log_path.parent)
        end = yield from self.read_file(snapshot, str(name), start)
        if is_final or end.size is not None:
            return replace(end, size=file.size)
        fingerprint = snapshot.compute_fingerprint(snapshot.size)
        return replace(end, fingerprint=fingerprint, hashed_bytes=snapshot.size)

    def _open_table(self, stream: io.BufferedReader, name: str, start: Checkpoint) -> Table | None:
        try:
            stream.seek(0)
            options = replace(self.read_options, is_growing=True)
            table = open_text(stream, Source(name), remove_pair_columns(options))
            position = Position(start.row_count, start.line_count)
            table = resume_table(table, start.offset, position, start.header)
            return add_pair_columns(table, options)
        except Error as error:
            if not isinstance(error, EmptyInputError):
                self.listener.problem(str(error))
                if stream.raw is self.log:
                    self.listener.unreadable_input(name)
            return None

    def _find_start(self, snapshot: Snapshot, candidates: list[Checkpoint]) -> Checkpoint:
        same_inode = (old for old in self.other_checkpoints if old.inode == snapshot.inode)
        renamed = [old for old in same_inode if old.has_unique_fingerprint]
        return _find_furthest_match(snapshot, candidates + renamed)

    def _find_candidates(
        self, file: rotation.RotatedFile, checkpoints: list[Checkpoint]
    ) -> list[Checkpoint]:
        """Return the `checkpoints` that may be `file`'s. One with no rows would match any file."""
        is_modified = file.is_modified_since(self.saved)
        older = filter(file.is_modified_since, checkpoints)
        return [old for old in older if old.has_unique_fingerprint or is_modified]


def _get_absolute_path(source: Source) -> Path:
    return Path(source.path).absolute()


def _find_parent_log(source: Source, sources: Sequence[Source]) -> Source | None:
    """Return the log in `sources` that `source` is a rotated file of, as with the glob log.csv*."""
    path = _get_absolute_path(source)
    logs = (log for log in sources if rotation.has_rotated_name(path, _get_absolute_path(log)))
    return next(logs, None)


def _find_furthest_match(snapshot: Snapshot, checkpoints: list[Checkpoint]) -> Checkpoint:
    return max(
        filter(snapshot.matches_checkpoint, checkpoints),
        key=lambda match: (match.offset, match.hashed_bytes, match.inode == snapshot.inode),
        default=_START,
    )


def _add_file_identity(checkpoint: Checkpoint, snapshot: Snapshot) -> Checkpoint:
    """Return `checkpoint` with the fields by which the next run recognizes the file."""
    tail = snapshot.read_before(checkpoint.offset) if checkpoint.row_count else b""
    return replace(
        checkpoint,
        fingerprint=snapshot.compute_fingerprint(checkpoint.offset),
        hashed_bytes=0 if checkpoint.line_count else checkpoint.offset,
        last_line_hash=hash_last_line(tail),
        inode=snapshot.inode,
        mtime=snapshot.stat_result.st_mtime,
        size=snapshot.stat_result.st_size if checkpoint.offset == snapshot.size else None,
        rotated_checkpoints=(),
    )


def _skip_file(snapshot: Snapshot) -> Checkpoint:
    """Return a checkpoint after the last complete line of a file that is not to be scored."""
    tail = snapshot.read_before(snapshot.size, 1 << 16)
    end = replace(_START, offset=snapshot.size - len(tail) + tail.rfind(b"\n") + 1)
    if len(tail) == snapshot.size:  # A larger file's lines are counted only if it grows.
        end = _count_skipped_lines(end, snapshot)
    return replace(_add_file_identity(end, snapshot), size=snapshot.stat_result.st_size)


def _count_skipped_lines(checkpoint: Checkpoint, snapshot: Snapshot) -> Checkpoint:
    line_count = sum(block.count(b"\n") for block in snapshot.iter_blocks(checkpoint.offset))
    return replace(checkpoint, row_count=max(line_count - 1, 0), line_count=line_count)
