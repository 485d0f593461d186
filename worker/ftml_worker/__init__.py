"""The Celery worker: one slot, whose computing is done in a warm child process."""
