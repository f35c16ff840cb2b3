"""Makes one call of an executor, on a host. It is the `__main__` of the archive that `bundle.py` makes.

Any Python 3 must be able to run it as far as the check of the version.
"""

import marshal
import os
import sys


def main() -> int:
    archive, wanted, home = sys.argv[0], sys.argv[1], sys.argv[2]
    folder = os.path.dirname(archive)
    if (found := ".".join(map(str, sys.version_info[:2]))) != wanted:
        if sys.argv[3:] == ["search"]:
            try:  # noqa: SIM105 - importing contextlib would slow every call
                os.execvp(f"python{wanted}", [f"python{wanted}", *sys.argv[:3]])
            except OSError:
                pass
        sys.exit(
            f"The call was made with Python {wanted}, and {sys.executable} on {os.environ['WORKBENCH_HOST']} is "
            f"{found}. Functions travel only between equal versions: name one with `python=`, or with `deps=`, "
            f"write {wanted} in a file .python-version beside the project's."
        )
    if home and os.path.isdir(home):
        os.chdir(home)
    import pickle

    import cloudpickle

    sys.path.insert(0, os.getcwd())
    del sys.argv[1:]
    with open(f"{folder}/calls", "rb") as file:
        functions, calls = marshal.load(file)
    function, arguments = calls[int(os.environ["WORKBENCH_TASK_INDEX"])]
    try:
        args, kwargs = pickle.loads(arguments)
        outcome = cloudpickle.dumps(pickle.loads(functions[function])(*args, **kwargs)), ""
    except BaseException as error:
        import traceback

        trace = "".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next))  # type: ignore[union-attr]
        sys.stderr.write(trace)
        try:
            outcome = cloudpickle.dumps(error), trace
        except Exception:
            outcome = b"", trace
    with open(f"{folder}/outcome.part", "wb") as part:
        pickle.dump(outcome, part)
    os.rename(f"{folder}/outcome.part", f"{folder}/outcome")
    return int(bool(outcome[1]))


if __name__ == "__main__":
    sys.exit(main())
