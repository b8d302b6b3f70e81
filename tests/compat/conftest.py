import pytest


@pytest.fixture
def switch():
    # Imported late: paramiko comes with the drivers, and plain `pytest` has neither.
    from .switch import Switch

    with Switch() as switch:
        yield switch
