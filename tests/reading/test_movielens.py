import http.server
import io
import ssl
import threading
import urllib.error
import zipfile

import pytest

from replay.datasets import download
from replay.datasets.loading import Loader
from replay.schema.needs import Needs
from tlbandit import InputError

TITLE = 'Café: the "Sequel", Part 2 (1999)'
DAT = {
    "ratings.dat": "1::7::5::10\n2::7::3::11\n2::30::4::12\n",
    "movies.dat": f"30::{TITLE}::Drama|War\n7::B::(no genres listed)\n9::C::War\n",
}
FOLDERS = {
    "1m": ("latin-1", DAT),
    "10m": ("utf-8", DAT | {"tags.dat": "1::30::Slow: but good::5\n"}),
    "100k": (
        "latin-1",
        {
            "u.data": DAT["ratings.dat"].replace("::", "\t"),
            "u.item": f"30|{TITLE}||||0|0|0|0|0|0|0|0|1|0|0|0|0|0|0|0|0|1|0\n7|B||||1{'|0' * 18}\n",
        },
    ),
    "csv": (
        "utf-8",
        {
            "ratings.csv": "userId,movieId,rating,timestamp\r\n"
            + DAT["ratings.dat"].replace("::", ",").replace("\n", "\r\n"),
            "movies.csv": 'movieId,title,genres\r\n30,"Café: the ""Sequel"", Part 2 (1999)",Drama|War\r\n'
            "7,B,(no genres listed)\r\n",
            "tags.csv": "userId,movieId,tag,timestamp\r\n",
        },
    ),
}


@pytest.mark.parametrize("release", FOLDERS)
def test_every_layout_gives_the_same_data(tmp_path, release):
    encoding, files = FOLDERS[release]
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode(encoding))
    data = Loader(needs=Needs(time=True)).load(tmp_path)
    assert data.items[["item", "title", "category"]].to_numpy().tolist() == [["30", TITLE, "Drama|War"], ["7", "B", ""]]
    events = {name: values.tolist() for name, values in data.events.items()}
    assert events == {"item": [1, 1, 0], "user": [0, 1, 1], "rating": [5, 3, 4], "time": [10, 11, 12]}
    if release == "10m":
        assert data.items["tags"][0] == "slow: but good"


def test_a_cut_line_is_named(tmp_path):
    (tmp_path / "ratings.dat").write_text("1::7::5::10\n\n2::7")
    with pytest.raises(InputError, match=r"ratings\.dat, line 3: '2::7'"):
        Loader().load(tmp_path)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("ml-1m", (6040, 3706, 1_000_209)), ("ml-100k", (943, 1682, 100_000)), ("ml-latest-small", (610, 9724, 100_836))],
)
def test_real_releases(real_data, name, shape):
    data = Loader().load(real_data / name)
    assert (len(data.user_ids), len(data.items), len(data.events["item"])) == shape
    assert data.items["title"].str.contains("Misérables").any()


def archive(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as members:
        for name, text in files.items():
            members.writestr(f"ml-1m/{name}", text)
    return content.getvalue()


@pytest.fixture
def server(monkeypatch, tmp_path):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(200 if self.server.body else 404)
            self.send_header("Content-Length", str(len(archive(DAT))))
            self.end_headers()
            self.wfile.write(self.server.body)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("TLBANDIT_MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TLBANDIT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_a_download_shows_its_terms_and_happens_once(server, cli):
    server.body = archive(DAT)
    status, out, err = cli("cluster", "ml-1m", "--clusters", "category")
    assert status == 0 and "licence terms" in " ".join(err.split()) and "Drama" in out
    assert cli("cluster", "ml-1m", "--clusters", "category")[0] == 0 and server.requests == 1


@pytest.mark.parametrize(
    "body",
    [
        b"",
        archive(DAT)[:-40],
        archive(DAT).replace(b"2::7::3", b"2::7::4"),
        b"<html>Sign in</html>",
        archive({"movies.dat": "1::A::B"}),
    ],
    ids=["missing", "cut", "corrupt", "page", "incomplete"],
)
def test_a_broken_download_leaves_nothing(server, cli, tmp_path, body):
    server.body = body
    status, _, err = cli("run", "ml-1m")
    assert status == 2 and "ml-1m.zip by hand" in err
    assert not list((tmp_path / "cache/data").iterdir())


def test_an_expired_certificate_is_explained(monkeypatch, server):
    def refuse(*arguments, **options):
        error = ssl.SSLCertVerificationError()
        error.verify_message = "certificate has expired"
        raise urllib.error.URLError(error)

    monkeypatch.setattr("urllib.request.urlopen", refuse)
    with pytest.raises(InputError, match=r"certificate has expired.*ml-100k\.zip by hand"):
        download.fetch("ml-100k")
