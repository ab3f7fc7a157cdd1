"""Calls a plug-in class whose attributes are its state, so that they can be checkpointed."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.errors import InputError

_ARRAY, _TUPLE = "robfed array", "robfed tuple"


def call_instance(
    kind: type,
    options: Mapping[str, Any],
    state: Arrays | None,
    argument: object,
    method: str = "__call__",
) -> tuple[Any, Arrays]:
    """Calls a method of an instance of `kind`, and returns its result and its next state.

    The instance is rebuilt each time, as it is on a resume.
    """
    if state:
        instance: Any = object.__new__(kind)
        vars(instance).update(_unpack(state))
    else:
        try:
            instance = kind(**deepcopy(options))
        except TypeError as error:
            raise InputError(f"{kind.__name__} does not take these options: {error}.") from error
    result = getattr(instance, method)(argument)
    return result, _pack(vars(instance), kind.__name__)


def _pack(attributes: dict[str, Any], owner: str) -> Arrays:
    arrays: Arrays = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            arrays[key := str(len(arrays))] = np.array(value).ravel()
            return {_ARRAY: key, "shape": value.shape}
        if type(value) in (list, tuple):
            items = list(map(plain, value))
            return {_TUPLE: items} if type(value) is tuple else items
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {key: plain(each) for key, each in value.items()}
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(
            f"{owner} keeps a {type(value).__name__}, which cannot go into a checkpoint. Its "
            "attributes may be numbers, text, arrays, and lists and text-keyed dicts of those."
        )

    text = json.dumps(plain(attributes))
    return arrays | {"attributes": np.frombuffer(text.encode(), np.uint8)}


def _unpack(state: Arrays) -> Any:
    def with_arrays(table: dict[str, Any]) -> Any:
        if _TUPLE in table:
            return tuple(table[_TUPLE])
        return state[table[_ARRAY]].reshape(table["shape"]).copy()[()] if _ARRAY in table else table

    return json.loads(state["attributes"].tobytes(), object_hook=with_arrays)
