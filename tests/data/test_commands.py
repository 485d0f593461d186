import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from ftml.cli import main
from ftml.data.downloads import PublicFile, download
from ftml.errors import InputError

TABLE = "subject#;[bold]day;score\n1;01/02/2024;1,5\n2;03/02/2024;\n"
PARKINSONS = "parkinsons+telemonitoring.zip"


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/moved"))
            self.end_headers()
        elif self.path == "/cut.zip":
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"PK\x03\x04")
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(packed):
    """A web server on loopback, with a table packed as the Parkinson's archive is."""
    archive = packed({"p.data": "subject#,y\n1,2.5\n", "p.names": "About"}, PARKINSONS)
    (archive.parent / "page.zip").write_text("<html>Sign in</html>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=archive.parent)) as web:
        web.url, web.archive, web.requests = f"http://127.0.0.1:{web.server_port}", archive, []
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        yield web
        web.shutdown()


@pytest.fixture
def ftml(server):
    return lambda *words: CliRunner(env=server.env).invoke(main, ["data", *map(str, words)])


def test_add_show_list_and_remove(ftml, saved):
    refused = ftml("add", "visits", saved(TABLE))
    assert refused.exit_code == 1
    assert "table.csv: '01/02/2024'" in refused.stderr
    assert "--date-order day-first" in refused.stderr

    added = ftml("add", "visits", saved(TABLE), "--date-order", "day-first")
    lines = [line.split() for line in added.stdout.splitlines()]
    assert added.stdout.startswith("visits: 2 rows, 3 columns\n")
    assert ["[bold]day", "date", "0", "2024-02-01"] in lines
    assert ["score", "number", "1", "1.5"] in lines
    assert ftml("show", "visits").stdout == added.stdout
    assert json.loads(ftml("show", "visits", "--json").stdout)["hash"][:12] in ftml("list").stdout

    assert ftml("remove", "visits").exit_code == 0
    assert "visits" not in [item["name"] for item in json.loads(ftml("list", "--json").stdout)]
    assert ftml("show", "visits").exit_code == 1


def test_fetch_downloads_once_and_adds(ftml, mirror, tmp_path):
    fetch = ("fetch", "parkinsons", "--mirror", mirror.url, "--folder", tmp_path)
    assert ftml(*fetch, "--download-only").stdout == f"{tmp_path / PARKINSONS}\n"
    fetched = ftml(*fetch, "--as", "fetched")
    assert fetched.stdout.startswith("fetched: 1 row, 2 columns\n")
    assert "Tsanas" in fetched.stderr
    assert mirror.requests == [f"/{PARKINSONS}"]


def test_a_download_follows_redirects_and_meets_its_checksum(mirror, tmp_path):
    content, fractions = mirror.archive.read_bytes(), []
    file = PublicFile(f"{mirror.url}/moved/{PARKINSONS}", hashlib.md5(content).hexdigest())
    path = download(file, tmp_path, on_progress=fractions.append)
    assert (path.read_bytes(), fractions[-1]) == (content, 1)
    path.write_bytes(content[:-1])
    assert download(file, tmp_path).read_bytes() == content


@pytest.mark.parametrize(
    ("name", "md5", "cause"),
    [
        (PARKINSONS, "0" * 32, "expected md5:0000"),
        ("page.zip", None, "may be an error page"),
        ("absent.zip", None, "answered 404"),
        ("cut.zip", None, "could not download"),
    ],
)
def test_a_bad_download_leaves_nothing(name, md5, cause, mirror, tmp_path):
    with pytest.raises((InputError, ConnectionError), match=cause):
        download(PublicFile(f"{mirror.url}/{name}", md5), tmp_path / "downloads")
    assert list((tmp_path / "downloads").iterdir()) == []


def test_a_table_is_added_alike_with_no_server(server, saved, tmp_path):
    path = saved("task,y\na,1.5\nb,2.5\n")

    def add(name, **settings):
        env = {"FTML_HOME": str(tmp_path / "home"), "FTML_URL": None} | settings
        return CliRunner().invoke(main, ["data", "add", name, str(path), "--json"], env=env)

    added = json.loads(add("local").stdout)
    assert added["info"] == server.upload("local", path)["info"]
    assert (tmp_path / "home/store/datasets" / added["hash"]).exists()
    assert "name: must be 1 to 200 characters" in add("a\nb").stderr
    path.write_text("task,y\n" + "a,1\n" * 300_000)
    assert "limit of 1 MB" in add("large", FTML_UPLOAD_MEGABYTES="1").stderr
    server.http.delete("/v1/datasets/local").raise_for_status()
