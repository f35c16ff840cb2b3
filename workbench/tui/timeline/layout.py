"""Where one host's leases lie at one scale. Each part is worked out when first needed, and then kept."""

from collections.abc import Iterable
from functools import cached_property

from workbench.protocol.views import Host, Lease
from workbench.tui.timeline.bars import Bar, bars_in_sight, pack
from workbench.tui.timeline.drawing import Columns, full_columns, stack
from workbench.tui.timeline.scale import Scale


class HostLayout:
    def __init__(self, host: Host, leases: Iterable[Lease], scale: Scale) -> None:
        self._host = host
        self._width = scale.width
        self._bars = bars_in_sight(leases, scale)
        self._columns: dict[tuple[int, int], Columns] = {}

    @cached_property
    def lanes(self) -> list[list[Bar]]:
        return pack(self._bars)

    @cached_property
    def full(self) -> list[bool]:
        return full_columns(self._host, self._bars, self._width)

    def bars(self, number: int, of: int) -> list[Bar]:
        """The last line also takes the lanes that there is no line for."""
        if of == 1:
            return self._bars
        return [bar for lane in self.lanes[number : None if number == of - 1 else number + 1] for bar in lane]

    def columns(self, number: int, of: int) -> Columns:
        if (number, of) not in self._columns:
            self._columns[number, of] = stack(self.bars(number, of), self._width)
        return self._columns[number, of]
