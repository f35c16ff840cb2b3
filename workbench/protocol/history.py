"""The call that only the simulator needs. Its result holds the core's own records, which no other command loads."""

from typing import Annotated

from msgspec import Meta

from workbench.model.history import HistoryPage
from workbench.protocol.calls import Query


class History(Query[HistoryPage]):
    since: Annotated[int, Meta(ge=-(2**62), le=2**62)]
    after: Annotated[int, Meta(ge=0, le=2**62)] = 0
