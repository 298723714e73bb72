"""The worker side of a distributed fit: the Dask actor that runs it, and its communicator."""

import asyncio
import contextlib
import pickle
import queue
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import distributed
import numpy as np

from .._communicator import Communicator, Value
from .._data.partitioning import Partitioning, WorkerInput
from .partitions import Partitions, concatenate_parts
from .waiting import POLL_SECONDS, ClusterError, WorkerLostError

_MIN_CHECKPOINT_INTERVAL_SECONDS = 1.0
_CHECKPOINT_INTERVAL_RATIO = 20  # minimum interval, as a multiple of the last save duration
_CLIENT_TIMEOUT_SECONDS = 120


class Traffic(NamedTuple):
    """Communication counters of one worker."""

    round_trips: int = 0
    n_bytes: int = 0


class WorkerStatus(NamedTuple):
    """The state that a worker reports when the client polls it."""

    progress: tuple[int, str] | None = None
    checkpoint: bytes | None = None  # None unless new since the last poll
    is_done: bool = False
    result: Any = None
    error: BaseException | None = None
    warnings: tuple[tuple[str, type[Warning]], ...] = ()
    traffic: Traffic = Traffic()


class DaskCommunicator(Communicator):
    """Implements allreduce by recursive doubling: each worker sends log2(size) messages."""

    def __init__(self, rank: int, actors: Sequence[Any], n_threads: int) -> None:
        self.rank = rank
        self.size = len(actors)
        self.n_threads = n_threads
        # Dask binds an actor to this worker on first use, which it cannot do on the fit's thread.
        self._deliver_to = [actor.deliver for actor in actors]
        self.inboxes: list[queue.SimpleQueue[bytes]] = [queue.SimpleQueue() for _ in actors]
        self._received: list[dict[int, Any]] = [{} for _ in actors]
        self.progress: tuple[int, str] | None = None
        self.checkpoint: bytes | None = None
        self.warnings: list[tuple[str, type[Warning]]] = []
        self.round_trips = 0
        self.n_bytes = 0
        self.deadline = time.monotonic() + _CLIENT_TIMEOUT_SECONDS
        self._recent_deliveries: deque[Any] = deque(maxlen=2 * self.size.bit_length())
        self._next_checkpoint_time = 0.0 if rank == 0 else np.inf
        self._checkpoint_is_due = False

    def warn(self, message: str, category: type[Warning]) -> None:
        self.warnings.append((message, category))

    def report(self, iteration: int, status: str, get_state: Callable[[], Any]) -> None:
        """Record progress. If a checkpoint is due, all ranks call `get_state`; rank 0 saves it."""
        self.progress = iteration, status
        if self._checkpoint_is_due:
            start_time = time.monotonic()
            self._next_checkpoint_time = np.inf
            snapshot = get_state()
            self._checkpoint_is_due = False
            if self.rank == 0:
                self.checkpoint = pickle.dumps(snapshot)
                interval = _CHECKPOINT_INTERVAL_RATIO * (time.monotonic() - start_time)
                self._next_checkpoint_time = time.monotonic() + max(
                    interval, _MIN_CHECKPOINT_INTERVAL_SECONDS
                )

    def combine(self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        self._check_deadline()
        self.round_trips += 1
        # Rank 0's checkpoint flag is sent with the values, so that all checkpoint at the same step.
        state = value, time.monotonic() >= self._next_checkpoint_time
        tag = self.round_trips, getattr(merge, "__name__", "")

        def receive_and_merge(peer_rank: int) -> tuple[Value, bool]:
            peer_state = self._receive(peer_rank, tag)
            left, right = (state, peer_state) if self.rank < peer_rank else (peer_state, state)
            return merge(left[0], right[0]), left[1] or right[1]

        # A rank at or above the largest power of two delegates to the rank that much lower.
        power_of_two = 1 << (self.size.bit_length() - 1)
        if self.rank >= power_of_two:
            self._send(self.rank - power_of_two, tag, state)
            state = self._receive(self.rank - power_of_two, tag)
        else:
            extra_ranks = range(self.rank + power_of_two, self.size, power_of_two)
            for extra_rank in extra_ranks:
                state = receive_and_merge(extra_rank)
            for bit in range(power_of_two.bit_length() - 1):
                self._send(self.rank ^ (1 << bit), tag, state)
                state = receive_and_merge(self.rank ^ (1 << bit))
            for extra_rank in extra_ranks:
                self._send(extra_rank, tag, state)
        value, self._checkpoint_is_due = state
        return value

    def _send(self, recipient: int, tag: tuple[int, str], state: Any) -> None:
        message = pickle.dumps((tag, state), pickle.HIGHEST_PROTOCOL)
        self.n_bytes += len(message)
        self._recent_deliveries.append(self._deliver_to[recipient](self.rank, message))

    def _receive(self, sender: int, tag: tuple[int, str]) -> Any:
        """Block until the message from `sender` with `tag` arrives, and return its payload."""
        received = self._received[sender]  # keyed by round trip: messages can be reordered
        while tag[0] not in received:
            try:
                message = pickle.loads(self.inboxes[sender].get(timeout=POLL_SECONDS))
                received[message[0][0]] = message
            except queue.Empty:
                self._check_deadline()
                self._check_deliveries()
        sender_tag, state = received.pop(tag[0])
        if sender_tag != tag:
            raise ClusterError(
                "the workers are out of sync; install the same library versions on all"
            )
        return state

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise WorkerLostError("the workers lost their connection to the client")

    def _check_deliveries(self) -> None:
        """Raise if a recent send failed. This is slow, so it runs only after a receive timeout."""
        try:
            for delivery in self._recent_deliveries:
                if delivery.done():
                    delivery.result()
        except (OSError, KeyError) as error:  # the worker or its actor no longer exists
            raise WorkerLostError(f"a worker could not reach another ({error})") from None


# The dictionary maps each argument name (X, y, ...) to this worker's rows.
Job = Callable[[DaskCommunicator, dict[str, Any]], Any]


class FitActor:
    """Runs a job on a dedicated thread, so that it never waits for the worker's thread pool.

    The public methods are coroutines, which Dask runs directly on the worker's event loop.
    """

    def __init__(self, parts: Sequence[Sequence[tuple[Any, ...]]]) -> None:
        """Store `parts`: for each table, the partitions assigned to this worker."""
        self._parts = parts
        self._outcome = WorkerStatus()
        self._n_threads = distributed.get_worker().state.nthreads

    async def connect(
        self,
        rank: int,
        actors: Sequence[Any],
        tables: Sequence[Partitions],
        local_masks: Sequence[np.ndarray],
    ) -> None:
        """Create the communicator. `local_masks` marks this worker's partitions of each table."""
        self._communicator = DaskCommunicator(rank, actors, self._n_threads)
        self._finished_event = asyncio.Event()
        self._tables = tables
        self._local_masks = local_masks

    async def start(self, job: Job) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._run, args=(job, loop), name="terseboost", daemon=True).start()

    def _build_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for table, is_local, parts in zip(
            self._tables, self._local_masks, self._parts, strict=True
        ):
            X, *others = map(
                concatenate_parts, zip(*(parts or [table.empty_partition]), strict=True)
            )
            part = WorkerInput(
                X, Partitioning(self._communicator, table.sizes, np.flatnonzero(is_local))
            )
            arguments |= dict(zip(table.names, [part, *others], strict=True))
        return arguments

    def _run(self, job: Job, loop: asyncio.AbstractEventLoop) -> None:
        communicator = self._communicator
        try:
            result = job(communicator, self._build_arguments())
            communicator.combine(0, max)  # barrier: detects a worker that returned early
            self._outcome = WorkerStatus(
                is_done=True, result=result if communicator.rank == 0 else None
            )
        except Exception as error:  # re-raised on the client
            error.add_note("".join(["On a worker:\n", *traceback.format_tb(error.__traceback__)]))
            self._outcome = WorkerStatus(is_done=True, error=error.with_traceback(None))
        self._parts = ()
        loop.call_soon_threadsafe(self._finished_event.set)

    async def deliver(self, sender: int, message: bytes) -> None:
        self._communicator.inboxes[sender].put(message)

    async def get_status(self) -> WorkerStatus:
        """Return the status after at most `POLL_SECONDS`, and extend the client deadline."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._finished_event.wait(), POLL_SECONDS)
        communicator = self._communicator
        outcome = self._outcome
        communicator.deadline = time.monotonic() + _CLIENT_TIMEOUT_SECONDS
        checkpoint = communicator.checkpoint
        communicator.checkpoint = None
        return outcome._replace(
            progress=communicator.progress,
            checkpoint=checkpoint,
            warnings=tuple(communicator.warnings),
            traffic=Traffic(communicator.round_trips, communicator.n_bytes),
        )

    async def stop(self) -> None:
        self._communicator.deadline = 0
