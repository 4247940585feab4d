"""Stands in for the few parts of torchvision that `Catalog.from_dataset` has to understand.

refgame knows them by their names, their module's name and their attributes, so those are the same.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image


def default_loader(path):
    with Image.open(path) as image:
        return image.convert("RGB")


class DatasetFolder:
    def __init__(self, root, transform=None):
        self.root = root
        self.loader = default_loader
        self.transform = transform
        self.target_transform = None
        files = sorted(Path(root).glob("*/*"))
        self.classes = sorted({file.parent.name for file in files})
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.samples = [(str(file), self.classes.index(file.parent.name)) for file in files]
        self.targets = [label for _, label in self.samples]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        file, label = self.samples[index]
        image = self.loader(file)
        return self.transform(image) if self.transform else image, label


class ImageFolder(DatasetFolder):
    pass


class MNIST:
    """Keeps its images and labels as tensors, and gives grey Pillow images."""

    classes = ("0 - zero", "1 - one", "2 - two", "3 - three")

    def __init__(self, root):
        raw = Path(root, "MNIST/raw")
        pixels = np.fromfile(raw / "train-images-idx3-ubyte", np.uint8, offset=16)
        labels = np.fromfile(raw / "train-labels-idx1-ubyte", np.uint8, offset=8)
        self.data = torch.from_numpy(pixels).view(-1, 28, 28)
        self.targets = torch.from_numpy(labels).long()
        self.transform = None
        self.target_transform = None

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return Image.fromarray(self.data[index].numpy()), int(self.targets[index])


class ToTensor:
    def __call__(self, image):
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


class RandomHorizontalFlip:
    def __call__(self, image):
        if torch.rand(()) < 0.5:
            return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return image
