"""Finds the files of a pretrained model, in a folder or on the Hugging Face hub."""

import json
from pathlib import Path


def model_file(model: str, name: str) -> Path:
    """`model` is a folder, or else a name on the hub, from which the file is downloaded once."""
    if Path(model).is_dir():
        if not (path := Path(model, name)).is_file():
            raise FileNotFoundError(f"the folder {model} has no {name}")
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # The hub's client has many kinds, and so has its HTTP library.
        raise FileNotFoundError(
            f"{model} is no folder, and the hub gave no {name} for it: {error}"
        ) from error


def model_config(model: str) -> dict:
    path = model_file(model, "config.json")
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is no JSON object: {error}") from None
