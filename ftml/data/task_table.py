"""The earlier place of `ftml.data.tasks.grouping`, until its last importers have moved."""

from ftml.data.tasks.grouping import TaskTable, load_task_table

__all__ = ["TaskTable", "load_task_table"]
