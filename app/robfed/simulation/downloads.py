"""Where the files of the built-in sources come from."""

import logging
import os
from pathlib import Path

from robfed_common.errors import InputError, RunError

log = logging.getLogger("robfed")

IMAGE_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


def _image_set(folder: str, *hashes: str) -> dict[str, tuple[str, str]]:
    return {name: (folder + name, hash) for name, hash in zip(IMAGE_FILES, hashes, strict=True)}


# Each source's files, with their addresses and SHA-256 hashes.
FILES = {
    "mnist": _image_set(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
    "fashion-mnist": _image_set(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    ),
    "magic": {
        "magic04.data": (
            "https://archive.ics.uci.edu/ml/machine-learning-databases/magic/magic04.data",
            "e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a",
        )
    },
    "20news": {
        "20news-bydate.tar.gz": (
            "https://ndownloader.figshare.com/files/5975967",
            "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
        )
    },
}


def fetch_all(*sources: str) -> None:
    for source in sources:
        for name in FILES[source]:
            fetch(source, name)


def fetch(source: str, name: str) -> Path:
    """Returns the path of a built-in source's file.

    A file in `$ROBFED_DATA/SOURCE/` is used as it is. Otherwise it is downloaded, checked and
    cached.
    """
    if own := os.environ.get("ROBFED_DATA"):
        path = Path(own) / source / name
        if path.is_file():
            return path
        if path.parent.is_dir():
            raise InputError(f"{path} is missing. {source} needs {', '.join(FILES[source])}.")

    import pooch

    url, sha256 = FILES[source][name]
    cache = Path(pooch.os_cache("robfed")) / source
    if not (cache / name).exists():
        log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = "its hash is wrong" if "hash" in str(error) else type(error).__name__
        raise RunError(
            f"Could not download {url} ({cause}). Try again, or put {name} in a folder "
            f"{source}/ and set ROBFED_DATA to the folder above it."
        ) from error
