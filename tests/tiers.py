"""Leaving some cases of a test to `make test-all`, so that `make test` stays short."""

import pytest


def thorough(*cases):
    return [pytest.param(case, marks=pytest.mark.thorough) for case in cases]
