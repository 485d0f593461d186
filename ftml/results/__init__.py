"""Results as statistics, tables, frames and figures, whether a service or `ftml.run` made them."""
