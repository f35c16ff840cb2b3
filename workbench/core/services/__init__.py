"""Services keep a wanted set of tasks alive. Each version is a job, and each instance one of its tasks."""
