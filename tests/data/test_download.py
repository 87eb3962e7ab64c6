"""`retta download` against a server on the loopback interface."""

import hashlib
import io
import random
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import retta
from retta.data import download, transfer

TREE = {f"fog/{severity}/n01440764/a.JPEG": b"%d" % severity for severity in range(1, 6)}
LARGE = {"fog/5/n01440764/a.JPEG": random.Random(0).randbytes(10 * 2**16)}


@pytest.fixture
def server(monkeypatch):
    state = SimpleNamespace(content=b"", requests=0, pauses=[], starts=[], knows_ranges=True)
    state.faults = []  # for each request in turn: a status, or a slice of the body to send alone
    monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=state.pauses.append))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            state.agent = self.headers["User-Agent"]
            fault = state.faults.pop(0) if state.faults else slice(None)
            asked = self.headers["Range"] if state.knows_ranges else None
            state.starts.append(start := int(asked[len("bytes=") : -1]) if asked else 0)
            if isinstance(fault, int) or start >= len(state.content):
                self.send_error(fault if isinstance(fault, int) else 416)
                return
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(state.content) - start))
            self.end_headers()
            self.wfile.write(state.content[start:][fault])

        def log_message(self, *args):
            pass

    def publish(files, mode="w:gz", has_severities=True):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode=mode) as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                if isinstance(content, str):
                    member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        state.content = buffer.getvalue()
        checksum = f"md5:{hashlib.md5(state.content).hexdigest()}"
        archive = download.Archive(f"{state.url}/weather.tar", checksum, len(state.content))
        release = download.Release("Set", {"weather": archive}, has_severities)
        monkeypatch.setattr(download, "RELEASES", {"imagenet_c": release})

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        state.url, state.publish = f"http://127.0.0.1:{http.server_port}", publish
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield state
        http.shutdown()


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_only_the_asked_severities_are_unpacked_and_a_repeat_fetches_nothing(
    cli, server, monkeypatch
):
    server.publish(TREE)
    monkeypatch.setenv("RETTA_DATA", "data")
    for _ in range(2):
        cli("download imagenet_c --severity 3,5")
    assert files_in("data/Set") == {k: v for k, v in TREE.items() if v in (b"3", b"5")}
    assert server.requests == 1
    cli(f"download imagenet_c --severity 1 5 --mirror {server.url}/mirror")
    assert sorted(files_in("data/Set").values()) == [b"1", b"3", b"5"]
    assert not list(Path("data").rglob("*.tar"))


def test_a_plain_tar_with_its_own_top_folder(cli, server):
    server.publish({"Set/n01/a b.jpg": b"x"}, "w", has_severities=False)
    cli("download imagenet_c data")
    assert files_in("data/Set") == {"n01/a b.jpg": b"x"}


def test_retta_names_itself_to_the_server(cli, server):
    server.publish(TREE)
    cli("download imagenet_c data")
    assert server.agent == f"retta/{retta.__version__}"


def test_unpacking_needs_none_of_tarfiles_filters(cli, server, monkeypatch):
    for name in ("extract", "extractall"):  # before Python 3.11.4 they are unsafe or refuse one
        monkeypatch.delattr(tarfile.TarFile, name)
    server.publish(TREE)
    cli("download imagenet_c data")
    assert files_in("data/Set") == {"fog/5/n01440764/a.JPEG": b"5"}


def test_an_interrupted_download_or_unpacking_is_finished_by_a_repeat(cli, server, monkeypatch):
    server.publish(TREE)
    server.faults = [slice(50)] * 7
    assert "Run this again" in cli("download imagenet_c data", status=2).err
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", Mock(side_effect=KeyboardInterrupt))
        cli("download imagenet_c data", status=130)
    assert not Path("data/Set").exists()
    cli("download imagenet_c data")
    assert (list(files_in("data/Set").values()), server.requests) == ([b"5"], 8)


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_download_outlasts_cuts_and_a_busy_server(cli, server, knows_ranges):
    server.publish(LARGE)
    server.knows_ranges, server.faults = knows_ranges, [slice(2**16), 503, slice(2**17), 429]
    cli("download imagenet_c data")
    assert files_in("data/Set") == LARGE
    assert server.starts == [2**16 * n * knows_ranges for n in (0, 1, 1, 3, 3)]


@pytest.mark.parametrize(("knows_ranges", "status", "requests"), [(True, 0, 10), (False, 2, 7)])
def test_it_tries_again_as_long_as_it_gets_further(cli, server, knows_ranges, status, requests):
    server.publish(LARGE)
    server.knows_ranges, server.faults = knows_ranges, [slice(2**16)] * 9
    cli("download imagenet_c data", status=status)
    assert server.requests == requests


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_the_next_command_continues_and_checks_the_whole(cli, server, is_spoilt):
    server.publish(LARGE)
    server.faults = [slice(2**17), 404]
    assert "404" in cli("download imagenet_c data", status=2).err
    if is_spoilt:
        next(Path("data").rglob("*.part")).write_bytes(bytes(2**17))
        assert "checksum" in cli("download imagenet_c data", status=2).err
    cli("download imagenet_c data")
    assert files_in("data/Set") == LARGE
    assert server.starts == [0, 2**17, 2**17, *([0] if is_spoilt else [])]


@pytest.mark.parametrize(("name", "requests"), [("weather.tar", 0), ("weather.tar.part", 1)])
def test_an_archive_that_is_all_there_is_not_fetched_again(cli, server, name, requests):
    server.publish(TREE)
    (work := Path("data/.downloads/imagenet_c")).mkdir(parents=True)
    (work / name).write_bytes(server.content)
    cli("download imagenet_c data")
    assert files_in("data/Set") == {"fog/5/n01440764/a.JPEG": b"5"}
    assert server.starts == [len(server.content)] * requests


def test_a_malformed_address_is_not_tried_again(cli, server):
    server.publish(TREE)
    assert "Cannot fetch" in cli("download imagenet_c data --mirror nowhere", status=2).err
    assert not server.pauses


def test_a_wrong_checksum_unpacks_nothing(cli, server):
    server.publish(TREE)
    server.content += b"\0"
    assert "checksum" in cli("download imagenet_c data", status=2).err
    assert not Path("data/Set").exists()


@pytest.mark.parametrize("kind", ["parent", "absolute", "link"])
def test_no_member_leaves_its_folder(cli, server, tmp_path, kind):
    stray = {
        "parent": {"fog/5/../../../../../../outside": b"x"},
        "absolute": {str(tmp_path / "outside"): b"x"},
        "link": {"fog/5/link": str(tmp_path), "fog/5/link/outside": b"x"},
    }[kind]
    server.publish(TREE | stray)
    assert "leads out of its folder" in cli("download imagenet_c data", status=2).err
    assert not list(tmp_path.rglob("outside"))
    assert not Path("data/Set").exists()


def test_free_space_is_checked_before_fetching(cli, server, monkeypatch):
    server.publish(TREE)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    assert "free some space" in cli("download imagenet_c data", status=2).err
    assert server.requests == 0
