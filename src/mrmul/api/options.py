"""Giving each public product call the keywords of `Options`."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from inspect import Signature, cleandoc, signature
from typing import Concatenate

from mrmul.spgemm.options import Options


def with_options[**P, Kind: Options, T](
    kind: Callable[P, Kind],
) -> Callable[[Callable[[object, object, Kind], T]], Callable[Concatenate[object, object, P], T]]:
    """Turn `function(a, b, options)` into `function(a, b, *, semiring=…, …)`, for `help` and type checkers too."""

    def decorate(
        function: Callable[[object, object, Kind], T],
    ) -> Callable[Concatenate[object, object, P], T]:
        @wraps(function)
        def call(a: object, b: object, *none: P.args, **options: P.kwargs) -> T:
            return function(a, b, kind(*none, **options))

        (a, b, _), keywords = signature(function).parameters.values(), signature(kind).parameters.values()
        vars(call)["__signature__"] = Signature([a, b, *keywords])
        meanings = [f"    {option.name}: {option.metadata['declared'].meaning}" for option in fields(kind)]  # type: ignore[arg-type]
        call.__doc__ = "\n".join([cleandoc(function.__doc__ or ""), "", "Args:", *meanings])
        return call

    return decorate
