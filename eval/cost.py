"""An estimate of what the large presets' full runs cost, from the times that gpu.py measured on a card."""

import json
from pathlib import Path

import tyro
from fake_card import count_update

from cpc.config.presets import PRESETS

IMAGENET_IMAGES = 1_281_167
# Windows or images of the whole run. The papers give no length for images, so 200 passes are assumed.
RUNS = {
    "speech-paper": 300_000 * 64,
    "speech-modified": 300_000 * 8,
    "image-medium": 200_000 * 128,
    "imagenet-paper": 200 * IMAGENET_IMAGES,
    "imagenet-v2": 200 * IMAGENET_IMAGES,
}


def main(updates: Path = Path("runs/gpu/updates.json")) -> None:
    """
    Args:
        updates: What `python eval/gpu.py --parts updates` wrote on your card.
    """
    measured = json.loads(updates.read_bytes())["results"]
    print(f"{'preset':16} M weights  GFLOP/item  ms/update  TFLOP/s  M items  est. hours")
    for preset, items in RUNS.items():
        if ms := measured.get(f"{preset} default", {}).get("ms"):
            count, batch = count_update(PRESETS[preset]), PRESETS[preset].schedule.batch_size
            print(
                f"{preset:16}{count.weights / 1e6:10.1f}{count.flop / batch / 1e9:12,.1f}{ms:11.1f}"
                f"{count.flop / ms / 1e9:9.0f}{items / 1e6:9.1f}{items / batch * ms / 3.6e6:12,.1f}"
            )


if __name__ == "__main__":
    tyro.cli(main)
