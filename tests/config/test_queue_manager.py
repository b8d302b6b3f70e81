"""[oslo_messaging_rabbit] use_queue_manager, which Kolla turns on."""

import uuid
from pathlib import Path

import pytest
from oslo_config import cfg

from ml2core import config
from tests.processes import ServerProcess, eventually


def test_lock_path_is_not_called_ignored(write):
    sources = write("[oslo_concurrency]\nlock_path = /run/lock\n")
    assert config.check(sources, cfg.ConfigOpts(), lambda conf: None).ignored == []


@pytest.mark.rabbitmq
def test_two_programs_on_one_host_lock_and_name_their_queues_apart(rabbitmq, tmp_path):
    def counters():
        return list(Path("/dev/shm").glob(f"{host}_*_qmanager"))

    host = uuid.uuid4().hex
    ini = (
        f"transport_url = {rabbitmq.url}\ncontrol_exchange = {host}\n"
        f"[oslo_messaging_rabbit]\nuse_queue_manager = true\nhostname = {host}\n"
    )
    chosen = f"[oslo_concurrency]\nlock_path = {tmp_path}/chosen\n"
    try:
        with ServerProcess(tmp_path / "a", ini), ServerProcess(tmp_path / "b", ini + chosen):
            eventually(lambda: len(counters()) == 2)
    finally:
        for path in counters():
            path.unlink()
    assert any((tmp_path / "a/lock").iterdir())
    assert any((tmp_path / "chosen").iterdir())
