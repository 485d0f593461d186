"""The service's logic, which the API and the workers share. It knows nothing of HTTP.

Most functions take a `Service` (`context`), which holds one process's connections.

    submission, control, extension     what a user does: submit, pause, cancel, retry, extend
    queue/                             planning batches, scheduling them, and workers' leases
    saving, transitions, studies       storing a batch's results, and the state changes that follow
    experiments, runs, trials          reading experiments back, with curves, results and logbook
    reports, exports                   tables, figures and files of results
    bundling, importing                moving an experiment between servers
    datasets, models                   stored data sets, and predicting with a stored model
    db/, store                         the database, and the files that do not belong in it
    storage, purging                   measuring the space that experiments take, and freeing it
    tokens, people, masking, private   who may do what, and keeping secrets secret
    settings, supervisor, resources    configuration, and the local workers of `ftml serve`
"""
