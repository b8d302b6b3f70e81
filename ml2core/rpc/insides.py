"""All that we use of oslo.messaging's private names. It has no public way to do these.

tests/rpc/test_rabbitmq.py fails if the library changes them.
"""

from typing import Any

from .threads import DaemonPool


def use_daemon_threads(server: Any) -> None:
    """Before an RPC server starts: a handler that a frozen broker holds must not stop an exit."""
    server._executor_cls = DaemonPool


def connection_like(transport: Any) -> Any:
    """A closed `kombu.Connection` with the transport's brokers, account and TLS settings."""
    with transport._driver._get_connection(retry=0) as pooled:
        return pooled.connection.connection.clone()


def channel_of(server: Any) -> tuple[object, bool]:
    """An RPC server's channel, which each reconnection replaces, and whether it receives on it.

    The library reconnects in silence, and listeners must learn that they may have lost messages.
    """
    try:
        connection = server.listener._poll_style_listener.conn.connection
        return connection.channel, connection.channel is not None and not connection._new_tags
    except AttributeError:
        return None, False  # It is not RabbitMQ's driver.
