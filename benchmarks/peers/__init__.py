"""The other libraries and harnesses that Babi is measured beside."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def serving(module):
    """Run a module's model server in a process of its own, and give its address."""
    with subprocess.Popen([sys.executable, module.__file__], stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()
