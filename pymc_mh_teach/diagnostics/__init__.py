"""Diagnostics of a run: ledger, acceptance rates, sampler comparison and calibration."""
