"""The HTTP API. Routes are thin: the logic is the Runner's and the harness's."""
