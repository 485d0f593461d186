"""From a stored table to learning tasks: the columns' roles, their checks, and the grouped rows."""
