"""Whatever a parser is given, it returns a value or raises `InputError`. `FUZZ_ROUNDS` sets the size of the run."""

import os
import random
import re

import pytest

from tests.unit.formats.samples import FORMATS, WORDS
from workbench.model.errors import InputError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
PIECES = (
    *"[]{}()<>:,;-+*&|!?%@#=~/\\'\"`.^$_ \t\n\r\0\x1b\x85\u00a0\u00b2\u0663\u0130\u2028\ufeff\U0001f600",
    *("", "0", "-1", "0.0", "1e999", "nan", "inf", "null", "true", "9999", "9" * 19, "9" * 400, "9" * 5000),
    *("[]", "{}", "[[]]", '""', '"\\ud800"', '"\\0"', "\\777", "<<: ", "&a ", "*a", "---\n", "&#0;", "~nobody"),
    *("[" * 1100, "(" * 1100, "{9999999999}", "[z-a]", "rgb(1e999,0,0)", "hsl(1,2,3)"),
)


def mutated(text, rng):
    if rng.random() < 0.1:
        return "".join(rng.choices((*PIECES, *text.split()), k=rng.randrange(12)))
    tokens = re.findall(rng.choice((r"(?s)\w+|.", r"(?s)[0-9]+|.", r'(?s)"[^"]*"|\{[^{}]*\}|[\w.]+|.')), text)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        values = [at for at, token in enumerate(tokens) if len(token) > 1 or token.isalnum()]
        at = rng.choice(values) if values and rng.random() < 0.6 else rng.randrange(len(tokens))
        piece = rng.choice(PIECES)
        tokens[at] = rng.choice((piece, piece, tokens[at] + piece, rng.choice(tokens), ""))
    return "".join(tokens[: rng.randrange(len(tokens))] if rng.random() < 0.05 else tokens)


def check_survives(read, texts):
    crashes, refused = {}, 0
    for text in texts:
        try:
            read(text)
        except InputError:
            refused += 1
        except Exception as error:
            crashes.setdefault(f"{error!r:.70}", re.sub(r"(.)\1{30,}", r"\1...", text))
    assert not crashes, "\n".join(f"{error} from {text!r}" for error, text in list(crashes.items())[:5])
    assert refused, "the mutations never reached an error"


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_gives_a_value_or_an_input_error(tmp_path, kind):
    sample, rng = FORMATS[kind], random.Random(kind)
    path = tmp_path / sample.file

    def read(text):
        path.unlink(missing_ok=True)
        path.write_bytes(rng.randbytes(40) if rng.random() < 0.03 else text.encode())
        sample.read(str(path))

    check_survives(read, (mutated(sample.text, rng) for _ in range(ROUNDS)))


@pytest.mark.parametrize("kind", WORDS)
def test_a_damaged_word_gives_a_value_or_an_input_error(kind):
    (parse, words), rng = WORDS[kind], random.Random(kind)
    check_survives(parse, (mutated(rng.choice(words), rng) for _ in range(2 * ROUNDS)))
