"""Writes four sites' files for each example. The scans and the notes are made up."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

SITES = "north", "south", "east", "west"
SIDE = 20
NOTE = "Pt {age} y, c/o {complaint} x {days} d. BP {high}/{low}. Plan: {plan}, f/u {weeks} wk.\n"
PLANS = {"cough": "CXR", "chest pain": "ECG", "rash": "cream", "back pain": "physio"}


def scans(random, count, noise):
    """Noisy images of a disc and a thin bar. Each mask has the disc alone."""
    down, across = np.mgrid[:SIDE, :SIDE]
    y, x, bar = random.uniform(4, SIDE - 4, (3, count, 1, 1, 1))
    masks = np.hypot(down - y, across - x) < random.uniform(2.5, 5, (count, 1, 1, 1))
    images = (masks | (abs(down - bar) < 1)) + random.normal(0, noise, masks.shape)
    return images.astype(np.float32), masks.astype(np.float32)


def note(random):
    complaint = random.choice(list(PLANS))
    age, days, high, low, weeks = random.integers((20, 1, 110, 60, 1), (90, 9, 160, 95, 5))
    numbers = {"age": age, "days": days, "high": high, "low": low, "weeks": weeks}
    return NOTE.format(complaint=complaint, plan=PLANS[complaint], **numbers)


def main(folder):
    folder.mkdir(exist_ok=True)
    random, (pixels, digits) = np.random.default_rng(0), load_digits(return_X_y=True)
    hands = np.array_split(random.permutation(len(digits)), len(SITES))
    for at, (site, hand) in enumerate(zip(SITES, hands, strict=True)):
        train, test = np.split(hand, [300])
        own = {"pixels": pixels[train] / 16, "digits": digits[train]}
        held = {"test_pixels": pixels[test] / 16, "test_digits": digits[test]}
        np.savez(folder / f"{site}-digits.npz", **own, **held)
        images, masks = scans(random, 96, noise=0.3 + 0.05 * at)
        own = {"images": images[:48], "masks": masks[:48]}
        np.savez(
            folder / f"{site}-scans.npz", **own, test_images=images[48:], test_masks=masks[48:]
        )
        (folder / f"{site}-notes.txt").write_text("".join(note(random) for _ in range(16)))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "data")
