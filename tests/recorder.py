"""A mechanism driver that notes every hook, and does what a test tells it to."""

import itertools

from ml2core.api import MechanismDriver

HOOKS = [
    "_".join(parts)
    for parts in itertools.product(
        ("create", "update", "delete"), ("network", "subnet", "port"), ("precommit", "postcommit")
    )
]


class Recorder(MechanismDriver):
    """`on` maps a hook's name, or "bind_port", to a function of the context or an exception."""

    connectivity = "l2"

    def __init__(self, **on):
        self.on = on
        #: (hook, context) of each call that did not raise.
        self.calls = []

    def hooks(self, suffix=""):
        return [hook for hook, _ in self.calls if hook.endswith(suffix)]

    def seen(self, hook):
        return [context for name, context in self.calls if name == hook]

    def run(self, hook, context):
        action = self.on.get(hook)
        if isinstance(action, BaseException):
            raise action
        if action is not None:
            action(context)
        self.calls.append((hook, context))


for _hook in (*HOOKS, "bind_port"):
    setattr(Recorder, _hook, lambda self, context, hook=_hook: self.run(hook, context))


def bind_first_segment(context):
    context.set_binding(context.segments_to_bind[0]["id"], "test", {})
