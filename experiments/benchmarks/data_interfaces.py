"""Jobs that time the sources, the augmentation and the exports, for `interfaces.py`."""

import functools
import itertools
from types import SimpleNamespace

from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision.transforms import v2

import sca_snn
from sca_snn.settings import LearnerSettings
from sca_snn.training.loader import MAX_GROUP_STEPS

NORMALIZE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class TransformedDataset(Dataset):
    def __init__(self, images, labels, transform):
        self.images, self.labels, self.transform = images, labels, transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.labels[index]


def create_data_jobs(split):
    """Return a function for each label. The sources hold the images of `split`, in ten classes."""
    pixels, labels, size = split.images.contiguous(), split.labels, split.images.shape[1]
    floats = pixels.permute(0, 3, 1, 2).contiguous() / 255
    tensors = TensorDataset(floats, labels)
    arrays = {"x_train": pixels, "y_train": labels}
    rows = [
        {"image": Image.fromarray(image), "label": label}
        for image, label in zip(pixels.numpy(), labels.tolist(), strict=True)
    ]
    random_crop = v2.Compose([v2.RandomCrop(size, size // 8), v2.RandomHorizontalFlip()])
    random_dataset = TransformedDataset(floats, labels, v2.Compose([random_crop, NORMALIZE]))
    halves = [Subset(tensors, (labels % 2 == parity).nonzero()[:, 0]) for parity in range(2)]
    experiences = [SimpleNamespace(dataset=half) for half in halves]
    held_out = [SimpleNamespace(dataset=Subset(half, [0])) for half in halves]
    sources = {
        "a `Dataset` of float tensors": tensors,
        "a `DataLoader`": DataLoader(tensors, 64, shuffle=True),
        "a table of Pillow images": Subset(rows, range(len(rows))),
        "a benchmark": SimpleNamespace(train_stream=experiences, test_stream=held_out),
        "a normalized tensor": arrays | {"x_train": NORMALIZE(floats)},
        "a `Dataset` with random transforms": random_dataset,
    }
    load = functools.partial(sca_snn.load_stream, image_size=size, progress=False)
    jobs = {f"Loading {name}": functools.partial(load, source) for name, source in sources.items()}
    for mode in ("stretch", "crop", "pad"):
        jobs[f"Loading with `resize={mode}`"] = functools.partial(
            load, arrays, image_size=(size // 2, size), resize=mode
        )

    sca_snn.register_augmentation("own", random_crop)
    for name in ("basic", "strong", "own"):
        jobs[f"{MAX_GROUP_STEPS} batches, `augmentation={name}`"] = create_batch_job(split, name)
    jobs[f"{MAX_GROUP_STEPS} batches of a `Dataset` with random transforms"] = create_batch_job(
        load(random_dataset)[0].train, "none"
    )
    return jobs


def create_batch_job(train, augmentation):
    loader = sca_snn.TaskLoader(train, 1, LearnerSettings(augmentation=augmentation, flip="always"))
    steps = itertools.count()
    return lambda: [loader.get_batch(next(steps)) for _ in range(MAX_GROUP_STEPS)]


def create_export_jobs(first_task, directory, **options):
    """`options` are settings of SCA."""
    learner = sca_snn.SCA(epochs=1, learn_decay=True, device="cpu", **options)
    learner.learn(first_task, progress=False)
    return {
        f"`export` to {to}, learned decay": functools.partial(
            sca_snn.export_task, learner, to=to, out=directory / name
        )
        for to, name in (("nir", "task.nir"), ("snntorch", "task.py"))
    }
