# The tools are those of .venv, which `make lint` installs, so a commit is checked as CI checks it.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: imports
        name: import rules
        entry: .venv/bin/lint-imports --no-cache
        language: system
        types: [python]
        pass_filenames: false
