"""Classify an image with a pretrained ResNet-18 or ResNet-34."""

import argparse
import sys

import numpy as np
from hub import model_config, model_file
from PIL import Image, ImageOps

import agog as ag
from agog import nn

BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
NAMES_FROM = "microsoft/resnet-50"  # Its configuration names ImageNet's classes, which timm's do not.


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm(outputs)
            )

    def forward(self, x: ag.Tensor) -> ag.Tensor:
        return nn.relu(self.bn2(self.conv2(nn.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(Block(inputs, outputs), *(Block(outputs, outputs) for _ in range(blocks - 1)))


class ResNet(nn.Module):
    def __init__(self, blocks: tuple[int, ...] = BLOCKS["resnet18"], classes: int = 1000) -> None:
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm(64)
        widths = (64, 64, 128, 256), (64, 128, 256, 512)
        self.layer1, self.layer2, self.layer3, self.layer4 = map(stage, *widths, blocks)
        self.fc = nn.Linear(512, classes)

    def forward(self, images: ag.Tensor) -> ag.Tensor:
        x = nn.max_pool2d(nn.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def pretrained(model: str = "timm/resnet18.a1_in1k") -> tuple[ResNet, dict]:
    """The network, ready to classify, and its configuration."""
    config = model_config(model)
    if config.get("architecture") not in BLOCKS:
        raise ValueError(
            f"{model} must be a {' or '.join(BLOCKS)} of timm's, not {config.get('architecture')}"
        )
    network = ResNet(BLOCKS[config["architecture"]], config["num_classes"])
    network.load_state_dict(ag.load(model_file(model, "model.safetensors")))
    network.eval()
    return network, config


def prepared(path: str, how: dict) -> ag.Tensor:
    """A batch of one: the middle of the image, scaled and normalised as the configuration says."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and leave the image white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    image = image.convert("RGB")
    side, (width, height) = how["input_size"][-1], image.size
    seen = min(width, height) * how["crop_pct"]
    box = (width - seen) / 2, (height - seen) / 2, (width + seen) / 2, (height + seen) / 2
    pixels = np.asarray(image.resize((side, side), Image.Resampling[how["interpolation"].upper()], box))
    normalised = (ag.asarray(pixels) / 255 - ag.asarray(how["mean"])) / ag.asarray(how["std"])
    return ag.moveaxis(normalised, 2, 0)[None]


def class_names(config: dict) -> dict[str, str]:
    """By number, as text. Without the hub there may be none."""
    if "label_names" in config or config["num_classes"] != 1000:
        return {str(number): name for number, name in enumerate(config.get("label_names", ()))}
    try:
        return model_config(NAMES_FROM)["id2label"]
    except FileNotFoundError:
        return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="a file in any format that Pillow reads")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on the hub, or a folder")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    try:
        network, config = pretrained(options.model)
        network.to(options.device)
        images = prepared(options.image, config["pretrained_cfg"]).to_device(options.device)
    except (OSError, ValueError, ag.errors.DeviceError) as error:
        sys.exit(f"error: {error}")
    chances, classes = ag.top_k(nn.softmax(ag.function(network)(images)[0]), min(5, config["num_classes"]))
    names = class_names(config)
    for chance, number in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"{chance:6.1%}  {number:4}  {names.get(str(number), '')}".rstrip())


if __name__ == "__main__":
    main()
