"""The ranked table of a stored experiment."""

from ftml import metrics
from ftml.results.ranking import Table, tabulate
from ftml.service import experiments, results
from ftml.service.context import Service


def table(service: Service, experiment_id: str, metric: str | None, baseline: str | None) -> Table:
    found = results.results(service, experiment_id)
    if metric is None and not found.items:
        metric = metrics.MAIN[experiments.get(service, experiment_id).kind]
    if baseline is None:
        return tabulate(found, metric)
    metric = metrics.choose({item.metric for item in found.items}, metric)
    differences = results.compare(service, experiment_id, baseline, metric)
    return tabulate(found, metric, baseline, differences.items)
