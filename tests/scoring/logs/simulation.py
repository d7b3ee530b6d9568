"""Random sequences of writes, rotations and runs on a log, checked against the rows written."""

import gzip
import os
import random
from collections import Counter
from itertools import islice
from pathlib import Path

from anomcli.listener import Listener
from anomcli.readers.options import ExpectedSchema, ReadOptions, Source
from anomcli.readers.table import ColumnRequest
from anomcli.scoring.logs.follow import follow_log, is_log

HEADER = b"id,c1,c2\n"
SCHEMA = ExpectedSchema(("id", "c1", "c2"), {"c1": "", "c2": ""}, None)


def read_new_ids(checkpoints, problems, paths=("log.csv",)):
    """Yield the id of each new row, as a run reads it. Update `checkpoints` and `problems`."""
    sources = [Source(str(path)) for path in paths]
    read_options, listener = ReadOptions(expected_schema=SCHEMA), Listener(problem=problems.append)
    for source in sources:
        assert is_log(source, sources)
        for cursor in follow_log(source, checkpoints, sources, read_options, listener):
            for result in cursor.map_batches(ColumnRequest({}), lambda batch: None):
                yield from result.batch.get_column(0)


class LogSimulation:
    """Interleaves a writer, a rotator and a scoring job. File mtimes follow a simulated clock."""

    def __init__(self, seed, directory):
        self.rng = rng = random.Random(seed)
        self.log_path = directory / "app" / "log.csv"
        self.archive_directory = directory / rng.choice(["app", "app", "app/old", "archive"])
        for path in (self.log_path.parent, self.archive_directory):
            path.mkdir(parents=True, exist_ok=True)
        self.uses_copytruncate = rng.random() < 0.3
        self.uses_dates = rng.random() < 0.3
        self.uses_glob = rng.random() < 0.3
        self.compression_age = rng.choice([None, 0, 1])  # in rotations
        self.max_rotated_files = rng.choice([3, 99, 99])
        self.header = rng.choice([HEADER, HEADER, b""])
        self.now, self.rotation_count, self.seen_rotation_count = 1.7e9, 0, 0
        self.rotated_paths = []  # newest first
        self.written_ids, self.score_counts, self.problems, self.checkpoints = [], Counter(), [], {}
        self.pending_bytes = b""  # the rest of an incomplete line
        self.unrecoverable_ids, self.has_deleted_files = set(), False
        self.writer = self.log_path.open("ab", buffering=0)
        self.write_bytes(HEADER)
        self.append_rows()
        self.run_job()

    def update_mtime(self, file):
        self.now += self.rng.choice([0.001, 0.3, 60])
        os.utime(file, (self.now, self.now))

    def write_bytes(self, data):
        self.writer.write(data)
        self.update_mtime(self.writer.fileno())

    def append_rows(self):
        data = self.pending_bytes
        for _ in range(self.rng.randint(1, 3)):
            self.written_ids.append(f"r{len(self.written_ids)}x")
            data += f"{self.written_ids[-1]},9,0\n".encode()
        end = len(data) - self.rng.choice([0, 0, 1, 3, 7])
        self.write_bytes(data[:end])
        self.pending_bytes = data[end:]

    def finish_line(self):
        if self.pending_bytes:
            self.write_bytes(self.pending_bytes)
        self.pending_bytes = b""

    def run_random_subset(self, actions):
        for action in actions:
            if self.rng.random() < 0.3:
                action()

    def get_rotated_path(self, number):
        suffix = f"-{20260101 + self.rotation_count}" if self.uses_dates else f".{number}"
        return self.archive_directory / f"log.csv{suffix}"

    def rotate_log(self, is_interleaved=True):
        actions = (self.run_job, self.append_rows, self.run_job) if is_interleaved else ()
        self.rotation_count += 1
        while len(self.rotated_paths) >= self.max_rotated_files:
            self.delete_file(self.rotated_paths.pop())
        for age, path in reversed(list(enumerate(self.rotated_paths))):
            if not self.uses_dates:
                suffix = ".gz" * (path.suffix == ".gz")
                self.rotated_paths[age] = path.rename(f"{self.get_rotated_path(age + 2)}{suffix}")
        self.rotated_paths.insert(0, self.get_rotated_path(1))
        if self.uses_copytruncate:
            if self.pending_bytes:  # The row is split between two files.
                self.unrecoverable_ids.add(self.written_ids[-1])
            self.rotated_paths[0].write_bytes(self.log_path.read_bytes())
            self.update_mtime(self.rotated_paths[0])
            self.run_random_subset(actions[:1])
            self.writer.truncate(0)
            self.update_mtime(self.log_path)
        else:
            self.log_path.rename(self.rotated_paths[0])
            self.log_path.touch()
            self.update_mtime(self.log_path)
            self.run_random_subset(actions)
            self.finish_line()
            self.writer.close()
            self.writer = self.log_path.open("ab", buffering=0)
        self.finish_line()
        self.run_random_subset(actions[:1])
        if self.header and not self.log_path.stat().st_size:
            self.write_bytes(self.header)
        if self.compression_age is not None and self.compression_age < len(self.rotated_paths):
            self.compress_file(self.compression_age, actions[:1])

    def delete_file(self, path):
        """The loss is undetectable if the last run saw no rows in the log, or saw it rotated."""
        data = path.read_bytes()
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        was_seen = self.rotation_count - self.max_rotated_files <= self.seen_rotation_count
        if was_seen or not self.checkpoints[str(self.log_path)].row_count:
            self.unrecoverable_ids.update(i for i in self.written_ids if i.encode() in data)
        path.unlink()
        self.has_deleted_files = True

    def compress_file(self, age, interleaved_actions):
        path = self.rotated_paths[age]
        compressed_path, status = Path(f"{path}.gz"), path.stat()
        data = gzip.compress(path.read_bytes())
        for content in (data[: len(data) // 2], data):
            compressed_path.write_bytes(content)
            self.update_mtime(compressed_path)
            self.run_random_subset(interleaved_actions)
        os.utime(compressed_path, ns=(status.st_atime_ns, status.st_mtime_ns))
        path.unlink()
        self.rotated_paths[age] = compressed_path

    def start_job(self, checkpoints):
        paths = sorted(self.archive_directory.glob("log.csv?*")) if self.uses_glob else []
        return read_new_ids(checkpoints, self.problems, [self.log_path, *paths])

    def run_job(self):
        was_renamed = self.rotated_paths and not self.uses_copytruncate
        self.seen_rotation_count = self.rotation_count if was_renamed else 0
        self.score_counts.update(self.start_job(self.checkpoints))

    def run_killed_job(self):
        row_ids = self.start_job(dict(self.checkpoints))
        list(islice(row_ids, self.rng.randrange(5)))
        row_ids.close()

    def rotate_during_job(self):
        row_ids = self.start_job(self.checkpoints)
        self.score_counts.update(islice(row_ids, 1))
        self.append_rows()
        self.rotate_log(is_interleaved=False)
        self.score_counts.update(row_ids)

    def run_steps(self, step_count):
        weights = {
            self.append_rows: 5,
            self.rotate_log: 4,
            self.run_job: 3,
            self.run_killed_job: 1,
            self.rotate_during_job: 1,
        }
        for action in self.rng.choices(list(weights), weights.values(), k=step_count):
            action()
        self.finish_line()
        self.run_job()
        self.writer.close()

    def check_invariants(self):
        lost_ids = set(self.written_ids) - self.score_counts.keys() - self.unrecoverable_ids
        assert not [row_id for row_id in self.written_ids if self.score_counts[row_id] > 1]
        assert not lost_ids or (self.has_deleted_files and self.problems)
        assert not self.problems or self.has_deleted_files
        assert len(self.checkpoints[str(self.log_path)].rotated_checkpoints) <= 8
