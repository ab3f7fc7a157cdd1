"""The built-in data sets."""

import gzip
import tarfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from robfed.config.data import SOURCE_NAMES, Data
from robfed.simulation.downloads import IMAGE_FILES, fetch
from robfed_client.reading import read_table
from robfed_client.reading.derivation import refuse_expressions
from robfed_common.arrays import Features
from robfed_common.data.records import Categorical, Records
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError

_MAGIC_COLUMNS = "fLength fWidth fSize fConc fConc1 fAsym fM3Long fM3Trans fAlpha fDist class"


@dataclass(frozen=True)
class Source:
    """A data set's training and test rows.

    Pixels stay bytes until rows have been chosen. `brightest` is the byte that stands for 1.
    """

    train: Records
    test: Records | None = None
    brightest: int | None = None

    def scaled(self, records: Records) -> Records:
        if self.brightest is None:
            return records
        pixels = np.asarray(records.features)
        return replace(records, features=np.divide(pixels, self.brightest, dtype=np.float32))


def load_source(data: Data) -> Source:
    assert data.source is not None
    if data.source in SOURCE_NAMES:
        refuse_expressions(f"the built-in source {data.source}", data)
        if data.label_type == "number":
            raise InputError(f"The labels of {data.source} are classes, not numbers.")
        try:
            return _built_in(data.source, data.hash_features)
        except (EOFError, OSError, ValueError, tarfile.TarError, zlib.error) as error:
            raise InputError(f"The files of {data.source} are damaged ({error}).") from error
    path = Path(data.source)
    if not path.exists():
        raise InputError(
            f"data.source: there is no file {path}. The built-in sources are "
            f"{', '.join(SOURCE_NAMES)}."
        )
    return Source(read_table(path, data.tables()))


@lru_cache(maxsize=1)  # a sweep asks again and again
def _built_in(name: str, hash_features: int) -> Source:
    if name == "digits":
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        return Source(_records(name, pixels, labels), brightest=16)
    if name == "magic":
        tables = TableSettings(label="class", columns=tuple(_MAGIC_COLUMNS.split()))
        return Source(read_table(fetch(name, "magic04.data"), tables))
    if name == "20news":
        return _newsgroups(hash_features)
    images, labels, test_images, test_labels = (_idx(fetch(name, file)) for file in IMAGE_FILES)
    return Source(_records(name, images, labels), _records(name, test_images, test_labels), 255)


def _idx(path: Path) -> Features:
    """Reads a file in MNIST's format: the number of axes, their lengths, then bytes.

    Images come back flat.
    """
    raw = gzip.decompress(path.read_bytes())
    axes, rows = raw[3], int.from_bytes(raw[4:8])
    values = np.frombuffer(raw, np.uint8, offset=4 + 4 * axes)
    return values.reshape(rows, -1) if axes > 1 else values


def _newsgroups(hash_features: int) -> Source:
    """Returns 20 Newsgroups as log-scaled, hashed word counts of unit length.

    Hashing needs no vocabulary shared among sites.
    """
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.preprocessing import normalize

    with tarfile.open(fetch("20news", "20news-bydate.tar.gz")) as archive:
        opened = ((Path(member.name).parts[-3:], archive.extractfile(member)) for member in archive)
        messages = sorted((path, file.read()) for path, file in opened if file)
    hasher = HashingVectorizer(
        n_features=hash_features, alternate_sign=False, norm=None, encoding="latin-1"
    )

    def part(folder: str) -> Records:
        chosen = [(path[1], text) for path, text in messages if path[0].endswith(folder)]
        counts = hasher.transform(text for _, text in chosen).log1p()
        features = csr_array(normalize(counts), dtype=np.float32)
        return _records("20news", features, (group for group, _ in chosen))

    return Source(part("train"), part("test"))


def _records(origin: str, features: Features, labels: Iterable[object]) -> Records:
    values, codes = np.unique(list(labels), return_inverse=True)
    column = Categorical(codes.astype(np.int32), tuple(map(str, values)))
    return Records(features, column, np.arange(len(codes)), origin)
