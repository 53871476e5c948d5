import functools
import hashlib
import json
import threading
import zipfile
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from epr_assets import EprError
from epr_assets.data.built_in import BUILT_IN, Archive
from epr_assets.data.demo import generate
from epr_assets.runtime.example import Example
from epr_assets.settings import DataSettings

TURN = {"user_utterance": {"original_text": "am I free"}, "lispress": "(Yield (Free))", "skip": True}
FILES = {
    "mtop": ('1\tIN:A\t\tsay "hi\tx\ten_XX\t[IN:A [SL:B hi ] ]\t{}\n', Example('say "hi', "[IN:A [SL:B hi ] ]")),
    "break": (
        "question_id,question_text,decomposition,operators,split\n"
        'q,how many  cats ,"return  cats ;return #1 , #1",o,t\n',
        Example("how many cats", "return cats ;return #1 , #1"),
    ),
    "smcalflow": (json.dumps({"turns": [TURN]}) + "\n", Example("am I free", "(Yield (Free))")),
}


def place(folder, name, text):
    file = BUILT_IN[name].files["train"]
    path = folder / file.local
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(file.member, text)
    else:
        path.write_text(text)


@pytest.mark.parametrize("name", FILES)
def test_a_benchmark_is_read_in_its_makers_format(name, tmp_path, monkeypatch):
    monkeypatch.setenv("EPR_DATA_DIR", str(tmp_path))
    place(tmp_path, name, FILES[name][0])
    rows = BUILT_IN[name].read("train", DataSettings(), tmp_path)
    assert rows.examples == [FILES[name][1]]
    assert "stand-in" in rows.origin


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("kept", [0, -12])
def test_an_empty_or_cut_off_file_is_refused(name, kept, tmp_path, monkeypatch):
    monkeypatch.setenv("EPR_DATA_DIR", str(tmp_path))
    place(tmp_path, name, FILES[name][0][:kept])
    with pytest.raises(EprError, match="cut off"):
        BUILT_IN[name].read("train", DataSettings(), tmp_path)


def test_a_missing_split_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("EPR_DATA_DIR", str(tmp_path))
    place(tmp_path, "mtop", FILES["mtop"][0])
    with pytest.raises(EprError, match=r"test\.txt is missing"):
        BUILT_IN["mtop"].read("test", DataSettings(), tmp_path)


@pytest.fixture
def host(tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def hosted(name, text, folder, host, checksum=None):
    file = BUILT_IN[name].files["train"]
    with zipfile.ZipFile(folder / "archive.zip", "w") as archive:
        archive.writestr(f"release/high-level-{file.member}", "another file with a similar ending")
        archive.writestr(f"release/{file.member}", text)
    archive = Archive(
        f"{host}/archive.zip", checksum or hashlib.sha256((folder / "archive.zip").read_bytes()).hexdigest()
    )
    return replace(BUILT_IN[name], files={"train": replace(file, archive=archive)})


@pytest.mark.parametrize("name", FILES)
def test_a_download_is_read_and_then_cached(name, tmp_path, host, monkeypatch):
    monkeypatch.delenv("EPR_DATA_DIR", raising=False)
    benchmark = hosted(name, FILES[name][0], tmp_path, host)
    assert benchmark.read("train", DataSettings(), tmp_path / "downloads").examples == [FILES[name][1]]
    (tmp_path / "archive.zip").unlink()
    assert benchmark.read("train", DataSettings(), tmp_path / "downloads").examples == [FILES[name][1]]
    with pytest.raises(EprError, match="Cannot download"):
        benchmark.read("train", DataSettings(), tmp_path / "elsewhere")


def test_a_wrong_checksum_leaves_nothing_and_says_how_to_go_on(tmp_path, host, monkeypatch):
    monkeypatch.delenv("EPR_DATA_DIR", raising=False)
    with pytest.raises(EprError, match=r"checksum.*EPR_DATA_DIR/mtop/en/train.txt"):
        hosted("mtop", FILES["mtop"][0], tmp_path, host, "0" * 64).read("train", DataSettings(), tmp_path / "downloads")
    assert not list((tmp_path / "downloads").iterdir())


def test_the_real_mtop_downloads_as_it_reads(data_dir, tmp_path, host, monkeypatch):
    local = BUILT_IN["mtop"].read("train", DataSettings(), tmp_path)
    monkeypatch.delenv("EPR_DATA_DIR")
    benchmark = hosted("mtop", (data_dir / "mtop/en/train.txt").read_bytes(), tmp_path, host)
    assert benchmark.read("train", DataSettings(), tmp_path / "downloads") == local
    assert local.origin == "the 15,667 official train rows"


def test_the_real_smcalflow_keeps_every_turn(data_dir, tmp_path):
    assert len(BUILT_IN["smcalflow"].read("dev", DataSettings(), tmp_path).examples) == 14_751


def test_the_demo_grows_without_changing_and_stays_varied():
    many = generate("train", 5000)
    assert many[:50] == generate("train", 50) != generate("dev", 50)
    assert len({example.input for example in many}) > 4500
