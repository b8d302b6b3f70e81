"""Count the SQL statements, or the database's steps, that a piece of work costs."""

import collections
import contextlib

import sqlalchemy as sa


@contextlib.contextmanager
def counting(cloud):
    """Yields the list of statements, BEGIN and COMMIT aside."""
    statements = []

    def note(connection, cursor, statement, *_):
        if not statement.startswith(("BEGIN", "COMMIT")):
            statements.append(statement)

    engine = cloud._server.database.engine
    sa.event.listen(engine, "before_cursor_execute", note)
    try:
        yield statements
    finally:
        sa.event.remove(engine, "before_cursor_execute", note)


@contextlib.contextmanager
def stepping(cloud):
    """Yields the steps of SQLite's machine so far, by statement."""
    steps, engine = collections.Counter(), cloud._server.database.engine

    def note(connection, cursor, statement, *_):
        cursor.connection.set_progress_handler(lambda: steps.update([statement]), 1)

    def forget(connection, *_):
        connection.set_progress_handler(None, 1)

    sa.event.listen(engine, "before_cursor_execute", note)
    sa.event.listen(engine, "checkin", forget)
    yield steps
    sa.event.remove(engine, "before_cursor_execute", note)
    sa.event.remove(engine, "checkin", forget)


@contextlib.contextmanager
def weighing(cloud):
    """Yields the characters that have gone to SQLite and come from it so far, by statement."""
    weights, engine = collections.Counter(), cloud._server.database.engine

    def note(connection, cursor, statement, values, *_):
        weights[statement] += len(repr(values))
        cursor.row_factory = lambda _, row: weights.update({statement: len(repr(row))}) or row

    sa.event.listen(engine, "before_cursor_execute", note)
    try:
        yield weights
    finally:
        sa.event.remove(engine, "before_cursor_execute", note)
