"""The benchmarks' matrices: public ones from a folder, or generated ones of the same size.

docs/benchmarks/data.md says where the public ones come from.
"""

import os
import zlib
from pathlib import Path

import numpy as np

#: In the environment, so that a benchmark's child processes see it too.
_VARIABLE = "PYOMO_SPCA_BENCHMARK_DATA"
#: Features, by instance. Those with a number of observations are stored as raw data.
_FEATURES = {
    **{"pitprops": 13, "wine": 13, "ionosphere": 34, "miniboone": 50, "lung": 54, "spambase": 57},
    **{"digits": 64, "geography": 68, "buzz": 77, "eisen1": 79, "song": 90, "communities": 101},
    **{"eisen2": 118, "gas": 128, "arrhythmia": 274, "voice": 310, "gait": 320, "snp500": 423},
    **{"gastro": 466, "micromass": 1082, "colon": 2000, "reddit": 2000, "leukemia": 7129},
    "arcene": 9961,
}
_OBSERVATIONS = {"micromass": 571, "colon": 62, "leukemia": 72, "arcene": 200}


def use_folder(path):
    os.environ[_VARIABLE] = str(path)


def folder():
    return Path(os.environ[_VARIABLE]) if _VARIABLE in os.environ else None


def load_input(name):
    """Return the keywords that pass an instance as it is stored: a matrix, or raw data."""
    stored = _generate(name) if folder() is None else np.load(folder() / f"{name}.npz")
    if "sigma" in stored:
        return {"sigma": stored["sigma"]}
    return {"data": stored["data"].astype(float), "standardize": True}


def load_sigma(name):
    """Return an instance as a p x p matrix."""
    stored = load_input(name)
    return stored["sigma"] if "sigma" in stored else correlations(stored["data"])


def correlations(data):
    """Return the correlation matrix. A constant column gets a zero row."""
    centred = data - data.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    scaled = centred / np.where(norms > 0, norms, 1)
    return scaled.T @ scaled


def _generate(name):
    """Return noise plus factors, each of which loads on about 25 features."""
    rng, size = np.random.default_rng(zlib.crc32(name.encode())), _FEATURES[name]
    factors = rng.normal(size=(_OBSERVATIONS.get(name, 300), 2 + size // 25))
    data = factors[:, rng.integers(factors.shape[1], size=size)] * rng.uniform(-1, 3, size)
    data += rng.normal(size=data.shape)
    return {"data": data} if name in _OBSERVATIONS else {"sigma": correlations(data)}


def spectra(count, p):
    """Return the matrices of `count` runs of micromass's rows, on its p least sparse columns.

    The rows are grouped by species, so the runs differ as periods or scenarios would.
    """
    data = load_input("micromass")["data"]
    columns = np.argsort(-(data > 0).mean(axis=0), kind="stable")[:p]
    return [correlations(rows) for rows in np.array_split(data[:, columns], count)]


def cost(feature):
    """Return a feature's cost, from 1 to 10."""
    return 1 + 7 * feature % 10
