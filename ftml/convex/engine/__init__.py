"""Running a spec, from drawing its tasks to reporting its results. Start with `run`."""
