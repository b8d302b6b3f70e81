"""One use of a connection, with the locks and pools that it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from . import locks, pools
from .claims import Claims

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class Transaction:
    """A transaction if `writable`; otherwise each statement stands alone."""

    def __init__(
        self, connection: sa.Connection, *, writable: bool, repeatable: bool = False
    ) -> None:
        self.connection = connection
        self.writable = writable
        self.locks = locks.Locks(connection, repeatable=repeatable)
        #: What a higher layer keeps for the length of the transaction.
        self.attachment: Any = None
        self.before_commit: list[Callable[[], None]] = []
        #: These run once the connection is back in the pool.
        self.after_commit: list[Callable[[], object]] = []
        #: The pools of what it has made itself. No other transaction knows their names.
        self.own_pools: set[str] = set()
        #: How many numbers it is likely to take from a common pool.
        self.expected_claims = 1
        self._session: Session | None = None
        self._pools: dict[str, pools.Pool] = {}
        self._claims: dict[str, Claims] = {}

    @property
    def session(self) -> Session:
        """For drivers. Its commit() only flushes: the transaction is not theirs to end."""
        if self._session is None:
            from sqlalchemy.orm import Session

            # Statements may have bypassed SQLAlchemy, and a session ends what it has begun itself.
            if self.writable and not self.connection.in_transaction():
                self.connection.begin()
            self._session = Session(self.connection, join_transaction_mode="rollback_only")
        return self._session

    def lock_names(self, names: Iterable[str]) -> None:
        """Wait for, and keep out, every other transaction that locks one of these names."""
        self.locks.take_names(locks.NAMES, names)

    def pool(self, name: str) -> pools.Pool:
        self.load_pools([name])
        return self._pools[name]

    def common_pool(self, name: str) -> pools.Pool | Claims:
        """Like `pool`, but other transactions can take from it until `store_claims`."""
        if not self.writable or self.connection.dialect.name == "sqlite":
            return self.pool(name)
        new = Claims(self.connection, self.locks, name, self.pool, self.expected_claims)
        return self._claims.setdefault(name, new)

    def store_claims(self) -> None:
        for _, claims in sorted(self._claims.items()):
            claims.store()

    def load_pools(self, names: Iterable[str]) -> None:
        """Lock and read many pools at the cost of one."""
        if not (wanted := sorted(set(names) - self._pools.keys())):
            return
        if self.writable:
            taken = self.locks.take(locks.POOLS, set(wanted) - self.own_pools)
            # Starting again would not put these in order, since the next run has other names.
            if own := [name for name in wanted if name in self.own_pools]:
                locks.POOLS.wait_for(self.connection, own, "exclusive")
        else:
            taken = locks.POOLS.read(self.connection, wanted)
        for name in wanted:
            text = taken.get(name, "[]")
            self._pools[name] = pools.Pool(self.connection, name, text, locked=self.writable)

    def flush_session(self) -> None:
        if self._session is not None:
            self._session.flush()

    def flush(self) -> None:
        """Write out all that was put off until the commit."""
        for step in self.before_commit:
            step()
        self.flush_session()
        self.store_claims()
        pools.save(self.connection, self._pools.values())

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self.connection.close()
        for pool in self._pools.values():
            pool.is_locked = False
        # These refer back to the transaction; dropping them saves the garbage collector's work.
        self.attachment, self.before_commit, self._claims = None, [], {}
