"""The process that holds the Lua state. It obeys standard input, and ends with all its children when that closes."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

import msgspec

from workbench.formats.text import lua_dialect
from workbench.formats.text.lua import read_script
from workbench.model.errors import InputError
from workbench.policy import messages
from workbench.policy.constants import CONSTANTS
from workbench.policy.job_desc import JobDesc, LuaValue, as_text, to_lua
from workbench.policy.messages import Call, Load, Module, Outcome
from workbench.policy.processes import kill_session

MEMORY_MB = 128
LINES_PER_CALL = 200
"""Of the log, and again of messages to the user."""
LONGEST_MESSAGE = 4000


class Channel:
    """It takes over the standard streams, so that nothing that the script reads or prints can get in between."""

    def __init__(self) -> None:
        self._reader, self._writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        """On a thread, so that it sees the controller die even while a hook hangs."""
        try:
            for line in self._reader:
                self._lines.put(line)
        finally:
            kill_session(os.getpid())
            os._exit(0)

    def receive(self) -> Any:
        return msgspec.json.Decoder(messages.Order).decode(self._lines.get())

    def send(self, report: messages.Report | None) -> None:
        self._writer.write(msgspec.json.encode(report) + b"\n")
        self._writer.flush()


class Interpreter:
    """The methods that `interface.lua` calls take and return Lua's strings as bytes."""

    def __init__(self, channel: Channel, order: Load, version: str) -> None:
        self._runtime = lua_dialect.runtime(version)
        self._channel = channel
        self._script = order.script
        self._modules: dict[str, Module] = {}
        self._desc: JobDesc | None = None
        self._messages: list[str] = []
        self._logged = 0
        self._lua: Any = self._runtime.LuaRuntime(
            encoding=None,
            register_eval=False,
            register_builtins=False,
            unpack_returned_tuples=True,
            attribute_filter=_no_attributes,
            max_memory=MEMORY_MB * 2**20,
        )
        host = {
            "get": self._get,
            "set": self._set,
            "getenv": lambda name: self._desc and self._desc.getenv(as_text(name)),
            "setenv": lambda name, value: self._desc and self._desc.setenv(as_text(name), value),
            "log": self._log,
            "tell": self._tell,
            "rows": self._rows,
            "module": self._module,
            "reached": lambda line: channel.send(messages.Reached(line)),
            "popen": _popen,
            "takes_execute_as_truth": self._takes_execute_as_truth,
            "now": time.monotonic,
            "constants": CONSTANTS | {"CLUSTER_NAME": order.cluster_name},
            "folders": list(order.script.folders),
            "name": order.script.name,
        }
        interface = Path(__file__).with_name("interface.lua").read_bytes()
        self._load, self._call = self._lua.execute(interface, self._table(host), name="=[workbench]")

    def load(self) -> Outcome:
        for folder in reversed(self._script.folders):
            with suppress(OSError):
                os.chdir(folder)
        outcome = self._outcome(self._load, lua_dialect.chunk(self._script.text))
        outcome.modules = self._modules
        return outcome

    def call(self, call: Call) -> Outcome:
        self._desc = desc = JobDesc(call.desc, call.gpu_spelling, self._log)
        arguments = (call.record, call.partitions, call.uid, call.desc.get("argv"), self._generation())
        outcome = self._outcome(self._call, *map(self._table, arguments))
        outcome.writes = desc.writes
        return outcome

    @property
    def texts(self) -> list[str]:
        """The script, and the modules that it has required so far."""
        return [self._script.text, *(module.text for module in self._modules.values())]

    def _takes_execute_as_truth(self) -> bool:
        return lua_dialect.stated_version(self._script.text) is None and lua_dialect.takes_execute_as_truth(self.texts)

    def _generation(self) -> str:
        """The older forms give themselves away by the accessors that they have to call."""
        texts = self.texts
        code = [re.sub(r"--\[\[.*?\]\]|--[^\n]*", "", text, flags=re.S) for text in texts if "_field" in text]
        if not any(re.search(r"_[gs]et_(job_req|job_rec|part_rec)_field", text) for text in code):
            return "modern"
        return "2.2" if any(re.search(r"(job_desc|_rec)_ptr", text) for text in code) else "2010"

    def _outcome(self, function: Any, *arguments: object) -> Outcome:
        self._messages, self._logged = [], 0
        try:
            code, error, line = function(*arguments)
        except (self._runtime.LuaError, MemoryError) as failure:
            return Outcome(error=f"{self._script.name}: {failure or 'not enough memory'}", fatal=True)
        if error is None:
            return Outcome(code=code, messages=self._messages)
        text = as_text(error)[:LONGEST_MESSAGE]
        if fatal := text.endswith("not enough memory"):
            text += f" (a policy may use {MEMORY_MB} MB)"
        return Outcome(error=text, line=line, fatal=fatal, messages=self._messages)

    def _table(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._lua.table_from({key.encode(): self._table(each) for key, each in value.items()})
        if isinstance(value, list):
            return self._lua.table_from([self._table(each) for each in value])
        return value if callable(value) else to_lua(value)

    def _get(self, name: bytes) -> LuaValue:
        return None if self._desc is None else self._desc.get(as_text(name))

    def _set(self, name: bytes, value: LuaValue) -> bytes | None:
        """Return what is wrong with the value, for Lua to raise at the script's line."""
        try:
            if self._desc is not None:
                self._desc.set(as_text(name), value)
        except InputError as error:
            return str(error).encode()
        return None

    def _log(self, level: bytes, message: bytes) -> None:
        self._logged += 1
        if self._logged == LINES_PER_CALL:
            level, message = b"error", b"The rest of this call's log is left out."
        if self._logged <= LINES_PER_CALL:
            self._channel.send(messages.Logged(as_text(level), as_text(message[:LONGEST_MESSAGE])))

    def _tell(self, message: bytes) -> None:
        self._messages += as_text(message[:LONGEST_MESSAGE]).splitlines()[: LINES_PER_CALL - len(self._messages)]

    def _rows(self, table: bytes) -> Any:
        self._channel.send(messages.Wanted("jobs" if table == b"jobs" else "reservations"))
        return self._table(self._channel.receive().rows)

    def _module(self, name: bytes, path: bytes | None) -> tuple[bytes | None, bytes | None]:
        """The text and path of what `require` asks for. Without text, the second is what went wrong, if anything."""
        module = self._script.modules.get(as_text(name))
        if module is None and path is not None:
            try:
                module = Module(os.path.abspath(as_text(path)), read_script(os.fsdecode(path)))
            except InputError as error:
                return None, str(error).encode(errors="replace")
        if module is None:
            return None, None
        self._modules[as_text(name)] = module
        return lua_dialect.chunk(module.text), os.path.basename(module.path).encode()


def _popen(command: bytes, is_written: bool) -> tuple[bytes, Callable[[], None], Callable[[], int]]:
    """A path for Lua to open, what to call once it has, and what gives the program's wait status."""
    stdin, stdout = (subprocess.PIPE, None) if is_written else (None, subprocess.PIPE)
    child = subprocess.Popen(command.partition(b"\0")[0], shell=True, stdin=stdin, stdout=stdout)
    pipe = child.stdin or child.stdout
    assert pipe is not None
    return b"/proc/self/fd/%d" % pipe.fileno(), pipe.close, lambda: -code if (code := child.wait()) < 0 else code << 8


def _no_attributes(*_: object) -> NoReturn:
    raise AttributeError("a policy cannot reach Python")


def main() -> None:
    channel = Channel()
    channel.send(None)  # From here on, the time is the script's.
    order: Load = channel.receive()
    version = lua_dialect.version_of([order.script.text, *(module.text for module in order.script.modules.values())])
    interpreter = Interpreter(channel, order, version)
    outcome = interpreter.load()
    if (needed := lua_dialect.version_of(interpreter.texts)) == "5.4" != version:  # Only a module has shown it.
        interpreter = Interpreter(channel, order, needed)
        outcome = interpreter.load()
    channel.send(outcome)
    while True:
        channel.send(interpreter.call(channel.receive()))


if __name__ == "__main__":
    main()
