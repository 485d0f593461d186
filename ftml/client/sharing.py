"""The client's calls that grow an experiment, move it and check it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ftml.client.connection import PATIENT, AnyPath, Which, segment
from ftml.client.experiments import Experiments
from ftml.results.atomic import drafted
from ftml.schemas import (
    Experiment,
)

if TYPE_CHECKING:
    from ftml.results.verification import Verification


class SharingCalls(Experiments):
    def extend(
        self, id: Which, seeds: int | Sequence[int] | None = None, methods: Sequence[Any] = ()
    ) -> Experiment:
        """Add seeds or methods to an experiment, and queue only the runs that are new.

        Args:
            id: The experiment, its id or its name.
            seeds: A list of seeds, or a count N, which means the seeds from 0 to N − 1.
            methods: Methods to add, written as in a spec.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 2}
            >>> experiment = client.wait(client.submit(spec))
            >>> client.extend(experiment, seeds=3, methods=["strawman"]).progress.total
            6
        """
        more = {
            "seeds": seeds if seeds is None or isinstance(seeds, int) else [*map(index, seeds)],
            "methods": [methods] if isinstance(methods, str | Mapping) else list(methods),
        }
        request = {"content": json.dumps(more), "headers": {"Content-Type": "application/json"}}
        return self._known(self._send("POST", f"{self._path(id, unique=True)}/extend", **request))

    def bundle(self, id: Which, path: AnyPath) -> None:
        """Download an experiment's spec, data, results and models as one zip file.

        Args:
            id: The experiment, its id or its name.
            path: The file to write.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> client.bundle("demo", "demo.zip")
            >>> ftml.Report.load("demo.zip").spec.name
            'demo'
        """
        with drafted(path) as file:
            self._download(file, f"{self._path(id)}/bundle", {})

    def import_bundle(self, path: AnyPath) -> Experiment:
        """Upload a bundle, which the server stores as a new experiment.

        Args:
            path: A zip file from `bundle` or `Report.save`.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 2}
            >>> experiment = client.wait(client.submit(spec))
            >>> client.bundle(experiment, "small.zip")
            >>> client.import_bundle("small.zip").state
            'succeeded'
        """
        headers = {
            "Content-Type": "application/zip",
            "Content-Length": f"{Path(path).stat().st_size}",
        }
        request = {"content": _FileBody(Path(path)), "headers": headers, "timeout": PATIENT}
        return self._known(self._send("POST", "/v1/experiments/import", **request))

    def verify(self, id: Which, tolerance: float | None = None) -> "Verification":
        """Run an experiment again, wait for it, and report how the two differ.

        The second experiment is kept only if it disagrees with the first.

        Args:
            id: The experiment, its id or its name.
            tolerance: The largest relative difference that still counts as agreement.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 2}
            >>> experiment = client.wait(client.submit(spec))
            >>> client.verify(experiment).agrees
            True
        """
        id = self._id(id)
        again = self.wait(self.run_again(id))
        found = self.differences(id, again, tolerance)
        if found.agrees:
            self.delete(again)
        return found

    def run_again(self, id: Which) -> Experiment:
        """Queue the same spec on the same data as a new experiment, for `differences`.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 2}
            >>> experiment = client.wait(client.submit(spec))
            >>> client.wait(client.run_again(experiment)).state
            'succeeded'
        """
        return self._known(self._send("POST", f"{self._path(id)}/verify"))

    def differences(
        self, id: Which, other: Which, tolerance: float | None = None
    ) -> "Verification":
        """Report how far another experiment's numbers lie from this one's, seed by seed.

        Args:
            id: The experiment, its id or its name.
            other: The experiment that `run_again` gave, once it has ended.
            tolerance: As for `verify`.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 2}
            >>> experiment = client.wait(client.submit(spec))
            >>> client.differences(experiment, client.wait(client.run_again(experiment))).agrees
            True
        """
        from ftml.results.verification import Verification

        path = f"{self._path(id)}/differences/{segment(self._id(other))}"
        return Verification.model_validate_json(self._get(path, tolerance=tolerance))


@dataclass
class _FileBody:
    """A body that starts again each time that it is sent."""

    path: Path

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")
