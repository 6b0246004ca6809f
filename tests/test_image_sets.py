"""The bundled MNIST and torchvision's sets. Downloads go to a server on loopback."""

import gzip
import hashlib
import io
import struct
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from data_helpers import scenario_in, split_of
from sidelink_shared.data import mnist
from sidelink_shared.errors import InputError

PUBLISHED_MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
IMAGES, LABELS = np.arange(24, dtype=np.uint8).reshape(6, 2, 2), np.arange(1, 7, dtype=np.uint8)


def idx(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()


def tiny_files():
    return {f"{name}.gz": gzip.compress(idx(IMAGES if "images" in name else LABELS)) for name in PUBLISHED_MD5}


def load(root, name, devices=({},)):
    return split_of(scenario_in(root, devices, data={"source": f"torchvision:{name}", "root": "."}))


def test_torchvision_mnist_is_the_bundled_data(tmp_path):
    raw = tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    arrays = [a for part in map(mnist.read_part, ("train", "test")) for a in (part.x, part.labels.astype(np.uint8))]
    for (name, md5), array in zip(PUBLISHED_MD5.items(), arrays, strict=True):
        (raw / name).write_bytes(contents := idx(array))
        assert hashlib.md5(contents).hexdigest() == md5
    devices = [{"count": 3, "samples": 100}]
    ours, theirs = split_of(scenario_in(tmp_path, devices)), load(tmp_path, "MNIST", devices)
    assert (ours.hash, ours.shape) == (theirs.hash, theirs.shape)
    assert all(np.array_equal(a.x, b.x) for a, b in zip(ours.shards, theirs.shards, strict=True))


def test_the_bundled_data_and_the_svm_load_no_heavy_library():
    code = """
import sys
from sidelink import scenarios
from sidelink_shared.config import fleet
from sidelink_shared.learning import models
from sidelink_shared.data.split import load_split
scenario = scenarios.load("cai2019")
models.build_model(scenario, load_split(scenario, fleet.devices(scenario)).shape)
print(sorted({"scipy", "torch"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.skipif(not DEBIAN_FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_debian_s_fashion_mnist():
    split = load(DEBIAN_FASHION, "FashionMNIST")
    assert np.bincount(split.shards[0].labels).tolist() == [6000] * 10
    assert split.test.x.shape == (10_000, 28, 28)


def test_emnist_is_read_from_its_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "gzip.zip", "w") as archive:
        for name, contents in tiny_files().items():
            archive.writestr(f"gzip/emnist-letters-{name.replace('t10k', 'test')}", contents)
    split = load(tmp_path, "EMNIST/letters")
    assert np.array_equal(split.shards[0].x, IMAGES)
    assert split.shape.label_names == tuple("123456")
    with pytest.raises(InputError, match=r"gzip\.zip.*emnist-balanced"):
        load(tmp_path, "EMNIST")


def test_cifar_is_read_from_its_binary_release_packed_or_not(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 3, 32, 32), np.uint8)
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for n, name in reversed(list(enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]))):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([n]) + images[n].tobytes()))
    packed = load(tmp_path, "CIFAR10")
    assert np.array_equal(packed.shards[0].x, images[:5]) and packed.test.labels.tolist() == [5]
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz") as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    assert load(tmp_path / "unpacked", "cifar-10").hash == packed.hash


@pytest.mark.parametrize("contents", [b"", b"<html>", idx(IMAGES)[:-1], idx(IMAGES)[:9]])
def test_a_damaged_idx_file_is_named(tmp_path, monkeypatch, contents):
    monkeypatch.setitem(sys.modules, "torchvision", None)  # so that the other files can't be downloaded
    (tmp_path / "train-images-idx3-ubyte").write_bytes(contents)
    with pytest.raises(InputError, match="train-images-idx3-ubyte: not a readable IDX file"):
        load(tmp_path, "KMNIST")


def test_an_unknown_set_lists_the_known(tmp_path):
    with pytest.raises(InputError, match="not one of MNIST, FashionMNIST"):
        load(tmp_path, "ImageNet")


def test_without_torchvision_the_error_says_where_to_put_the_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(InputError, match=f"torch extra.*in {tmp_path}/KMNIST/raw"):
        load(tmp_path, "KMNIST")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The folder that KMNIST is now downloaded from."""
    datasets = pytest.importorskip("torchvision.datasets")
    folder, files = tmp_path / "mirror", tiny_files()
    folder.mkdir()
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.KMNIST, "mirrors", [f"{address}absent/", address])
        monkeypatch.setattr(datasets.KMNIST, "resources", [(n, hashlib.md5(c).hexdigest()) for n, c in files.items()])
        yield folder
        server.shutdown()


def test_missing_files_are_downloaded_once(tmp_path, mirror):
    assert np.array_equal(load(tmp_path, "KMNIST").test.x, IMAGES)
    for path in mirror.iterdir():
        path.unlink()
    assert np.array_equal(load(tmp_path, "KMNIST").test.x, IMAGES)


def test_a_failed_download_leaves_nothing_and_says_where_to_put_the_files(tmp_path, mirror):
    (mirror / "train-images-idx3-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(InputError, match=f"wrong checksum.*train-images-idx3-ubyte.gz, in {tmp_path}/KMNIST/raw"):
        load(tmp_path, "KMNIST")
    assert not list((tmp_path / "KMNIST" / "raw").iterdir())
