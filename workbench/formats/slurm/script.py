"""A batch script, and the options in its `#SBATCH`, `#PBS` and `#BSUB` lines."""

import os
import re
from typing import NamedTuple

from workbench.formats.slurm.sbatch_options import Option, read_options
from workbench.formats.text.located_values import is_utf8
from workbench.formats.text.sanitize import CURLY_QUOTES, plain, quoted
from workbench.formats.text.textfile import MAX_TEXT_BYTES, decode_text, read_bytes
from workbench.model.errors import InputError

EXTENSIONS = (".sbatch", ".slurm", ".sl", ".slrm")
_PBS_OPTIONS = {
    "-A": "account",
    "-e": "error",
    "-J": "array",
    "-M": "mail-user",
    "-N": "job-name",
    "-o": "output",
    "-q": "partition",
    "-t": "array",
}
_PBS_RESOURCES = {
    "walltime": "time",
    "nodes": "nodes",
    "select": "nodes",
    "ppn": "ntasks-per-node",
    "mpiprocs": "ntasks-per-node",
    "ncpus": "mincpus",
    "mem": "mem",
    "ngpus": "gpus-per-node",
    "gpus": "gpus-per-node",
}
_BSUB_OPTIONS = {
    "-cwd": "chdir",
    "-e": "error",
    "-J": "job-name",
    "-M": "mem-per-cpu",
    "-m": "nodelist",
    "-n": "ntasks",
    "-o": "output",
    "-q": "partition",
    "-W": "time",
    "-x": "exclusive",
}


class Directives(NamedTuple):
    options: list[Option]
    notes: list[str]


def is_batch_script(path: str) -> bool:
    """By its extension, or by a `#!` line and an `#SBATCH` line."""
    if path.lower().endswith(EXTENSIONS):
        return True
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_TEXT_BYTES:
        return False
    try:
        text = read_script(path)
    except InputError:
        return False
    return text.lstrip().startswith("#!") and "\n#SBATCH" in text


def read_script(path: str) -> str:
    return decode_script(read_bytes(path, MAX_TEXT_BYTES), path)


def decode_script(data: bytes, source: str) -> str:
    """A script is bytes, so those that are not UTF-8 are kept, as surrogates."""
    try:
        return decode_text(data, source)
    except InputError:
        if b"\0" in data:
            raise
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "surrogateescape"))


def as_latin1(text: str) -> str:
    """One character for each byte, which JSON can carry."""
    return text.encode(errors="surrogateescape").decode("latin-1")


def runnable(text: str, source: str) -> str:
    """The text from its `#!` line on."""
    if not text.strip():
        raise InputError(f"{plain(source)} is empty.")
    if not re.match(r"#![ \t]*\S", text.lstrip()):
        raise InputError(f"{plain(source)}, line 1: a batch script starts with its interpreter, such as #!/bin/bash.")
    return text.lstrip()


def read_directives(text: str, source: str, *, pbs: bool = True) -> Directives:
    ours, theirs, in_header = Directives([], []), Directives([], []), True
    for number, line in enumerate(text.split("\n"), 1):
        place, line = f"{source}, line {number}", line if is_utf8(line) else as_latin1(line)
        if in_header and line.startswith("#SBATCH"):
            ours.options.extend(_line_options(line.removeprefix("#SBATCH"), place))
        elif in_header and line.startswith("#PBS"):
            _read_pbs(line.removeprefix("#PBS"), place, theirs)
        elif in_header and line.startswith("#BSUB"):
            _read_bsub(line.removeprefix("#BSUB"), place, theirs)
        elif re.match(r"\s*#SBATCH\s+-", line, re.IGNORECASE) and not ours.notes:
            cause = "#SBATCH counts only in capitals, at the start of a line" if in_header else "it follows a command"
            ours.notes.append(f"{plain(place)} is only a comment, as in Slurm: {cause}.")
        elif line.strip() and not line.lstrip().startswith("#"):
            in_header = False
    if not pbs or any(option.name == "ignore-pbs" for option in ours.options):
        return ours
    return Directives(theirs.options + ours.options, theirs.notes + ours.notes)


def _line_options(line: str, place: str) -> list[Option]:
    options, rest = read_options(_split(line, place), place)
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise InputError(f"{plain(place)}: {rest[0]} is not offered. Submit each part as a job of its own.")
    if rest:
        hint = "Write --name=value, with plain hyphens, no spaces around =, and quotes around a value with spaces."
        raise InputError(f"{plain(place)}: {quoted(rest[0])} is not an option. {hint}")
    return options


def _split(line: str, place: str) -> list[str]:
    """Quotes group, a backslash escapes, and an unquoted # starts a comment even inside a word."""
    words: list[str] = []
    word: str | None = None
    quote, characters = "", iter(line)
    for character in characters:
        if character == "\\":
            word = (word or "") + next(characters, "")
        elif character == quote or (not quote and character in "'\""):
            word, quote = word or "", "" if quote else character
        elif not quote and character in CURLY_QUOTES and (word is None or word.endswith("=")):
            raise InputError(f'{plain(place)}: a value starts with a curly quote. Type straight quotes (").')
        elif quote or not (character.isspace() or character == "#"):
            word = (word or "") + character
        elif character == "#":
            break
        elif word is not None:
            words.append(word)
            word = None
    if quote:
        raise InputError(f"{plain(place)}: a {quote} is never closed.")
    return words if word is None else [*words, word]


def _read_pbs(line: str, place: str, found: Directives) -> None:
    for flag, value in re.findall(r"(?<!\S)(-[A-Za-z])\s*([^\s-]\S*)?", line.partition("#")[0]):
        settings = [(_PBS_OPTIONS.get(flag), flag, value)]
        if flag == "-l":
            pairs = (each.partition("=") for each in re.split(r"[,:](?=[A-Za-z])", value))
            settings = [(_PBS_RESOURCES.get(name), f"-l {name}", amount) for name, _, amount in pairs]
        for name, written, amount in settings:
            if name is None:
                found.notes.append(f"{plain(place)}: #PBS {plain(written)} has no effect here.")
            else:
                found.options.append(Option(name, amount.strip("'\""), place))


def _read_bsub(line: str, place: str, found: Directives) -> None:
    """As Slurm reads them, which is not always as LSF does."""
    for flag, value in re.findall(r"""(?<!\S)(-cwd|-[A-Za-z]+)\s*("[^"]*"|[^\s-]\S*)?""", line.partition("#")[0]):
        value = value.strip("'\"")
        if flag not in _BSUB_OPTIONS:
            found.notes.append(f"{plain(place)}: #BSUB {plain(flag)} has no effect here.")
            continue
        read = {"-n": value.rpartition(",")[2], "-m": ",".join(value.split()), "-M": value + "K" * value.isdecimal()}
        found.options.append(Option(_BSUB_OPTIONS[flag], read.get(flag, value), place))
