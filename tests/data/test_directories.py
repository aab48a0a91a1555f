"""Directory layouts, archives of them, and the summary of what was read."""

import io
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile

import pytest
from PIL import Image

from sca_snn import InputError, load_task
from sca_snn.data import limits
from sca_snn.data.input_spec import InputSpec
from sca_snn.data.stream import load_evaluation_split

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs exact file names")


def write_images(root, shades):
    """Write five images of the given shade in each directory."""
    for directory, shade in shades.items():
        (root / directory).mkdir(parents=True, exist_ok=True)
        for index in range(5):
            Image.new("L", (8, 8), shade).save(root / directory / f"{index}.png")
    return root


def write_splits(root, train, test, *unused):
    """Arguments are patterns with {} for the class."""
    shades = {train.format("cat"): 10, train.format("dog"): 20}
    shades |= {test.format("cat"): 11, test.format("dog"): 21} if test else {}
    return write_images(root, shades | {p.format(n): 99 for p in unused for n in ("cat", "dog")})


def get_shades(split):
    pairs = zip(split.images, split.labels, strict=True)
    return sorted({(split.classes[label], int(image.max())) for image, label in pairs})


def assert_has_both_splits(task):
    assert get_shades(task.train) == [("cat", 10), ("dog", 20)]
    assert get_shades(task.test) == [("cat", 11), ("dog", 21)]


@pytest.mark.parametrize(
    "patterns",
    [
        "training_set/{} test_set/{}",
        "training_set/{} test_set/{} single_prediction",
        "TrainImages/{} TestImages/{}",
        "trainset/{} valset/{}",
        "train/{} eval/{}",
        "train/{} unseen/{}",
        "lernen/{} test/{}",
        "train/{} test/{} val/{}",
        "train/{} test/{} train_small/{} test_hard/{}",
        "train/{} val/{} test",
        "train/{} val/{} test/unknown",
        "dataset/train/{} dataset/test/{}",
        "seg_train/seg_train/{} seg_test/seg_test/{} seg_pred/seg_pred",
        "train/images/{} test/images/{}",
        "train/{}/day1 test/{}/day2",
        "{}/train {}/test",
    ],
)
def test_splits_are_recognized(tmp_path, patterns, capsys):
    assert_has_both_splits(load_task(write_splits(tmp_path, *patterns.split())))
    summary = capsys.readouterr().err
    for unused in patterns.split()[2:]:
        assert f"skipped {unused.split('/')[0]}/" in summary


@pytest.mark.parametrize(
    "patterns",
    [
        "{}",
        "photos/{}",
        "a/b/{}",
        "{}/images",
        "train/{}",
        "train/{} test",
        "train/{} test/unknown",
    ],
)
def test_a_source_without_labeled_test_images_holds_some_out(tmp_path, patterns):
    train, *unused = patterns.split()
    task = load_task(write_splits(tmp_path, train, None, *unused))
    assert get_shades(task.train) == get_shades(task.test) == [("cat", 10), ("dog", 20)]


@pytest.mark.parametrize(
    ("directories", "classes"),
    [
        ("bus train", ["bus", "train"]),
        ("bus/images train/images", ["bus", "train"]),
        ("bullet_train bus cat test_tube", ["bullet_train", "bus", "cat", "test_tube"]),
        ("cat/siamese cat/tabby dog/pug dog/collie", ["cat", "dog"]),
    ],
)
def test_classes_are_not_mistaken_for_splits(tmp_path, directories, classes):
    assert (
        load_task(write_images(tmp_path, dict.fromkeys(directories.split(), 50))).classes == classes
    )


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("a/cat a/dog b/cat b/dog", "ambiguous: 'a', 'b' each contain 'cat', 'dog'"),
        ("a/cat a/dog b/cat", "ambiguous"),
        ("a/cat a/dog b/cat b/dog unsorted", "ambiguous"),
        ("train/cat train/dog a/cat a/dog b/cat b/dog", "any of 'a', 'b' may be the test split"),
        ("train1/cat train1/dog train2/cat train2/dog", "may be the training split"),
        ("train/steam train/diesel bus", "ambiguous.*'bus'"),
        ("data/train/cat data/train/dog data/test/cat data/test/dog figures", "'data' has its own"),
        ("training_set test_set", "named like splits"),
        ("train test extra", "named like splits"),
        (".", "images but no class directories"),
        ("train/cat train/dog test/Cat", "'Cat' has test images.*did you mean 'cat'"),
        ("train/cat train/dog test/cats", "did you mean 'cat'"),
        ("train/cat train/dog test/0 test/1", "0 has test images"),
        ("cat .dog", r"two classes.*skipped \.dog/"),
    ],
)
def test_ambiguous_layouts_are_refused(tmp_path, directories, message):
    with pytest.raises(InputError, match=message):
        load_task(write_images(tmp_path, dict.fromkeys(directories.split(), 50)))


def test_system_files_and_link_cycles_change_nothing(tmp_path, capsys):
    expected = load_task(write_splits(tmp_path, "{}", None)).fingerprint()
    for name in (".DS_Store", "cat/._0.png", "cat/Thumbs.db", "__MACOSX/x.png", ".git/a.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("metadata")
    (tmp_path / "cat/self").symlink_to(tmp_path / "cat")
    (tmp_path / "cat/parent").symlink_to(tmp_path)
    assert load_task(tmp_path).fingerprint() == expected
    assert "skipped" not in capsys.readouterr().err


def test_whatever_is_skipped_is_named(tmp_path, capsys):
    write_images(tmp_path, {"cat": 10, "dog": 20, ".22": 30, ".": 40, "cat/.old": 50})
    for name in ("xray/scan.dcm", "dog/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "empty").mkdir()
    (tmp_path / "owl").symlink_to(tmp_path / "unmounted")
    assert get_shades(load_task(tmp_path).train) == [("cat", 10), ("dog", 20)]
    summary = capsys.readouterr().err
    for name in (".22/ (5 images)", "xray/", "owl", "'empty'", "'0.png'", "cat/.old", "notes.txt"):
        assert name in summary
    with pytest.warns(UserWarning, match=r"\.22.*owl.*xray"):
        load_task(tmp_path, progress=False)


@linux_only
def test_names_that_are_not_utf8_stay_distinct(tmp_path):
    write_images(tmp_path, {os.fsdecode(b"caf\xe8"): 10, os.fsdecode(b"caf\xe9"): 20})
    assert get_shades(load_task(tmp_path).train) == [(r"caf\xe8", 10), (r"caf\xe9", 20)]


@linux_only
def test_nearly_equal_names_are_reported(tmp_path):
    write_images(tmp_path, {"cr\u00e8me": 10, "cre\u0300me": 10, "Cat": 20, "cat": 30})
    with pytest.warns(UserWarning, match="merged.*'Cat' and 'cat' are separate"):
        assert load_task(tmp_path, progress=False).classes == ["Cat", "cat", "cr\u00e8me"]


def test_the_summary(tmp_path, capsys):
    load_task(write_splits(tmp_path / "pets", "train/{}", "eval/{}"), train_per_class=3)
    assert capsys.readouterr() == (
        "",
        "pets: 2 classes, 6 training and 10 test images\n"
        "  classes (training/test images): cat 3/5, dog 3/5\n"
        "  tested on: eval/\n",
    )


def test_the_summary_of_many_classes_is_short_and_escaped(capsys):
    labels = [f"\x1b[2J{index}" for index in range(200)] * 2
    load_task({"x_train": [Image.new("L", (8, 8))] * 400, "y_train": labels})
    summary = capsys.readouterr().err
    assert "and 188 more (training images per class: 1)" in summary
    assert "\x1b" not in summary
    assert len(summary) < 500


def test_evaluation_takes_the_test_split_or_every_image(tmp_path):
    write_images(tmp_path, {"train/cat": 10, "train/dog": 20, "test/dog": 21, "test/owl": 31})
    for source, expected in (
        (tmp_path, [("dog", 21), ("owl", 31)]),
        (tmp_path / "train", [("cat", 10), ("dog", 20)]),
    ):
        split = load_evaluation_split(source, InputSpec(10, 14, 3))
        assert (get_shades(split), split.images.shape) == (expected, (10, 10, 14, 1))
    shutil.rmtree(tmp_path / "test/owl")
    assert load_evaluation_split(tmp_path / "test", InputSpec(8, 8, 1)).classes == ["dog"]


@pytest.mark.parametrize(
    ("first", "second"),
    [("images", "images"), ("n2", "n1"), ("n2/images", "n1/images"), ("n2", "images")],
)
@pytest.mark.parametrize("level", [".", "tiny-imagenet-200"])
def test_tiny_imagenet_whether_or_not_val_is_regrouped(tmp_path, level, first, second):
    root = tmp_path / level
    write_images(root, {"train/n1/images": 10, "train/n2/images": 20, "test/images": 99})
    for name, shade in ((f"val/{first}/v0.png", 21), (f"val/{second}/v1.png", 11)):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), shade).save(root / name)
    (root / "train/n1/n1_boxes.txt").write_text("0.png\t0\t0\t7\t7\n")
    (root / "val/val_annotations.txt").write_text("v0.png\tn2\t0\t1\r\nv1.png\tn1\t0\t1\r\n")
    (root / "words.txt").write_text("n0\tentity\nn1\tcat, true cat\nn2\tdog\n")
    assert_has_both_splits(load_task(tmp_path))


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """Where archives are extracted. It must be empty after the test."""
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield directory
    assert not any(directory.iterdir())


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("base", [".", "data"])
def test_archives(tmp_path, temporary_directory, archive_format, base):
    root = write_splits(tmp_path / "source", "data/train/{}", "data/test/{}")
    root = root / "data" if base == "." else root
    task = load_task(shutil.make_archive(tmp_path / "pets", archive_format, root, base))
    assert task.name == "pets"
    assert_has_both_splits(task)


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["bad.zip", "bad.tar.gz"])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../../outside.png": b""}, "outside the archive"),
        ({"cat/large.png": bytes(20_000)}, "expands to more than the limit"),
        ({f"cat/{index}.png": b"" for index in range(11)}, "limit of 10 files"),
        ({"cat/a.png": b"<html>", "dog/a.png": b""}, r"image bad\.[a-z.]+/cat/a\.png"),
        ({}, "no images"),
    ],
)
def test_bad_archives_are_refused(
    tmp_path, temporary_directory, monkeypatch, name, members, message
):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 10)
    with pytest.raises(InputError, match=message):
        load_task(write_archive(tmp_path / name, members))
    assert not (tmp_path / "outside.png").exists()


def test_a_tar_link_may_not_leave_the_archive(tmp_path, temporary_directory):
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        link = tarfile.TarInfo("cat")
        link.type, link.linkname = tarfile.SYMTYPE, "../.."
        archive.addfile(link)
    with pytest.raises(InputError, match="outside the destination"):
        load_task(tmp_path / "bad.tar")


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_refused(tmp_path, temporary_directory, archive_format):
    root = write_splits(tmp_path / "source", "{}", None)
    path = shutil.make_archive(tmp_path / "pets", archive_format, root)
    os.truncate(path, os.path.getsize(path) // 2)
    with pytest.raises(InputError, match="cannot extract"):
        load_task(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("labels.csv", "CSV.*one directory per class"),
        ("x.npy", "savez"),
        ("a.png", "expected a dir"),
    ],
)
def test_an_unsupported_file_gets_the_expected_forms(tmp_path, name, message):
    (tmp_path / name).write_text("content")
    with pytest.raises(InputError, match=message):
        load_task(tmp_path / name)
