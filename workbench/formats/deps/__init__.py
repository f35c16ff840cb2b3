"""What `--deps` names: lock files, project files, requirements, scripts with inline metadata and conda's files."""
