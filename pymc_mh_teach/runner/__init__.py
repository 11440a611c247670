"""`sample`: whole runs, on an executor, within a budget, and with a checkpoint."""
