"""The whole pipeline in one process, with nothing to install or reach."""
