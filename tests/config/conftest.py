import itertools
import pathlib

import pytest

from ml2core import config
from ml2core.api import ConfigError
from ml2core.config.options import SERVER_OPTIONS

ETC = pathlib.Path(__file__).parents[2] / "etc"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Save texts as 1.ini, 2.ini and so on, and return the arguments that name them."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count(1)

    def write(*contents):
        paths = [pathlib.Path(f"{next(numbers)}.ini") for _ in contents]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [f"--config-file={path}" for path in paths]

    return write


@pytest.fixture
def load(write):
    def load(*contents, options=SERVER_OPTIONS):
        conf = config.load(write(*contents))
        config.register(conf, options)
        return conf

    return load


@pytest.fixture
def refusal(load):
    def refusal(*contents, **options):
        with pytest.raises(ConfigError) as caught:
            load(*contents, **options)
        return str(caught.value)

    return refusal
