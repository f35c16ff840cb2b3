"""A package index on loopback, with wheels that are made on the spot."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def make_wheel(folder, name, version="1.0", requires=(), tag="py3-none-any", script=None):
    """Its module has `VERSION` and `TAG`, and a `main` that prints its name and version."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION, TAG = {version!r}, {tag!r}\ndef main():\n    print({name!r}, VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{script} = {name}:main\n" if script else "",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for member, text in files.items():
            wheel.writestr(zipfile.ZipInfo(member), text)
    return path


def make_channel(folder):
    """A conda channel whose one package, `greeter`, has the program `greet` and sets GREETING when it is activated."""
    about = {"name": "greeter", "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    files = {"bin/greet": "#!/bin/sh\necho hello\n", "etc/conda/activate.d/greeter.sh": "export GREETING=activated\n"}
    files |= {"info/files": "\n".join(files), "info/index.json": json.dumps(about | {"noarch": "generic"})}
    (folder / "noarch").mkdir(parents=True)
    with tarfile.open(path := folder / "noarch/greeter-1-0.tar.bz2", "w:bz2") as package:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            package.addfile(member, io.BytesIO(text.encode()))
    about |= {"size": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    (folder / "noarch/repodata.json").write_text(json.dumps({"packages": {path.name: about}}))
    return folder.as_uri()


class PackageIndex:
    """`alpha` 1.0 and 2.0 need `beta`, and have the script `alpha-says`. `gamma` stands alone."""

    def __init__(self, folder, login=None):
        self.folder, self.login = folder, login
        self.downloads = []
        self.open = threading.Event()
        """Downloads wait while it is clear."""
        self.open.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, self, directory=folder))
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/"
        for version in ("1.0", "2.0"):
            self.add("alpha", version, ["beta"], script="alpha-says")
        self.add("beta")
        self.add("gamma")
        threading.Thread(target=partial(self._server.serve_forever, 0.02), daemon=True).start()

    def add(self, name, *details, **more):
        make_wheel(self.folder / name, name, *details, **more)
        wheels = sorted((self.folder / name).glob("*.whl"))
        links = (f'<a href="{x.name}#sha256={hashlib.sha256(x.read_bytes()).hexdigest()}">{x.name}</a>' for x in wheels)
        (self.folder / name / "index.html").write_text("\n".join(links))

    def close(self):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, index, *arguments, **options):
        self._index = index
        super().__init__(*arguments, **options)

    def send_head(self):
        login = self._index.login
        if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
            return self.send_error(401)
        if self.path.endswith(".whl"):
            self._index.downloads.append(self.path)
            self._index.open.wait(60)
        return super().send_head()

    def log_message(self, *_):
        pass
