"""Describes the arguments of a kernel, as its constraints see them."""

from types import SimpleNamespace

A2, P310 = "Ascend910B3", "Ascend310P3"
RELEASES = ("8.5.0", "9.0.0", "9.1.0", "9.2.0")
ND, FRACTAL_NZ = 2, 29


def tensor(dtype, shape=(2, 2), format=ND, strides=()):
    return SimpleNamespace(dtype=dtype, shape=shape, format=format, strides=strides)


def scalar(value):
    return SimpleNamespace(dtype={int: "int64", float: "float64"}[type(value)], value=value)


def vector(dtype):
    return tensor(dtype, (2,))
