import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """The complete suite uses every core. Named tests and benchmarks run in one process."""
    is_complete = config.args_source == pytest.Config.ArgsSource.TESTPATHS
    return None if is_complete or config.option.numprocesses == "logical" else 0
