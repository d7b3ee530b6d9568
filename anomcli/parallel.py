"""Run a stream of jobs on worker threads, in order and in bounded memory."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from anomcli.limits import BLAS_THREADS

# One more than the cores, as a worker also waits: for Polars's threads, and for the previous batch.
# Polars spreads each job over every core, so many more would only take more memory.
_WORKERS = min((os.cpu_count() or 1) + 1, 4)

_blas_lock, _blas_limit, _blas_users = threading.Lock(), ExitStack(), set[object]()


def run_in_order[T](jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield each job's result as soon as it and those before it are done.

    A separate thread iterates over `jobs`, so an idle pipe delays no result.
    """
    pending: queue.SimpleQueue[Future[T] | BaseException | None] = queue.SimpleQueue()
    free_slots = threading.Semaphore(_WORKERS)
    pool = ThreadPoolExecutor(_WORKERS)

    def submit_jobs() -> None:
        try:
            for job in jobs:
                pending.put(pool.submit(job))
                del job
                free_slots.acquire()
        except BaseException as error:  # A panic in Polars is no Exception.
            pending.put(error)
        else:
            pending.put(None)

    threading.Thread(target=submit_jobs, daemon=True).start()
    try:
        while (item := _wait_for_item(pending)) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item.result()
            free_slots.release()
    finally:
        # A submitting thread that is still running ends when the pool refuses its next job.
        pool.shutdown(wait=False, cancel_futures=True)
        free_slots.release()


def _wait_for_item[T](pending: queue.SimpleQueue[T]) -> T:
    """Poll with a timeout, as a signal that arrives just before a wait does not interrupt it."""
    while True:
        with suppress(queue.Empty):
            return pending.get(timeout=0.25)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, as batches use the cores. The last caller restores the limit."""
    token = object()
    with _blas_lock:
        if not _blas_users and any(os.environ.get(name) != "1" for name in BLAS_THREADS):
            from threadpoolctl import threadpool_limits

            _blas_limit.enter_context(threadpool_limits(1, user_api="blas"))
        _blas_users.add(token)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users.remove(token)
            if not _blas_users:
                _blas_limit.close()
