"""Count the SQL statements that a piece of work costs."""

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
