"""Each object's history in Redis: a set of members, whose union is the history.

A worker reads an object, adds what its alerts contribute and reads again. That needs no lock: of
two workers that write to one object concurrently, the later reader sees both additions.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import lru_cache, partial
from itertools import batched, compress
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from firstlight.data.alert_history import (
    MAX_CHUNK_POINTS,
    AlertHistory,
    iter_curves_as_of,
    mark_later_alerts,
    merge_histories,
)
from firstlight.data.context import context_to_dicts
from firstlight.data.curve_batch import POINT, CurveBatch, Indices
from firstlight.data.light_curve import LightCurve, pack_curves
from firstlight.data.prediction import PredictionBatch
from firstlight_broker.storage import DEFAULT_PREFIX, DEFAULT_TTL_DAYS, expiry
from firstlight_broker.storage.quarantine import Quarantine, QuarantineCallback
from firstlight_broker.storage.redis_client import KeyCommands, RedisClient, WrongTypeError
from firstlight_broker.storage.snapshot_codec import encode_members
from firstlight_broker.storage.stored_objects import StoredObjects
from firstlight_broker.storage.write_commands import build_writes
from firstlight_schemas.alerts.batch import AlertBatch

log = logging.getLogger(__name__)

_READ_BATCH_SIZE = 128  # Keys in one round trip: about 60 MB if all have `MAX_POINTS` points.
_MAX_WRITE_ATTEMPTS = 2

type Retry = Callable[[Callable[[], Any]], Any]


class CurveChunk(NamedTuple):
    """Curves to classify in one call.

    Attributes:
        alert_indices: The alert that each curve answers.
        curves: First the curves as of alerts, in batch order, then any current curves.
        is_current: True for the whole curve of an object that holds more than its curve as of
            its latest alert in the batch. `alert_indices` then names that alert.
    """

    alert_indices: Indices
    curves: CurveBatch
    is_current: NDArray[np.bool_]


def _log_quarantine(key: str, reason: str) -> None:
    log.warning("damaged key %s in Redis: %s", key, reason)


class LightCurveStore:
    """Each method raises `ServiceUnavailableError` during an outage, and is safe to repeat.

    Args:
        client: The Redis to use.
        prefix: The start of every key.
        ttl_days: How long an object is kept after its latest alert, unless it can expire early.
        read_only: If true, nothing is written, and `add_alerts` yields no current curves.
        on_quarantine: Called with the name of each damaged key and a description.
    """

    def __init__(
        self,
        client: RedisClient,
        prefix: str = DEFAULT_PREFIX,
        ttl_days: float = DEFAULT_TTL_DAYS,
        read_only: bool = False,
        on_quarantine: QuarantineCallback = _log_quarantine,
    ) -> None:
        self.client = client
        self.prefix = prefix
        self.quarantine = Quarantine(client, prefix, on_quarantine, read_only)
        self._read_only = read_only
        ttl_s = max(timedelta(days=ttl_days).total_seconds(), 1)
        self._ttl_s, self._short_ttl_s = b"%d" % ttl_s, b"%d" % min(ttl_s, expiry.SHORT_TTL_S)
        self._expiry_policy = expiry.ExpiryPolicy()
        self._short_lived_keys: set[bytes] = set()  # Of the latest `add_alerts`.

    @classmethod
    def connect(cls, url: str, password: str | None = None, prefix: str = DEFAULT_PREFIX) -> Self:
        """Return a store on the Redis at `url`. The caller closes its `client`."""
        return cls(RedisClient(url, password), prefix)

    def build_key(self, survey: str, object_id: str) -> bytes:
        """Return the Redis key of an object."""
        return f"{self.prefix}:{_escape_survey(survey)}:{object_id}".encode()

    def warm(self) -> None:
        """Compile or load the loops now, so that the first batch does not stall. Uses no Redis."""
        curves = pack_curves([LightCurve([1.0], "g", [1.0], [1.0])])
        alerts, owners = AlertHistory.from_alerts(curves, np.ones(1)), np.zeros(1, np.int64)
        stored = StoredObjects.decode([b""], [encode_members(alerts) * 2])
        merged, _ = stored.histories.unite(alerts)
        expiry.ExpiryPolicy().mark_short_lived(alerts, np.ones(1), [""], owners, merged)
        list(iter_curves_as_of(alerts, merged, owners))
        merged.get_current_curves().take(owners)

    def add_alerts(
        self, alerts: AlertBatch, retry: Retry = lambda step: step()
    ) -> Iterator[CurveChunk]:
        """Store `alerts` and yield their curves, in chunks of about `MAX_CHUNK_POINTS` points.

        An object's alerts are stored before its first curve is yielded.

        Args:
            alerts: The decoded alerts.
            retry: Runs each step that uses Redis. If it repeats the step until an outage ends,
                the iteration resumes where it was.
        """
        index_by_key: dict[bytes, int] = {}
        object_indices = np.array(
            [
                index_by_key.setdefault(key, len(index_by_key))
                for key in map(self.build_key, alerts.surveys, alerts.object_ids, strict=True)
            ],
            np.int64,
        )
        keys, self._short_lived_keys = list(index_by_key), set()
        histories = AlertHistory.from_alerts(alerts.curves, alerts.trigger_mjd)
        for start, member_lists in self._read_in_groups(keys, retry):
            stop = start + len(member_lists)
            rows = np.flatnonzero((object_indices >= start) & (object_indices < stop))
            group = histories if len(rows) == len(histories) else histories.take(rows)
            owners = object_indices[rows] - start
            mark_short_lived = partial(
                self._expiry_policy.mark_short_lived,
                group,
                alerts.history_days[rows],
                [alerts.surveys[row] for row in rows.tolist()],
                owners,
            )
            additions = merge_histories(group, owners, len(member_lists))
            merged = retry(
                partial(self._update, keys[start:stop], member_lists, additions, mark_short_lived)
            )
            for indices, curves, is_current in self._build_chunks(group, merged, owners):
                yield CurveChunk(rows[indices], curves, is_current)

    def retain_objects(
        self, alerts: AlertBatch, alert_indices: Indices, predictions: PredictionBatch
    ) -> None:
        """Keep the probable transients among a chunk's `predictions` for the full `ttl_days`."""
        if not self._short_lived_keys:
            return
        rows = alert_indices[expiry.mark_transients(predictions)].tolist()
        keys = {self.build_key(alerts.surveys[row], alerts.object_ids[row]) for row in rows}
        if keys := keys & self._short_lived_keys:
            self.client.execute([(key, [(b"EXPIRE", key, self._ttl_s)]) for key in keys])

    def read_objects(self, objects: Sequence[tuple[str, str]]) -> StoredObjects:
        """Read each (survey, object id) without changing Redis. Damaged state is skipped."""
        keys = [self.build_key(*names) for names in objects]
        replies = self.client.execute(_build_reads(keys), raise_wrong_type=False)
        return StoredObjects.decode(keys, [r if isinstance(r, list) else [] for r in replies])

    def read_curves(self, objects: Sequence[tuple[str, str]]) -> CurveBatch:
        """Return the current curve of each (survey, object id). An unknown one has no points."""
        return self.read_objects(objects).histories.get_current_curves()

    def read_many(self, objects: Sequence[tuple[str, str]]) -> list[LightCurve | None]:
        """Return the current curve of each (survey, object id), or None if it has no points."""
        curves = self.read_curves(objects)
        contexts = context_to_dicts(curves.context)
        return [
            LightCurve.from_points(
                points, survey=survey, object_id=object_id, context=contexts[row]
            )
            if len(points := curves.get_points(row))
            else None
            for row, (survey, object_id) in enumerate(objects)
        ]

    def read(self, survey: str, object_id: str) -> LightCurve | None:
        """Return the current curve of one object, or None if it has no points."""
        return self.read_many([(survey, object_id)])[0]

    def _read_in_groups(
        self, keys: list[bytes], retry: Retry
    ) -> Iterator[tuple[int, list[list[bytes]]]]:
        """Yield the index of a group's first key and its members, about a chunk at a time."""
        start, group, byte_count = 0, [], 0
        for key_batch in batched(keys, _READ_BATCH_SIZE, strict=False):
            for members in retry(partial(self._execute, _build_reads(key_batch))):
                group.append(members)
                byte_count += sum(map(len, members))
                if byte_count >= MAX_CHUNK_POINTS * POINT.itemsize:
                    yield start, group
                    start, group, byte_count = start + len(group), [], 0
        if group:
            yield start, group

    def _update(
        self,
        keys: list[bytes],
        member_lists: list[list[bytes]],
        additions: AlertHistory,
        mark_short_lived: Callable[[AlertHistory], NDArray[np.bool_]],
    ) -> AlertHistory:
        """Write what `additions` contribute, and return the histories as read after that."""
        for attempt in range(_MAX_WRITE_ATTEMPTS + 1):
            stored = StoredObjects.decode(keys, member_lists)
            for index, member in stored.damaged_members:
                self.quarantine.copy_member(keys[index], member)
            merged, changes = stored.histories.unite(additions)
            # Points are missing after a write only if Redis lost the members that were read.
            is_written = attempt == _MAX_WRITE_ATTEMPTS or (attempt and not len(changes.points))
            if self._read_only or is_written:
                break
            is_short_lived = mark_short_lived(merged).tolist()
            self._short_lived_keys.update(compress(keys, is_short_lived))
            ttls = [self._short_ttl_s if is_short else self._ttl_s for is_short in is_short_lived]
            jobs, expected = build_writes(keys, member_lists, stored, merged, changes, ttls)
            member_lists = self._execute(jobs)
            for index, count in enumerate(member_lists):
                if isinstance(count, int):
                    reads = _build_reads([keys[index]]) if count != 1 else None
                    member_lists[index] = self._execute(reads)[0] if reads else expected[index]
            if list(map(sorted, member_lists)) == list(map(sorted, expected)):
                break
        return merged

    def _execute(self, jobs: Sequence[KeyCommands]) -> list[Any]:
        """Run jobs that end in a read. A key of another type is quarantined, and has no members."""
        replies = self.client.execute(jobs, raise_wrong_type=False)
        for index, reply in enumerate(replies):
            if isinstance(reply, WrongTypeError):
                is_damaged = partial(_is_not_a_set, reply.key)
                self.quarantine.move_key(reply.key, "it is not a set", is_damaged)
                replies[index] = []
        return replies

    def _build_chunks(
        self, alerts: AlertHistory, merged: AlertHistory, owners: Indices
    ) -> Iterator[CurveChunk]:
        latest_alerts = np.empty(len(merged), np.int64)
        order = np.argsort(alerts.context_mjd, kind="stable")
        latest_alerts[owners[order]] = order  # The last assignment to an element stays.
        lengths = np.empty(len(alerts), np.int64)
        for indices, curves in iter_curves_as_of(alerts, merged, owners):
            lengths[indices] = np.diff(curves.offsets)
            chunk = CurveChunk(indices, curves, np.zeros(len(indices), np.bool_))
            if indices[-1] == len(alerts) - 1 and not self._read_only:
                has_more_points = lengths[latest_alerts] < np.diff(merged.offsets)
                has_later_alert = mark_later_alerts(alerts, latest_alerts, merged)
                objects = np.flatnonzero(has_more_points | has_later_alert)
                if len(objects):
                    chunk = CurveChunk(
                        np.concatenate((indices, latest_alerts[objects])),
                        CurveBatch.concatenate([curves, merged.take(objects).get_current_curves()]),
                        np.arange(len(indices) + len(objects)) >= len(indices),
                    )
            yield chunk


def _build_reads(keys: Sequence[bytes]) -> list[KeyCommands]:
    return [(key, ((b"SMEMBERS", key),)) for key in keys]


def _is_not_a_set(key: bytes, redis_client: Any) -> bool:
    return bool(redis_client.type(key) != b"set")


@lru_cache(maxsize=64)
def _escape_survey(survey: str) -> str:
    return quote(survey, safe="")
