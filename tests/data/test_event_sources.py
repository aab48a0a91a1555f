"""Events and frames as sources and as prediction inputs."""

import shutil

import numpy as np
import pytest
import torch
from event_helpers import create_event_arrays, create_events, write_recording_directory
from helpers import make_patterns, write_image_directory
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, IterableDataset, StackDataset, TensorDataset

import sca_snn
from sca_snn.data.events.binning import compute_frame_indices
from sca_snn.data.inference_inputs import convert_images
from sca_snn.data.motion import DIRECTIONS
from sca_snn.data.stream import load_evaluation_split

ARRAYS = create_event_arrays()
TASK = sca_snn.load_task(ARRAYS, progress=False)
TIMES = st.lists(st.integers(-(10**15), 10**15) | st.integers(0, 50), min_size=1).map(np.array)


def convert_to_frames(split):
    return split.images.movedim(-1, -3).numpy().copy()


def load_recordings(recordings, **options):
    """Return the frames (N, T, C, H, W) that the recordings give as training data."""
    arrays = {"x_train": recordings, "y_train": range(len(recordings))}
    arrays |= {"x_test": recordings, "y_test": range(len(recordings))}
    return convert_to_frames(sca_snn.load_task(arrays, one_class=True, **options).train)


@given(TIMES, st.integers(1, 64), st.sampled_from(["time", "count"]))
def test_frame_indices_follow_time(times, frame_count, mode):
    indices = compute_frame_indices(times, frame_count, mode).astype(int)
    in_order = indices[np.argsort(times, kind="stable")]
    assert (np.diff(in_order) >= 0).all()
    assert 0 == in_order[0] <= in_order[-1] < frame_count
    if mode == "count" and len(times) >= frame_count:
        assert (np.bincount(indices)[:-1] == len(times) // frame_count).all()


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0, 332, 333, 665, 666, 1001], [0, 0, 1, 1, 2, 2]),
        ([0, 1, 2, 3, 4, 5], [0, 0, 1, 1, 2, 2]),
        ([0.0, 0.09, 0.11, 0.19, 0.21, 0.3], [0, 0, 1, 1, 2, 2]),
        ([7, 7], [0, 0]),
    ],
)
def test_frames_have_equal_durations(times, expected):
    assert compute_frame_indices(np.array(times), 3, "time").tolist() == expected


def test_event_is_counted_at_its_frame_polarity_row_and_column():
    events = create_events([(9, 2, 0, 1), (9, 2, 1, 1), (0, 7, 2, 0), (1, 1, 900, 0)])
    for mode, middle_frame in (("time", 0), ("count", 1)):
        expected = np.zeros((1, 2, 2, 8, 10))
        expected[0, 0, 1, 2, 9] = 2
        expected[0, middle_frame, 0, 7, 0] = expected[0, 1, 0, 1, 1] = 1
        actual = load_recordings([events], frame_count=2, event_binning=mode)
        assert np.array_equal(actual, expected)


def test_fields_are_read_by_name():
    events = ARRAYS["x_train"][0]
    reordered = np.empty(len(events), [("t", "u8"), ("p", "i1"), ("y", "u1"), ("x", "f4")])
    for name in "xyt":
        reordered[name] = events[name]
    reordered["p"] = 2 * events["p"] - 1
    mapping = {name: torch.tensor(events[name].copy()) for name in "ptyx"}
    first, *others = load_recordings([events, reordered, mapping, events[::-1]])
    assert first.sum() == len(events)
    assert all(np.array_equal(first, other) for other in others)


class IteratorDataset(IterableDataset):
    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self.items


def test_all_containers_give_the_same_task(tmp_path):
    frames = {"train": convert_to_frames(TASK.train), "test": convert_to_frames(TASK.test)}
    frame_arrays = ARRAYS | {f"x_{split}": array for split, array in frames.items()}
    np.savez(tmp_path / "frames.npz", **frame_arrays)
    for split, array in frames.items():
        for index, label in enumerate(ARRAYS[f"y_{split}"]):
            (directory := tmp_path / "frames" / split / str(label)).mkdir(0o777, True, True)
            np.savez(directory / f"{index:02}.npz", frames=array[index].astype(float))
    tensor_datasets = [
        TensorDataset(torch.tensor(array).float(), torch.tensor(ARRAYS[f"y_{split}"]))
        for split, array in frames.items()
    ]
    event_datasets = [StackDataset(ARRAYS[f"x_{s}"], ARRAYS[f"y_{s}"]) for s in frames]
    sources = [
        *(
            write_recording_directory(tmp_path / s, ARRAYS, f".{s}")
            for s in ("bin", "aedat", "npz")
        ),
        shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "bin"),
        *(frame_arrays, tmp_path / "frames.npz", tmp_path / "frames"),
        ARRAYS | {"x_train": TASK.train.images, "x_test": TASK.test.images.numpy()},
        ARRAYS | {"x_train": np.stack(ARRAYS["x_train"])},
        *(tensor_datasets, event_datasets),
        [DataLoader(dataset, batch_size=3) for dataset in tensor_datasets],
        [IteratorDataset(dataset) for dataset in event_datasets],
    ]
    for source in sources:
        task = sca_snn.load_task(source)
        assert (task.fingerprint(), task.input_spec) == (TASK.fingerprint(), TASK.input_spec)
    for source in sources[:-1]:
        assert torch.equal(load_evaluation_split(source, TASK.input_spec).images, TASK.test.images)


def test_layout_error_refers_to_recordings(tmp_path):
    write_recording_directory(tmp_path, ARRAYS)
    message = "found recordings but no class directories; expected <class>/<recording>"
    with pytest.raises(sca_snn.InputError, match=message):
        sca_snn.load_task(tmp_path / "train" / "0")


@pytest.mark.parametrize("channels", [1, 3, 4, 8])
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", "?"])
def test_counts_are_not_read_as_pixels(channels, dtype):
    frames = np.random.default_rng(0).integers(2, size=(4, 3, 1, 8, 8)).repeat(channels, 2)
    task = sca_snn.load_task({"x_train": frames.astype(dtype), "y_train": [0, 0, 1, 1]})
    assert task.input_spec.encoded_channels == channels
    assert np.array_equal(load_recordings(frames.astype(dtype)), frames)
    converted = convert_images(torch.tensor(frames.astype(dtype)), task.input_spec)
    assert np.array_equal(converted.movedim(-1, -3), frames)
    assert torch.equal(convert_images(task.train.images, task.input_spec), task.train.images)


@given(st.tuples(*[st.integers(8, 20)] * 2), st.sampled_from(["stretch", "crop", "pad"]))
def test_resizing_events_equals_resizing_their_frames(size, mode):
    (events,), _ = sca_snn.generate_motion_events(1, 1, size=12)
    options = {"image_size": size, "resize": mode, "sensor_size": (12, 12)}
    resized = load_recordings([events], **options)
    assert np.array_equal(resized, load_recordings(load_recordings([events]), **options))
    assert resized.sum() == len(events) or (mode == "crop" and size[0] != size[1])


def test_large_sensor_is_reduced_by_a_whole_factor():
    frames = load_recordings([create_events([(345, 259, 0, 0), (0, 0, 9, 1)])])
    assert (frames.shape[-2:], frames.sum()) == ((87, 116), 2)


def test_hot_pixel_saturates(capsys):
    frames = np.ones((1, 2, 2, 8, 8), np.int32)
    frames[0, 0, 0, 0, :2] = 256, 200
    assert load_recordings(frames)[0, 0, 0, 0, :3].tolist() == [255, 200, 1]
    assert "counts saturated at 255: 2" in capsys.readouterr().err


ONES = np.ones((4, 2, 8, 8))


@pytest.mark.parametrize(
    ("recordings", "options", "message"),
    [
        ([ONES, ONES / 2], {}, "at index 1: frames must hold counts.*fractions"),
        ([-ONES], {}, "non-negative integers"),
        ([ONES * np.nan], {}, "non-negative integers"),
        ([ONES * 256], {}, "exceed 255"),
        ([ONES, ONES[:3]], {}, "at index 1: it has 3 frames of 2 channels, expected 4"),
        ([ONES, ONES[0]], {}, r"shape \(T, C, H, W\)"),
        ([ONES], {"frame_count": 5}, "it has 4 frames of 2 channels, expected 5"),
        ([ONES.repeat(17, 0)], {}, "68 frames; the limit is 64"),
        ([ONES], {"pixel_range": (0, 1)}, "never rescaled"),
        ([{"x": [0], "y": [0], "t": [0]}], {}, "p is missing"),
        ([{"x": [0], "y": [0], "t": [0, 1], "p": [0]}], {}, "equal lengths"),
        ([{"x": [-1], "y": [0], "t": [0], "p": [0]}], {}, "x must be from 0"),
        ([{"x": [0], "y": [0], "t": [np.inf], "p": [0]}], {}, "t has NaN or infinite"),
        ([create_events([(9, 0, 0, 0)])], {"sensor_size": (20, 9)}, "outside the sensor_size"),
    ],
)
def test_bad_recordings_are_refused(recordings, options, message):
    with pytest.raises(sca_snn.InputError, match=message):
        load_recordings(recordings, **options)


def test_memory_check_counts_every_frame(monkeypatch):
    monkeypatch.setattr("sca_snn.data.limits.MAX_BYTES", 16 * 64 * 8 * 8 * 2 - 1)
    sca_snn.load_task(ARRAYS, frame_count=63)
    with pytest.raises(sca_snn.InputError, match="GiB of memory"):
        sca_snn.load_task(ARRAYS, frame_count=64)


def test_prediction_bins_as_training_did():
    task = sca_snn.load_task(ARRAYS, frame_count=3, event_binning="count", image_size=12)
    events, spec = ARRAYS["x_test"], task.input_spec
    assert torch.equal(convert_images(events, spec), task.test.images)
    assert torch.equal(convert_images(events[0], spec), task.test.images[:1])
    outside = events[0].copy()
    outside["x"][0] = 8
    assert convert_images(outside, spec).sum() == len(outside) - 1
    outside["x"] += 4
    for inputs, message in ((outside, "outside the sensor"), (ONES, "takes recordings")):
        with pytest.raises(sca_snn.InputError, match=message):
            convert_images(inputs, spec)


def test_images_and_recordings_do_not_mix(tmp_path):
    images = make_patterns(train=2, test=1)
    root = write_image_directory(tmp_path, images)
    (root / "train" / "0" / "weights.bin").write_bytes(b"weights")
    with pytest.warns(sca_snn.UnusedSettingWarning, match="still images.*frame_count"):
        spec = sca_snn.load_task(root, frame_count=4).input_spec
    for source, other_spec in ((images, TASK.input_spec), (ARRAYS, spec)):
        with pytest.raises(sca_snn.InputError, match="but the network takes"):
            load_evaluation_split(source, other_spec)


def test_dots_move_in_the_direction_of_their_label():
    frames, labels = sca_snn.generate_motion_frames(per_class=2)
    frames = frames.astype(int)

    def correlate(recordings, step):
        return (np.roll(recordings[:, :-1], step, (4, 3)) * recordings[:, 1:]).sum()

    for label, expected in enumerate(DIRECTIONS.values()):
        recordings = frames[labels == label]
        assert max(DIRECTIONS.values(), key=lambda s: correlate(recordings, s)) == expected
