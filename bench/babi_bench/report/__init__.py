"""Reports, each a pure function of run folders."""
