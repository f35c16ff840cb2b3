"""Seeded traffic, whole and damaged, through each hop of a stream. `FUZZ_ROUNDS` sets the size of the run."""

import asyncio
import os
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from unittest.mock import Mock

import msgspec
import pytest

from tests.unit.formats.test_fuzzing import ROUNDS, mutated
from workbench.client.connection.stream import Stream
from workbench.client.output import terminal
from workbench.controller.dispatch.stream_relay import relay
from workbench.model.errors import Refused
from workbench.protocol import calls
from workbench.protocol.frames import LENGTHS, frame
from workbench.protocol.streams import WINDOW_BYTES, Part, Place
from workbench.runner import frames
from workbench.runner.loop import Loop
from workbench.runner.streams.backlog import Backlog, cost
from workbench.runner.streams.pipes import Pipes

DEADLINE_S = 30


def damaged_frame(rng, *headers):
    header, blob = mutated(rng.choice(headers), rng).encode(), rng.randbytes(rng.choice((0, 1, 50)))
    lengths = LENGTHS.pack(len(header), len(blob)) if rng.random() < 0.9 else rng.randbytes(LENGTHS.size)
    return lengths + header + blob


def in_pieces(data, rng, sizes):
    start = 0
    while start < len(data):
        yield data[start : (start := start + rng.choice(sizes))]


class Link:
    """Stands for a host's link, with the runner's real loop and pipes at its far end."""

    def __init__(self, connection, rng):
        self.unwritten = 0
        """The most that the runner was sent beyond the credit that it has given back."""
        self._rng, self._ahead, self._is_open = rng, 0, True
        self._controller, self._runner = asyncio.get_running_loop(), Loop()
        self._pipes = Pipes(self._runner, partial(self._controller.call_soon_threadsafe, self._arrived))
        self._pipes.expect(0)
        self._pipes.join(0, connection)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        while self._is_open:
            self._runner.turn(1)

    def _arrived(self, message, data):
        self._ahead -= message.get("credit", 0)
        self._heard(message, data)

    def listen(self, heard):
        self._heard = heard

    def send(self, part, data=b""):
        self._ahead += len(data)
        self.unwritten = max(self.unwritten, self._ahead)
        self._runner.post(partial(self._pipes.receive, {"stream": 0, **part}, data))

    @property
    def makes_way(self):
        return self._rng.random() < 0.7

    def make_way(self):
        pass

    def close(self):
        self._is_open = False
        self._runner.post(lambda: None)
        self._thread.join()


@pytest.mark.parametrize("seed", range(max(1, ROUNDS // 40)))
def test_bytes_cross_every_hop_both_ways_whole_and_within_the_window(seed):
    rng = random.Random(seed)
    outward, inward = (rng.randbytes(rng.choice((0, 1, WINDOW_BYTES, 3 * WINDOW_BYTES + 1))) for _ in range(2))
    (client, controller), (runner, task) = socket.socketpair(), socket.socketpair()
    stream = Stream(client, Mock())
    task.settimeout(DEADLINE_S)

    def send(write, end, data):
        for piece in in_pieces(data, random.Random(seed), (1, 70, 5000, 400_000, 2 * WINDOW_BYTES)):
            write(piece)
        end()

    async def pass_on():
        link = Link(runner, rng)
        reader, writer = await asyncio.open_unix_connection(sock=controller)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            await asyncio.wait_for(relay(link, reader, writer, Mock()), DEADLINE_S)
        link.close()
        await writer.wait_closed()
        return link.unwritten

    with ThreadPoolExecutor(4) as pool, task:
        pool.submit(send, stream.write, stream.end, outward)
        pool.submit(send, task.sendall, partial(task.shutdown, socket.SHUT_WR), inward)
        got = [pool.submit(b"".join, iter(read, b"")) for read in (partial(task.recv, 30_000), stream.read)]
        try:
            assert asyncio.run(pass_on()) <= WINDOW_BYTES
        finally:
            stream.close()
        assert [each.result() == sent for each, sent in zip(got, (outward, inward), strict=True)] == [True, True]


def test_damaged_parts_end_the_relay_and_win_no_credit():
    rng, endings = random.Random(0), set()

    async def feed():
        reader, link = asyncio.StreamReader(), Mock(makes_way=False)
        reader.feed_data(frame(Part(credit=WINDOW_BYTES)))
        for _ in range(3):
            reader.feed_data(damaged_frame(rng, '{"credit": 131072, "typed": true}', '{"end": true}'))
        reader.feed_eof()
        try:
            endings.add(await relay(link, reader, Mock(), Mock()))
        except (asyncio.IncompleteReadError, msgspec.DecodeError, UnicodeError) as error:  # The server expects these.
            endings.add(type(error))
        assert sum(call.args[0]["credit"] for call in link.send.call_args_list) == WINDOW_BYTES

    async def feed_all():
        for _ in range(ROUNDS):
            await feed()

    asyncio.run(feed_all())
    assert {None, msgspec.DecodeError, msgspec.ValidationError} <= endings


@pytest.fixture
def hear(monkeypatch):
    """Runs a client's terminal on these bytes from a task, and gives what it showed and where."""
    monkeypatch.setattr(terminal.Terminal, "_send_keys", Mock())

    def run(data):
        ours, theirs = socket.socketpair()
        places = [Place(job=1, task="1.0", state="running", obstacle=each) for each in (None, "ended")]
        opened = zip(places, (Stream(ours, Mock()), None), strict=True)
        monkeypatch.setattr(terminal, "open_stream", Mock(side_effect=opened))
        shown = []
        client = terminal.Terminal(Mock(), calls.OpenTerminal("1"), 30, is_pty=False, show=lambda *it: shown.append(it))
        with theirs:
            client.connect()
            theirs.sendall(frame(Part(end=True), data))
            theirs.shutdown(socket.SHUT_WR)
            client.run()
        return shown

    return run


def test_a_task_cannot_choose_another_of_the_clients_descriptors(hear):
    assert hear(frames.encode({"to": 2, "count": 1}, b"said")) == [(2, b"said")]
    for descriptor in (0, 3):
        with pytest.raises(Refused, match="sent what no terminal sends"):
            hear(frames.encode({"to": descriptor, "count": 1}, b"a call in the name of whoever entered"))


def test_damaged_frames_of_a_terminal_are_shown_or_refused(hear):
    rng, refused = random.Random(0), 0
    headers = '{"to": 2, "count": 7, "confirm": true}', '{"typed": 65536}', '{"status": 3, "is_stopped": false}'
    for _ in range(ROUNDS):
        try:
            assert {descriptor for descriptor, _ in hear(damaged_frame(rng, *headers))} <= {1, 2}
        except Refused:
            refused += 1
    assert 0 < refused < ROUNDS


def test_a_links_frames_are_read_however_they_are_cut():
    rng = random.Random(0)
    sent = [({"op": "stream", "text": "é\ud800" * size}, rng.randbytes(size)) for size in (0, 1, 7, 8, 300) * 20]
    decoder, data = frames.Decoder(), b"".join(frames.encode(*each) for each in sent)
    assert [each for piece in in_pieces(data, rng, (1, 3, 8, 700)) for each in decoder.feed(piece)] == sent


def test_a_damaged_frame_on_a_link_is_a_message_or_a_value_error():
    rng, refused = random.Random(0), 0
    odd = [LENGTHS.pack(len(header), 0) + header for header in (b"[" * 100_000, b"[]", b"7", b"\xff")]
    for data in (*odd, *(damaged_frame(rng, '{"op": "stream", "stream": 4, "end": true}') for _ in range(ROUNDS))):
        try:
            assert all(isinstance(message, dict) for message, _ in frames.Decoder().feed(data))
        except ValueError:
            refused += 1
    assert len(odd) < refused < ROUNDS


@pytest.mark.parametrize("history_bytes", [0, 2000])
def test_a_backlog_keeps_all_that_is_unconfirmed_and_little_else(history_bytes):
    rng, backlog, printed, confirmed = random.Random(0), Backlog(history_bytes), [], 0
    for _ in range(ROUNDS):
        printed.append((rng.choice((1, 2)), os.fsencode(mutated("\x1b[?1049;25h\x1b[6n\x1b]52;c;a\x07 text\n", rng))))
        backlog.add(*printed[-1])
        if rng.random() < 0.3:
            backlog.confirm(count := rng.randint(-5, len(printed) + 5))
            confirmed = max(confirmed, min(count, len(printed)))
        assert list(backlog.since(confirmed)) == printed[confirmed:]
        assert backlog.unconfirmed_bytes == sum(cost(data) for _, data in printed[confirmed:])
        assert sum(cost(data) for _, data in printed[backlog.first : confirmed]) <= history_bytes
    assert b"\x1b[6n" not in backlog.replay()
