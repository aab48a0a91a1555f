"""Named sets, downloaded from a server on loopback that holds small files of the real formats."""

import functools
import gc
import gzip
import hashlib
import http.server
import io
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import make_patterns, write_image_directory
from PIL import Image
from torchvision import datasets

from sca_snn import InputError, load_task
from sca_snn.data.sources import builtin

ARRAYS = make_patterns(10, train=2, test=1, size=32)


class Server(http.server.ThreadingHTTPServer):
    def serve_file(self, name, content):
        """Serve a file, and return its address and checksum."""
        (self.directory / name).write_bytes(content)
        return self.url + name, compute_md5(content)


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (directory := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with Server(("127.0.0.1", 0), handler) as server:
        server.directory, server.url = directory, f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def assert_equals_arrays(task, channels=3):
    for split, key in ((task.train, "train"), (task.test, "test")):
        assert np.array_equal(split.images, ARRAYS[f"x_{key}"][..., :channels])
        assert np.array_equal(split.labels, ARRAYS[f"y_{key}"])


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar(name, server, tmp_path, monkeypatch):
    dataset_class = getattr(datasets, name.upper())
    labels = "labels" if name == "cifar10" else "fine_labels"
    files = {
        dataset_class.meta["filename"]: pickle.dumps(
            {dataset_class.meta["key"]: list("abcdefghij")}
        )
    }
    for split in ("train", "test"):
        data = ARRAYS[f"x_{split}"].transpose(0, 3, 1, 2).reshape(-1, 3072)
        files[split] = pickle.dumps({"data": data, labels: ARRAYS[f"y_{split}"].tolist()})
        monkeypatch.setattr(dataset_class, f"{split}_list", [[split, compute_md5(files[split])]])
    monkeypatch.setitem(
        dataset_class.meta, "md5", compute_md5(files[dataset_class.meta["filename"]])
    )
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for file, content in files.items():
            member = tarfile.TarInfo(f"{dataset_class.base_folder}/{file}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    url, checksum = server.serve_file(dataset_class.filename, archive.getvalue())
    monkeypatch.setattr(dataset_class, "url", url)
    monkeypatch.setattr(dataset_class, "tgz_md5", checksum)

    task = load_task(name, data_dir=str(tmp_path / "cache"))
    assert_equals_arrays(task)
    assert task.classes == list("abcdefghij")
    (server.directory / dataset_class.filename).unlink()
    assert_equals_arrays(load_task(name, data_dir=str(tmp_path / "cache")))


def test_svhn_which_labels_zero_as_ten(server, tmp_path, monkeypatch):
    for split in ("train", "test"):
        labels = (ARRAYS[f"y_{split}"][:, None] - 1) % 10 + 1
        arrays = {"X": ARRAYS[f"x_{split}"].transpose(1, 2, 3, 0), "y": labels}
        scipy.io.savemat(file := io.BytesIO(), arrays)
        url, checksum = server.serve_file(f"{split}.mat", file.getvalue())
        monkeypatch.setitem(datasets.SVHN.split_list, split, [url, f"{split}.mat", checksum])
    assert_equals_arrays(load_task("svhn", data_dir=str(tmp_path / "cache")))


@pytest.mark.parametrize(("name", "first"), [("mnist", "0"), ("fashion-mnist", "T-shirt/top")])
def test_mnist(name, first, server, tmp_path, monkeypatch, capsys):
    dataset_class, resources = getattr(datasets, builtin.TORCHVISION_CLASSES[name]), []
    arrays = (
        ARRAYS["x_train"][..., 0],
        ARRAYS["y_train"],
        ARRAYS["x_test"][..., 0],
        ARRAYS["y_test"],
    )
    for (file, _), array in zip(dataset_class.resources, arrays, strict=True):
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        content = gzip.compress(header + array.astype(np.uint8).tobytes())
        resources.append((file, server.serve_file(file, content)[1]))
    monkeypatch.setattr(dataset_class, "mirrors", [server.url])
    monkeypatch.setattr(dataset_class, "resources", resources)
    task = load_task(name, data_dir=str(tmp_path / "cache"))
    assert_equals_arrays(task, channels=1)
    assert task.classes[0] == first
    assert not capsys.readouterr().out


def test_tiny_imagenet(server, tmp_path, monkeypatch):
    root = tmp_path / "tiny-imagenet-200"
    for file in ("train/n1/images/a.JPEG", "train/n2/images/b.JPEG", "val/images/v.JPEG"):
        (root / file).parent.mkdir(parents=True)
        Image.new("RGB", (64, 64), "red").save(root / file)
    (root / "val/val_annotations.txt").write_text("v.JPEG\tn2\n")
    (root / "words.txt").write_text("n1\tcrane, bird\nn2\tcrane\n")
    with open(shutil.make_archive(root, "zip", tmp_path, root.name), "rb") as archive:
        url, checksum = server.serve_file("tiny-imagenet-200.zip", archive.read())
    monkeypatch.setattr(builtin, "TINY_IMAGENET_URL", url)
    monkeypatch.setattr(builtin, "TINY_IMAGENET_MD5", checksum)
    task = load_task("tiny-imagenet", data_dir=str(tmp_path / "cache"))
    assert (task.classes, task.test.labels.tolist()) == (["crane (n1)", "crane (n2)"], [1])


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # torchvision leaves a 404 unclosed.
@pytest.mark.parametrize("content", [None, b"truncated"], ids=["missing", "truncated"])
def test_a_failed_download_names_the_url_and_the_directory(content, server, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.CIFAR10, "url", url := server.url + "cifar.tar.gz")
    if content:
        server.serve_file("cifar.tar.gz", content)
    with pytest.raises(InputError) as error:
        load_task("cifar10", data_dir=str(tmp_path / "cache"))
    assert url in str(error.value)
    assert f"put them in {tmp_path / 'cache'}" in str(error.value)
    del error
    gc.collect()


def test_concurrent_downloads_take_turns_and_fetch_once(tmp_path, monkeypatch):
    calls = []

    def download(url, root, staging, md5):
        calls.append(url)
        time.sleep(0.2)
        write_image_directory(Path(staging, "tiny-imagenet-200"), ARRAYS)

    monkeypatch.setattr(datasets.utils, "download_and_extract_archive", download)
    with ThreadPoolExecutor(2) as pool:
        for task in pool.map(lambda _: load_task("tiny-imagenet", data_dir=str(tmp_path)), "ab"):
            assert_equals_arrays(task)
    assert len(calls) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["tiny-imagenet-200"]


def test_the_download_lock_of_a_dead_node_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(builtin, "LEASE_SECONDS", 0.2)
    program = (
        "import os, socket, sys; socket.gethostname = lambda: 'other-node'; import filelock; "
        "lease = filelock.SoftFileLease(sys.argv[1], lease_duration=0.2); "
        "lease.acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / ".tiny-imagenet.lock"], check=True)
    assert (tmp_path / ".tiny-imagenet.lock").exists()

    def download(url, root, staging, md5):
        write_image_directory(Path(staging, "tiny-imagenet-200"), ARRAYS)

    monkeypatch.setattr(datasets.utils, "download_and_extract_archive", download)
    assert_equals_arrays(load_task("tiny-imagenet", data_dir=str(tmp_path)))
