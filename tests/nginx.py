"""Debian's nginx on a free loopback port, with its files in a folder."""

import subprocess
from pathlib import Path

from tests.backends import listens, program
from tests.servers import Process, free_port

EXAMPLE = Path(__file__).parents[1] / "deploy" / "nginx.conf"
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx(Process):
    """`site(port)` gives the `server` block."""

    def __init__(self, folder, site):
        self.port = free_port()
        paths = "".join(f"{name}_temp_path {folder}/{name};\n" for name in TEMPORARY)
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
            f"http {{ access_log {folder}/access.log;\n{paths}{site(self.port)} }}"
        )
        command = [program("nginx", "usr/sbin/nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
        super().__init__(command, None, folder / "nginx.log")
        self.await_start(lambda: listens(self.port))


def certificate(folder):
    """A self-signed one for 127.0.0.1, and its key."""
    paths = folder / "lab.pem", folder / "lab.key"
    command = [program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=lab", "-newkey", "ec"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [*command, "-out", paths[0], "-keyout", paths[1]], capture_output=True, check=True
    )
    return paths


def example_proxy(folder, upstream):
    """The example configuration, with only its addresses and its certificate's files replaced."""
    public, private = certificate(folder)

    def site(port):
        text = EXAMPLE.read_text()
        for written, here in {
            "listen 443": f"listen 127.0.0.1:{port}",
            "http://127.0.0.1:8000": upstream,
            "/etc/ssl/certs/lab.pem": str(public),
            "/etc/ssl/private/lab.key": str(private),
        }.items():
            assert written in text
            text = text.replace(written, here)
        return text

    proxy = Nginx(folder, site)
    proxy.url, proxy.certificate = f"https://127.0.0.1:{proxy.port}/ftml", public
    return proxy
