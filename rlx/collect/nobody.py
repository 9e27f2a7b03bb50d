"""The collector of an offline run."""

from collections.abc import Iterator

from rlx.core.protocols import Clock, Row
from rlx.core.spec import Columns
from rlx.core.state import Stateful


class Nobody(Stateful):
    """Implements `Collector`. It brings no experience, and the clock counts updates."""

    random_until = 0

    def start(self) -> None:
        pass

    def collect(self, clock: Clock) -> Iterator[Columns]:
        clock.step += 1
        yield {}

    def report(self) -> Row:
        return {}
