"""The calls that the runner on a login node answers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from workbench.hosts.slurm import commands
from workbench.hosts.slurm.handover import Handover, stored_form
from workbench.runner.frames import Message
from workbench.runner.messages import Launch, Outcome

COMMAND_S = 90.0
SUBMISSION_S = 2.0
"""An sbatch that takes longer goes on by itself, and is asked after again."""

End = tuple[str, str | None]
"""A cause and its detail."""


class Login:
    def __init__(self, call: Callable[[Message, float], Awaitable[tuple[Any, bytes]]]) -> None:
        self._call = call

    async def hand_over(self, launches: list[Launch]) -> Handover:
        name, stored = launches[0]["key"], stored_form(launches)
        return Handover.from_stored(name, stored, await self._ask("hand_over", name=name, handover=stored))

    async def handovers(self, keys: list[str]) -> list[Handover]:
        found = await self._ask("handovers", keys=keys)
        return [Handover.from_stored(each["name"], each["handover"], each["where"]) for each in found]

    async def records(self, keys: list[str]) -> list[dict[str, Any]]:
        """Reports, each with the `node` that it ran on."""
        return list(await self._ask("records", keys=keys))

    async def settle(self, ends: Mapping[str, End], *, even_if_claimed: bool = False) -> list[str]:
        """Record these ends. Return the keys whose ends the disk would not take."""
        return list(await self._ask("settle", ends=ends, even_if_claimed=even_if_claimed))

    async def last_words(self, names: list[str]) -> list[str]:
        """The ends of these output files of Slurm's, which hold nothing of the task's own."""
        return list(await self._ask("last_words", names=names))

    async def run(self, words: list[str]) -> Outcome:
        environment = {"env": commands.PLAIN_ANSWERS, "without": commands.USERS_DEFAULTS}
        outcome: Outcome = await self._ask("run", words=words, wait_s=COMMAND_S, **environment)
        return outcome

    async def run_once(self, name: str, words: list[str] | None, text: str) -> Outcome | Literal["running"] | None:
        """Without `words` it only hears how the run of this name went, which is None if there was none."""
        outcome: Outcome | Literal["running"] | None = await self._ask(
            "run_once", name=name, words=words, input=text, without=commands.USERS_DEFAULTS, wait_s=SUBMISSION_S
        )
        return outcome

    async def _ask(self, op: str, **arguments: object) -> Any:
        return (await self._call({"op": op, **arguments}, 2 * COMMAND_S))[0]
