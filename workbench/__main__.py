"""Where the `workbench` program begins."""

import gc


def main() -> None:
    gc.disable()  # Until the command is loaded. Imports make many objects and no garbage.
    from workbench.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
