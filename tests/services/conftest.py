import queue

import pytest

from ml2core.rpc.callbacks import ConsumerRegistry


@pytest.fixture
def listen():
    """Subscribes to a type as an agent does; gives the registry and a queue of (event, object)."""
    registries = []

    def listen(cloud, resource_type):
        heard = queue.Queue()

        def pushed(context, _, objects, event):
            for each in objects:
                heard.put((event, each))

        registries.append(ConsumerRegistry(cloud.core.bus))
        registries[-1].register(pushed, resource_type)
        return registries[-1], heard

    yield listen
    for registry in registries:
        registry.unsubscribe_all()
