import pytest

from workbench.tui.details.log_text import MAX_LINE_CHARS, MAX_LINES, LogDecoder


def decode(data, piece_size):
    decoder, lines = LogDecoder(), []
    for start in range(0, len(data), piece_size):
        finished, unfinished = decoder.feed(data[start : start + piece_size])
        lines += finished
    return [*lines, unfinished]


@pytest.mark.parametrize("piece_size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (b"one\r\ntwo\r\n", ["one", "two", ""]),
        (b"\r10%\r50%\r100%\ndone", ["100%", "done"]),
        (b"10%\r20%\r", ["20%"]),
        (b"10%\r\x1b[K20%\r\x1b[0m\n", ["20%", ""]),
        (b"\x1b[2J\x1b[Ha\x07\x08b\x1b]0;title\x07c\x1b]8;;x\x1b\\d\x1b(B", ["abcd"]),
        ("模型\té [/bold]".encode(), ["模型    é [/bold]"]),
        (b"bad \xff byte", ["bad \ufffd byte"]),
        ("\u202eabc".encode(), ["\\u202eabc"]),
    ],
)
def test_output_reads_the_same_however_it_is_cut(output, shown, piece_size):
    assert [line.plain for line in decode(output, piece_size)] == shown


@pytest.mark.parametrize("piece_size", [1, 1000])
def test_colours_are_kept_across_lines(piece_size):
    lines = decode(b"plain \x1b[31mred\nstill\x1b[0m plain", piece_size)
    coloured = [line.plain[span.start : span.end] for line in lines for span in line.spans if span.style.color]
    assert coloured == ["red", "still"]


def test_floods_are_bounded():
    decoder = LogDecoder()
    lines, _ = decoder.feed(b"x\n" * (MAX_LINES + 10))
    assert len(lines) == MAX_LINES
    for _ in range(5):
        _, unfinished = decoder.feed(b"y" * MAX_LINE_CHARS)
    assert len(unfinished) == MAX_LINE_CHARS + 1
