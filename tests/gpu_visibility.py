"""A pytest plugin that hides GPUs unless `-m` selects the gpu marker, so that results do not depend on the host."""

import os
import re

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    """Runs before conftest.py, whose imports can initialize CUDA. Subprocesses inherit the variable."""
    if not re.search(r"(?<!not )\bgpu\b", early_config.known_args_namespace.markexpr):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
