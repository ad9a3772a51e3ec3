"""When a fit saves and when it stops. Clocks and signals differ by host, so the hosts confer."""

import time

from flaxcls import interruption
from flaxcls.training.hosts import Hosts

# Without train.checkpoint_every: save at an evaluation if that keeps saving to a twentieth of the
# time, and at any step once this much work is at risk.
_WORK_PER_SAVE = 20
_SECONDS_AT_RISK = 600
_SECONDS_BETWEEN_TALKS = 1


class Pacer:
    def __init__(self, hosts: Hosts, every: int | None, seconds_worth_saving: float) -> None:
        self.signal = 0  # that any host has received
        self._hosts, self._every, self._least_seconds = hosts, every, seconds_worth_saving
        self._saved_at = self._talked_at = time.monotonic()
        self._save_seconds = 0.0
        self._save_is_cheap = self._much_is_at_risk = False
        self._stride = self._steps_to_talk = 1

    def after_step(self) -> None:
        self._steps_to_talk -= 1
        if not self._steps_to_talk:
            self.confer()

    def confer(self) -> None:
        """Takes the leader's view of the time, and anyone's signal."""
        now, stride = time.monotonic(), self._stride
        if self._hosts.count > 1:
            fitting = (stride - self._steps_to_talk) * _SECONDS_BETWEEN_TALKS
            stride = max(1, min(2 * stride, int(fitting / (now - self._talked_at))))
        at_risk = now - self._saved_at
        cheap = at_risk > max(_WORK_PER_SAVE * self._save_seconds, self._least_seconds)
        own = (interruption.pending(), stride, cheap, at_risk > _SECONDS_AT_RISK)
        views = self._hosts.exchange(own)
        self.signal = next((view[0] for view in views if view[0]), 0)
        _, self._stride, self._save_is_cheap, self._much_is_at_risk = views[0]
        self._steps_to_talk, self._talked_at = self._stride, now

    def save_due(self, step: int, at_evaluation: bool) -> bool:
        if self._every:
            return step % self._every == 0
        return self._much_is_at_risk or (at_evaluation and self._save_is_cheap)

    def saved(self, started: float) -> None:
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started
        self._save_is_cheap = self._much_is_at_risk = False
