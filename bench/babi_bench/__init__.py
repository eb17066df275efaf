"""The harness: suites, the model server and meter, workers, statistics and reports."""
