"""Results as statistics, tables, frames and figures, whether a service or `ftml.run` made them.

The modules read a `ResultSource`, which is either a stored experiment or a `Report`.

    statistics, finals           means over seeds, intervals and paired differences
    views                        which table or figure a set of options asks for
    ranking, comparison          the ranked table, and one experiment against another
    text_table                   such a table, written by `plain`, `markdown` and `latex`
    charts/, figure              figures as Vega-Lite, and saving them
    export                       data frames, CSV and Parquet
    report, in_memory            what `ftml.run` returns
    bundle/, saved               an experiment as one zip file
    verification                 whether a second run gave the same numbers
"""
