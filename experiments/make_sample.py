"""Extract the bundled samples from the official MNIST and Fashion-MNIST files.

python experiments/make_sample.py [DATA_DIR]
"""

import sys

import numpy as np

from sca_snn import load_task
from sca_snn.data.sources.builtin import SAMPLE_DIRECTORY, SAMPLE_NAMES

IMAGES_PER_CLASS = {"train": 500, "test": 200}


def main(data_dir: str | None = None) -> None:
    for sample in SAMPLE_NAMES:
        task = load_task(sample.removesuffix("-sample"), data_dir=data_dir)
        arrays = {"classes": np.array(task.classes)}
        for split, count in IMAGES_PER_CLASS.items():
            images, labels = (
                getattr(task, split).images.numpy(),
                getattr(task, split).labels.numpy(),
            )
            rows = np.concatenate([np.flatnonzero(labels == c)[:count] for c in np.unique(labels)])
            arrays[f"x_{split}"] = images[rows, :, :, 0]
            arrays[f"y_{split}"] = labels[rows].astype(np.uint8)
        np.savez_compressed(SAMPLE_DIRECTORY / f"{sample}.npz", **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
