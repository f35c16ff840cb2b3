"""A pattern picks the same files among those on a disk and among those that were dropped."""

import itertools

from workbench.runner.files import results


def test_both_matchers_agree(tmp_path):
    folders = [(), *(each for depth in (1, 2, 3) for each in itertools.product(("a", "b", ".venv"), repeat=depth))]
    paths = [(*folder, name) for folder in folders for name in ("x.pt", "y")]
    for path in paths:
        tmp_path.joinpath(*path[:-1]).mkdir(parents=True, exist_ok=True)
        tmp_path.joinpath(*path).touch()
    for length in (1, 2, 3):
        for parts in itertools.product(("a", "*", "**", ".venv", "*.pt"), repeat=length):
            on_disk = {path for path, _ in results._matches(str(tmp_path), "", list(parts))}
            assert {"/".join(path) for path in paths if results.is_match(path, parts)} == on_disk, parts
