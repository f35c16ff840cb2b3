"""What `--from` names: files that an earlier job leaves."""

import re

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import quoted
from workbench.model.request import MOST_INPUTS, Input
from workbench.model.request_limits import LONGEST_PATH


def read_inputs(node: Node) -> tuple[Input, ...]:
    inputs = tuple(dict.fromkeys(map(_input, node.one_or_more())))
    if len(inputs) > MOST_INPUTS:
        raise node.error(
            f"this names {len(inputs):,} sources. The most is {MOST_INPUTS:,}; a whole array counts as one."
        )
    return inputs


def _input(entry: Node) -> Input:
    found = re.fullmatch(r"([0-9]{1,12})(?:[._]([0-9]{1,12}))?:\s*(.+)", entry.text().strip(), re.DOTALL)
    if found is None:
        raise entry.error(f"{quoted(entry.text())} is not JOB:PATH. Write it like 12:data, or 13.4:model.pt.")
    if len(found[3]) > LONGEST_PATH:
        raise entry.error(f"a path has {LONGEST_PATH:,} characters at most.")
    parts = [part for part in found[3].split("/") if part not in ("", ".")]
    if found[3].startswith(("/", "~/")) or ".." in parts or not parts:
        raise entry.error(
            f"{quoted(found[3])} names nothing inside the task's folder. Give a relative path, such as out."
        )
    return Input(int(found[1]), "/".join(parts), None if found[2] is None else int(found[2]))
