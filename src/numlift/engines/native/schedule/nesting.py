"""Loop fusion by list scheduling: do the ready tasks, then open a loop for all that can join it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from numlift.engines.native.plan.nests import Loop, volume
from numlift.engines.native.plan.nodes import Node
from numlift.engines.native.schedule.tasks import PLACED, Level, Tasks


def nest(tasks: Tasks) -> Loop:
    """A tree of loops whose bodies hold only tasks and loops."""
    root = Loop(None, None)
    _Filler(tasks, root, list(tasks.levels)).fill()
    return root


class _Filler:
    def __init__(self, tasks: Tasks, loop: Loop, members: Sequence[Node]) -> None:
        self.tasks = tasks
        self.loop = loop
        depth = len(loop.axes)
        self.level = {task: next(iter(tasks.levels[task][depth:]), None) for task in members}
        self.users: dict[Node, list[Node]] = {task: [] for task in members}
        self.waiting: Counter[Node] = Counter()
        self.weight: Counter[Level | None] = Counter()
        for task in members:
            self.weight[self.level[task]] += volume(level.axis for level in tasks.levels[task])
            for earlier in tasks.waits[task]:
                if earlier in self.users:
                    self.users[earlier].append(task)
                    self.waiting[task] += 1
        self.ready: dict[Level | None, dict[Node, None]] = {}
        for task in members:
            if not self.waiting[task]:
                self.ready.setdefault(self.level[task], {})[task] = None

    def fill(self) -> None:
        while self.ready:
            # A heavy loop waits, so that as many tasks as possible share one pass over it.
            level = None if None in self.ready else min(self.ready, key=self.weight.__getitem__)
            if level is None:
                group = sorted(self.ready[None], key=lambda task: task.serial)
                self.loop.body += group
            else:
                group = self._without_early(self._joining(level), level)
                inner = Loop(self.loop, *level)
                _Filler(self.tasks, inner, group).fill()
                self.loop.body.append(inner)
            self._finish(group, level)

    def _can_share(self, task: Node, user: Node, level: Level) -> bool:
        return self.level[user] == level and level.axis not in self.tasks.waits[user][task]

    def _joining(self, level: Level) -> list[Node]:
        group = list(self.ready[level])
        met: Counter[Node] = Counter()
        for task in group:
            for user in self.users[task]:
                if self._can_share(task, user, level):
                    met[user] += 1
                    if met[user] == self.waiting[user]:
                        group.append(user)
        return group

    def _without_early(self, group: list[Node], level: Level) -> list[Node]:
        """Leave out plain values that only a later pass needs, which would have to be stored."""
        kept = dict.fromkeys(group)
        for task in reversed(group):
            users = self.users[task]
            later = (user not in kept and self._can_share(task, user, level) for user in users)
            if task.op not in PLACED and users and all(later):
                del kept[task]
        return list(kept) or group

    def _finish(self, group: Sequence[Node], level: Level | None) -> None:
        for task in group:
            for user in self.users[task]:
                self.waiting[user] -= 1
                if not self.waiting[user]:
                    self.ready.setdefault(self.level[user], {})[user] = None
        for task in group:
            del self.ready[level][task]
        if not self.ready[level]:
            del self.ready[level]
