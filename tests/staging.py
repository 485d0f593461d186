"""A real API with no worker, whose runs a test finishes by hand with numbers that it knows."""

import zlib
from contextlib import contextmanager

import numpy as np

from ftml.client import Client
from ftml.runtime.progress import CurveChunk, Outcome
from ftml.service import saving
from ftml.service.context import open_service
from ftml.service.partial_results import PartialResults
from ftml.service.queue import leases
from ftml.service.settings import Settings
from ftml_api.credentials import Credentials
from ftml_api.server import serving
from tests.servers import Api, environment
from tests.service.scenes import PROVENANCE, spec

MAIN = "task_averaged_regret"
ERROR = "diverged at task 7"
NOTE = "The bound is vacuous."
AWKWARD = [
    "<img src=x onerror=alert(1)></script>",
    '=HYPERLINK("x","y")',
    r"[a_b] 100% & #1 $x^2$ \end{table} ~{",
    'it\'s "q" | *b* `c` \\',
    "constructor",
    "__proto__",
    "naïve φ --",
]


def labelled(*labels, **changes):
    return spec(methods=[{"type": "fal", "label": label} for label in labels], **changes)


def regret(label, seed, samples=4, length=30):
    """A run's curve. Labels that sort first tend to be better, and a seed shifts every method."""
    noise = np.random.default_rng([zlib.crc32(label.encode()), seed]).normal(0, 0.05, length + 1)
    level = 1 + (ord(label[0]) % 32) / 8 + np.random.default_rng(seed).normal(0, 0.3) + noise[-1]
    tasks = np.arange(1, length + 1)
    return np.sqrt(samples) * (level + 2 / np.sqrt(tasks) + noise[:-1].cumsum() / tasks)


def partial_results(batch, failing=(), length=30, fraction=1.0):
    """What a worker would hand over for a batch's spec. A fraction under 1 ends no run."""
    seeds, samples = batch["seeds"], batch["data"]["samples_per_task"]
    x = np.arange(1, int(length * fraction) + 1)
    chunks, outcomes = [], []
    for label in (method["label"] for method in batch["methods"]):
        values = np.array([regret(label, seed, samples, length)[: len(x)] for seed in seeds])
        chunks.append(CurveChunk(label, MAIN, seeds, x, values))
        chunks.append(CurveChunk(label, "upper_bound", seeds, x, 3 * values))
        for seed, last in zip(seeds, values[:, -1], strict=True):
            outcome = Outcome(label, seed, {MAIN: last, "guess": 0.1}, [NOTE], b"a model")
            outcomes.append(
                Outcome(label, seed, error=ERROR) if (label, seed) in failing else outcome
            )
    if fraction < 1:
        return PartialResults(fraction, chunks, [], b"a checkpoint")
    return PartialResults(1.0, chunks, outcomes, None)


class Stage:
    def __init__(self, service, url):
        self.service, self.url = service, url
        api = Api.of(service, url)
        self.token, self.http = api.token, api.http
        self.client = Client(url, self.token)
        self.env = environment(
            service.settings.home, FTML_URL=url, FTML_TOKEN=service.settings.token
        )
        self.link = f"{url}/#key={Credentials.of(service.settings).link_key(private=False)}"

    def advance(self, **options):
        """Store some results of the next batch. False if none is queued."""
        held = leases.claim_next(self.service, "by-hand", "cpu")
        return held and saving.save(
            self.service, held, partial_results(held.spec, **options), PROVENANCE
        )

    def finish(self, **options):
        while self.advance(**options):
            pass

    def play(self, document, **options):
        experiment = self.client.submit(document)
        self.finish(**options)
        return experiment.id

    def clear(self):
        for experiment in self.client.experiments():
            self.client.delete(experiment.id)
        for dataset in self.client.datasets():
            self.client.delete_dataset(dataset.name)


@contextmanager
def staged(folder, in_processes=False, **settings):
    service = open_service(Settings(home=folder / "home", lease_seconds=600, **settings))
    with serving(service, "127.0.0.1", 0, in_processes=in_processes) as url:
        stage = Stage(service, url)
        with stage.client, stage.http:
            yield stage
    service.database.engine.dispose()
