"""Time and memory of loading 10,000 and 100,000 PNG files of 32 pixels.

python experiments/loading.py
"""

import io
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from sca_snn import load_stream

CLASS_COUNT = 100


def write_images(root, count):
    rng = np.random.default_rng(0)
    for label in range(CLASS_COUNT):
        image = Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
        image.save(content := io.BytesIO(), "PNG")
        (directory := root / str(label)).mkdir()
        for index in range(count // CLASS_COUNT):
            (directory / f"{index}.png").write_bytes(content.getvalue())


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_loading(root):
    before, started = get_peak_megabytes(), time.perf_counter()
    stream = load_stream(root, tasks=10)
    seconds, count = time.perf_counter() - started, sum(len(t.train) + len(t.test) for t in stream)
    print(f"{count:,} files: {seconds:.1f} s, {get_peak_megabytes() - before:.0f} MB")


def main():
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as root:
            write_images(Path(root), count)
            process = multiprocessing.get_context("spawn").Process(
                target=measure_loading, args=(root,)
            )
            process.start()
            process.join()


if __name__ == "__main__":
    main()
