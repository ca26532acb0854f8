"""Images of three apps that each keep about 200 MiB of data: Flask with pandas, Node and a JVM.

Their runtimes come from conda-forge. Each answers `/healthz` for probes, and any other path with one of its records.
"""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

PYTHON = """
import os, flask, numpy, pandas
orders = pandas.DataFrame(numpy.random.default_rng(1).random((2_300_000, 8)), columns=list("abcdefgh"), copy=False)
app = flask.Flask("orders")
app.add_url_rule("/healthz", "health", lambda: "ok")
app.add_url_rule("/", "order", lambda: orders.iloc[int.from_bytes(os.urandom(2)) * 35].to_dict())
app.run("0.0.0.0", 8080)
"""

NODE = """
const orders = Array.from({ length: 1_400_000 }, (_, id) => ({ id, name: `order ${id}`, price: Math.random() }));
const pick = () => JSON.stringify(orders[Math.floor(Math.random() * orders.length)]);
const serve = (request, response) => response.end(request.url === "/healthz" ? "ok" : pick());
require("node:http").createServer(serve).listen(8080);
"""

JAVA = """
import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.util.*;

public class App {
    record Order(int id, String name, double price) {}

    public static void main(String[] arguments) throws Exception {
        var random = new Random();
        var orders = new ArrayList<Order>();
        for (int id = 0; id < 1_550_000; id++) orders.add(new Order(id, "order " + id, random.nextDouble()));
        var server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.createContext("/", exchange -> {
            var order = orders.get(exchange.getRequestURI().getPath().equals("/") ? random.nextInt(orders.size()) : 0);
            var body = ("{\\"name\\": \\"" + order.name() + "\\"}").getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
    }
}
"""

# The runtimes load these parts of the C library as they run, where the tool that makes images cannot see it.
LIBRARIES = ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"]


@dataclass(frozen=True)
class RealApp:
    name: str
    packages: list[str]
    file: str
    source: str
    command: str

    @property
    def image(self) -> str:
        return f"dev.local/{self.name.lower()}:bench"

    @property
    def runtime(self) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        return cache / "tidegate-bench" / self.name.lower()

    def install(self) -> None:
        """Needs the network, which the cluster's namespace lacks."""
        if not (self.runtime / "complete").exists():
            create = ["micromamba", "create", "-y", "-q", "-p", str(self.runtime), "-c", "conda-forge"]
            subprocess.run([*create, *self.packages], check=True)
            (self.runtime / "complete").touch()

    def load_image(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            app, start = Path(folder) / "app", Path(folder) / "start"
            app.mkdir()
            (app / self.file).write_text(self.source)
            if self.file.endswith(".java"):
                subprocess.run([self.runtime / "bin/javac", app / self.file], check=True)
            # As a container's first process, Python and Node would ignore SIGTERM.
            start.write_text(f"#!/bin/sh\ncd /app\ntrap exit TERM\n/runtime/{self.command} &\nwait\n")
            start.chmod(0o755)
            libraries = [f"/lib/x86_64-linux-gnu/{name}" for name in LIBRARIES]
            files = [f"{app}:/app", f"{self.runtime}:/runtime", *(f"{path}:{path}" for path in libraries)]
            subprocess.run(["tests/cluster/testcluster/cluster", "image", self.image, start, *files], check=True)


APPS = [
    RealApp("Python", ["python=3.13", "flask", "pandas", "nomkl"], "app.py", PYTHON, "bin/python app.py"),
    RealApp("Node", ["nodejs=22"], "app.js", NODE, "bin/node app.js"),
    RealApp("JVM", ["openjdk=21"], "App.java", JAVA, "lib/jvm/bin/java -Xmx240m -Dsun.net.httpserver.nodelay=true App"),
]
