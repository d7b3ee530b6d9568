"""Find the files that a log has been rotated into since its checkpoint was saved."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from anomcli.errors import Error
from anomcli.frozen import Frozen, replace
from anomcli.readers.formats.compression import open_decompressed
from anomcli.scoring.logs.checkpoint import MAX_WATCHED_FILES, Checkpoint
from anomcli.scoring.logs.snapshot import Snapshot

_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zstd?|zip|lz4|lzma|Z)$")
_NUMBER_OR_DATE = r"(\.\d+|[-_.]\d{4}[-_.:T\d]{2,}Z?)"
_COMPARED_BYTES = 1 << 16


@dataclass(frozen=True)
class RotatedFile:
    """A directory entry that may be a rotated file of the log at `log_path`."""

    path: Path
    log_path: Path
    inode: int
    size: int = field(compare=False)
    mtime: float = field(compare=False)

    @property
    def uncompressed_name(self) -> str:
        return _COMPRESSION_SUFFIX.sub("", self.path.name)

    @property
    def is_compressed(self) -> bool:
        return self.uncompressed_name != self.path.name

    @property
    def name_pattern(self) -> str:
        """The name without the log's stem, with each number replaced by 0."""
        return re.sub(r"\d+", "0", self.uncompressed_name.removeprefix(self.log_path.stem))

    @property
    def rotation_number(self) -> int:
        """2 for log.csv.2.gz and log.2.csv; 0 for a date."""
        match = re.search(r"\.(\d{1,4})(\.[a-zA-Z]\w*)?$", self.uncompressed_name)
        return int(match[1]) if match else 0

    def is_modified_since(self, checkpoint: Checkpoint) -> bool:
        # Compression may truncate the mtime to whole seconds.
        return self.mtime >= checkpoint.mtime or self.mtime == checkpoint.mtime // 1

    def open_snapshot(self) -> Snapshot:
        """Open the file, even if it has been renamed or compressed since it was listed."""
        try:
            if self.path.exists() and self.path.stat().st_ino == self.inode:
                return Snapshot(self.path)
            candidates = _list_candidates({self.path.parent}, self.log_path, set())
            for file in sorted(candidates, key=lambda other: other.inode != self.inode):
                if file.mtime == self.mtime:
                    return Snapshot(file.path)
        except OSError as error:
            raise Error(f"cannot read {self.path}: {error.strerror}.") from error
        raise Error(f"{self.path} was removed during the run.")

    def check_content(self, predicate: Callable[[Snapshot], bool]) -> bool:
        """Return `predicate` of the file's snapshot, or False if the file is unreadable."""
        with suppress(Error), self.open_snapshot() as snapshot:
            return predicate(snapshot)
        return False

    def matches_any(self, checkpoints: list[Checkpoint]) -> bool:
        return bool(checkpoints) and self.check_content(
            lambda snapshot: any(map(snapshot.matches_checkpoint, checkpoints))
        )


class RotatedFiles(Frozen):
    files: list[RotatedFile]  # oldest first
    finished: Mapping[RotatedFile, Checkpoint] = {}  # fully read, and unchanged since
    checkpointed: RotatedFile | None = None  # the file that was the log in the previous run
    recent: Set[RotatedFile] = frozenset()  # to be read even if no checkpoint matches them
    has_missing_file: bool = False  # whether a file that may have had unread rows is missing


def has_rotated_name(path: Path, log_path: Path) -> bool:
    """Return whether `path` is named like log.csv.1, log.1.csv or old/log.csv-20260104.gz."""
    if not path.name.startswith(log_path.stem):
        return False
    stem, suffix = re.escape(log_path.stem), re.escape(log_path.suffix)
    pattern = f"{stem}({suffix}{_NUMBER_OR_DATE}|{_NUMBER_OR_DATE}{suffix})"
    match = re.fullmatch(pattern, _COMPRESSION_SUFFIX.sub("", path.name))
    return match is not None and not _has_other_log(path.parent, log_path)


def discover_rotated_files(
    log_path: Path, log: Snapshot, checkpoint: Checkpoint | None, input_paths: Set[Path]
) -> RotatedFiles:
    """Classify the rotated files of `log`. Those in `input_paths` are read on a first run too."""
    checkpoints = [checkpoint, *checkpoint.rotated_checkpoints] if checkpoint else []
    is_same_log = bool(
        checkpoint and checkpoint.has_unique_fingerprint and log.matches_checkpoint(checkpoint)
    )
    directories = {log_path.resolve().parent, *(Path(old.path).parent for old in checkpoints[1:])}
    directories |= {path.parent for path in input_paths if has_rotated_name(path, log_path)}
    if not (is_same_log and checkpoints[0].inode == log.inode):
        entries = _list_entries(log_path.parent) + _list_entries(log_path.parent.parent)
        directories |= {Path(entry) for entry in entries if os.path.isdir(entry)}  # noqa: PTH112
    files = _list_candidates(directories, log_path, {old.inode for old in checkpoints})
    files = [file for file in files if file.inode != log.inode]
    conventional = {file for file in files if has_rotated_name(file.path, log_path)}
    requested = {file for file in conventional if file.path in input_paths}
    if checkpoint is None:
        return RotatedFiles([file for file in files if file in conventional], recent=requested)

    by_stat = {(old.inode, old.size, old.mtime): old for old in checkpoint.rotated_checkpoints}
    finished = {f: old for f in files if (old := by_stat.get((f.inode, f.size, f.mtime)))}
    checkpointed = _find_checkpointed_file(files, conventional, log, checkpoint)
    siblings = _find_siblings(checkpointed, files) if checkpointed else set()
    later = siblings if siblings and checkpoint.has_unique_fingerprint else siblings | conventional
    eligible = requested if is_same_log and not checkpointed else requested | later
    recent = {file for file in eligible if file not in finished and _is_recent(file, checkpoint)}
    related = conventional | siblings | {checkpointed, *finished}
    files = [file for file in files if file in related or _is_watched(file, checkpoint)]
    rotated = RotatedFiles(files, finished, checkpointed, recent)
    if checkpointed:
        return replace(rotated, has_missing_file=_has_number_gap(checkpointed, siblings, recent))
    return replace(rotated, has_missing_file=not is_same_log and _is_lost(checkpoint, rotated, log))


def _find_checkpointed_file(
    files: list[RotatedFile], conventional: Set[RotatedFile], log: Snapshot, checkpoint: Checkpoint
) -> RotatedFile | None:
    """Return the file that the log of `checkpoint` was renamed or copied to, if any."""
    is_same_log, inode = log.matches_checkpoint(checkpoint), checkpoint.inode
    # Older rotated files may start with the same rows, so they are tried last.
    older = {old.inode for old in checkpoint.rotated_checkpoints}
    files = sorted(files, key=lambda f: (f.inode != inode, f.inode in older, f not in conventional))
    for file in files:
        if checkpoint.has_unique_fingerprint:
            is_newer = file.is_modified_since(checkpoint) and not (
                is_same_log and (file not in conventional or _is_watched(file, checkpoint))
            )
            is_candidate = is_newer or file.inode == inode
        else:
            is_candidate = file.inode == inode and file.path.name.startswith(file.log_path.stem)
        if is_candidate and file.matches_any([checkpoint]):
            # If it and the newest file are prefixes of the log, copytruncate has yet to truncate.
            copies = {file, max(conventional | {file}, key=lambda other: other.mtime)}
            is_copy = (copy.check_content(lambda old: old.is_copy_of(log)) for copy in copies)
            if log.inode != inode or not all(is_copy):
                return file
    return None


def _is_lost(checkpoint: Checkpoint, rotated: RotatedFiles, log: Snapshot) -> bool:
    """Return whether an unmatched `checkpoint` means data loss. One with no rows may not."""
    if checkpoint.has_unique_fingerprint:
        return True
    if rotated.recent:  # The log became the first of these, unless that has been deleted too.
        older = [old for old in checkpoint.rotated_checkpoints if old.has_unique_fingerprint]
        is_all_new = len(rotated.files) == len(rotated.recent) > 1
        return is_all_new and bool(older) and not any(f.matches_any(older) for f in rotated.files)
    has_copy = any(
        old.fingerprint == checkpoint.fingerprint and file.is_modified_since(checkpoint)
        for file, old in rotated.finished.items()
    )
    is_rewritten = log.size == checkpoint.size and log.stat_result.st_mtime != checkpoint.mtime
    is_truncated = (is_rewritten or not log.matches_checkpoint(checkpoint)) and not has_copy
    return checkpoint.inode != 0 and (checkpoint.inode != log.inode or is_truncated)


def _is_watched(file: RotatedFile, checkpoint: Checkpoint) -> bool:
    """Return whether `file` is a known rotated file, and not another that reuses its inode."""
    same_inode = [old for old in checkpoint.rotated_checkpoints if old.inode == file.inode]
    return file.matches_any(
        [old for old in same_inode if old.has_unique_fingerprint or old.path == str(file.path)]
    )


def _is_recent(file: RotatedFile, checkpoint: Checkpoint) -> bool:
    """Return whether `file` is newer than `checkpoint`, and was not evicted from its list."""
    mtimes = [old.mtime for old in checkpoint.rotated_checkpoints]
    evicted_until = min(mtimes) if len(mtimes) >= MAX_WATCHED_FILES else 0
    return file.is_modified_since(checkpoint) and file.mtime > evicted_until


def _has_number_gap(
    file: RotatedFile, siblings: Set[RotatedFile], recent: Set[RotatedFile]
) -> bool:
    """Return whether, say, `file` is log.3 and log.2 is missing. False if the numbers ascend."""
    lower = {other for other in siblings if other.rotation_number < file.rotation_number}
    return lower <= recent and len(lower) < file.rotation_number - 1


def _find_siblings(file: RotatedFile, files: list[RotatedFile]) -> set[RotatedFile]:
    """Return the `files` whose names differ from that of `file` only in their digits."""
    pattern, directories = file.name_pattern, (file.log_path.parent, file.path.parent)
    nearby = (other for other in files if other.path.parent in directories)
    return {other for other in nearby if "0" in pattern and other.name_pattern == pattern}


def _list_candidates(directories: Set[Path], log_path: Path, inodes: Set[int]) -> list[RotatedFile]:
    """Return possible rotated files, oldest first. Rescan until no rename is in progress."""
    unique = {path.resolve(): path for path in [*directories, log_path.parent]}.values()
    previous = None
    while (files := {f for d in unique for f in _scan_directory(d, log_path, inodes)}) != previous:
        previous = files
    return sorted(files, key=lambda file: (-file.rotation_number, file.mtime, file.path))


def _scan_directory(directory: Path, log_path: Path, inodes: Set[int]) -> Iterator[RotatedFile]:
    """Yield the files that have one of `inodes`, or whose name starts like the log's."""
    prefixes: tuple[str, ...] = (log_path.stem,)
    if log_path.is_symlink():  # A target such as app-20260104.csv adds the prefix "app-".
        prefixes += (re.split(r"[\d.]", log_path.resolve().name)[0],)
    has_other_log = _has_other_log(directory, log_path)
    for entry in _list_entries(directory):
        if entry.inode() in inodes or (entry.name.startswith(prefixes) and not has_other_log):
            with suppress(OSError):
                info, path = entry.stat(), Path(entry)
                # Any user can create a file in a sticky directory such as /var/tmp.
                is_sticky = directory.stat().st_mode & stat.S_ISVTX
                if is_sticky and info.st_uid not in _get_trusted_uids(log_path):
                    continue
                if entry.is_file() and path != log_path and not _is_being_compressed(path):
                    yield RotatedFile(path, log_path, info.st_ino, info.st_size, info.st_mtime)


def _has_other_log(directory: Path, log_path: Path) -> bool:
    """Return whether `directory` has a different log of that name, as host-b/ has for host-a/."""
    return directory != log_path.parent and os.path.exists(directory / log_path.name)  # noqa: PTH110


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:
        return list(entries)
    return []


def _get_trusted_uids(log_path: Path) -> set[int]:
    return {0, os.geteuid(), (log_path if log_path.exists() else log_path.parent).stat().st_uid}


def _is_being_compressed(path: Path) -> bool:
    """Return whether `path` is like log.1.gz, complete or not, and its source log.1 exists."""
    if not _COMPRESSION_SUFFIX.search(path.name):
        return False
    try:
        with path.with_suffix("").open("rb") as original, path.open("rb") as raw:
            head = original.read(_COMPARED_BYTES)
            return head.startswith(open_decompressed(raw, "").read(_COMPARED_BYTES))
    except (Error, OSError) as error:
        return isinstance(error, Error)
